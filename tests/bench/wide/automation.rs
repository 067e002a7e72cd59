//! Hooks, flows, the board, worktrees and set-up.

use serde_json::{Value, json};

use crate::support::*;
use crate::trial::{Trial, commit, in_batches, notes};

pub fn hooks(trial: &mut Trial, count: usize) {
    let hook = |event| json!([{ "hooks": [{ "type": "command", "command": format!("wc -c >> {event}") }] }]);
    let hooks = json!({ "hooks": { "PreToolUse": hook("before"), "PostToolUse": hook("after") } });
    trial.desk.write("../home/.kitty/hooks.json", hooks.to_string());
    trial.task("The turn", in_batches(notes(count)));
    assert_eq!(trial.desk.sh("cat before after | wc -l").trim(), (2 * count).to_string());
    trial.task(
        "One write of 5 MB",
        [call("write", json!({ "path": "new.txt", "content": "text\n".repeat(count * 500) }))],
    );
}

pub fn flow(trial: &mut Trial, count: usize) {
    let step = |number| {
        format!(
            "[[steps]]\nid = \"s{number}\"\nprompt = \"Write part {number}.\"\ncheck = \"test -s part{number}\"\npaths = [\"part{number}\"]\n"
        )
    };
    trial.desk.write(".kitty/flows/long.toml", String::from_iter((0..count).map(step)));
    trial.commands(&["flow check long", "flow run long --dry-run"]);
    let model = Model::answering(|request| match request.brief().split_once("Write part ") {
        Some((_, rest)) if request.replies_so_far() == 0 => {
            bash(&format!("echo done > part{}", rest.split('.').next().unwrap_or_default()))
        }
        _ => say("It is written."),
    });
    trial.run("Run it, with an agent and a check for each", &model.for_any_agent(), &["flow", "run", "long"]);
    assert_eq!(trial.desk.statuses().matches("verified").count(), count);
    trial.commands(&["lkb board"]);
}

pub fn globs(trial: &mut Trial, count: usize) {
    trial.commit_sources(count * 50);
    let card = |number: usize| {
        let glob = match number % 3 {
            0 => format!("**/item{number}.py"),
            1 => format!("src/**/item{number}?.py"),
            _ => format!("src/*/unit{}/*{}.{{py,pyi}}", number / 10 % 100, number % 10),
        };
        json!({ "subject": format!("Card {number}"), "check": "true", "paths": [glob], "status": "done" })
    };
    trial.desk.write("../cards.json", Value::from_iter((0..count).map(card)).to_string());
    trial.commands(&["lkb import ../cards.json", "lkb revalidate --all", "lkb board"]);
    assert_eq!(trial.desk.statuses().matches("verified").count(), count);
    let mut terminal = trial.workbench(&Model::playing([]), &[], "ready");
    trial.keys("Show the Board pane", &mut terminal, key::F3, "Card ");
}

pub fn worktrees(trial: &mut Trial, count: usize) {
    let branch = |number| commit(&format!("old/{number}"), Some("main^0"), [("old.txt".into(), format!("{number}"))]);
    trial.import((0..count * 100).map(branch));
    (1..count).for_each(|number| drop(trial.desk.kitty(&["worktree", "create", &format!("w{number}")]).ok()));
    trial.commands(&["worktree create last", "worktree list"]);
    trial.desk.sh("for folder in ~/.kitty/worktrees/*/*/; do git -C $folder commit -q --allow-empty -m $folder; done");
    trial.run("The same, with a commit in each", &Model::playing([]), &["worktree", "list"]);
    trial.commands(&["worktree status last", "worktree cleanup last --force", "worktree cleanup"]);
}

pub fn skills(trial: &mut Trial, count: usize) {
    for number in 0..count {
        let text = format!(
            "---\nname: skill-{number}\ndescription: How to look after part {number}\n---\n{}",
            "Do so.\n".repeat(300)
        );
        trial.desk.write(&format!("../home/.kitty/skills/skill-{number}/SKILL.md"), text);
    }
    trial.task("A one-step task", [bash("echo hello")]);
    trial.commands(&["skills"]);
    trial.workbench(&Model::playing([]), &[], "ready");
}

pub fn import(trial: &mut Trial, count: usize) {
    let each = |make: fn(usize) -> Value| Value::from_iter((0..count).map(make));
    let server = |number| (format!("server{number}"), json!({ "command": "serve", "args": [format!("{number}")] }));
    let project = |number| (format!("/work/{number}"), json!({ "history": ["A prompt of old. ".repeat(300)] }));
    let servers = Value::from_iter((0..count / 10).map(server));
    trial.desk.write(
        "../home/.claude.json",
        json!({ "mcpServers": servers, "projects": Value::from_iter((0..count).map(project)) }).to_string(),
    );
    let permissions = json!({
        "allow": each(|number| format!("Bash(tool{number} run:*)").into()),
        "deny": each(|number| format!("Bash(tool{number} drop:*)").into()),
    });
    let hooks = json!({ "Stop": each(|number| json!({ "matcher": format!("{number}"), "hooks": [{ "type": "command", "command": format!("true {number}") }] })) });
    trial
        .desk
        .write("../home/.claude/settings.json", json!({ "permissions": permissions, "hooks": hooks }).to_string());
    for number in 0..count {
        trial.desk.write(&format!("../home/.claude/rules/{number}.md"), format!("Keep to rule {number}.\n"));
        trial.desk.write(&format!("../home/.codex/prompts/p{number}.md"), "Greet $WHO.");
        trial.desk.write(&format!("../home/.codex/skills/s{number}/SKILL.md"), "---\ndescription: Fills forms\n---\n");
    }
    let rule = |number| format!("prefix_rule(pattern = ['other{number}', 'run'], decision = 'allow')\n");
    trial.desk.write("../home/.codex/rules/default.rules", String::from_iter((0..count).map(rule)));
    trial.commands(&["import --dry-run", "import --yes"]);
    let again = trial.measure("The same again", |desk| desk.kitty(&["import", "--yes"]));
    assert_has(again.ok().out, "nothing new");
    trial.commands(&["exec true"]);
}

//! Sessions, files and undo.

use serde_json::json;

use crate::support::*;
use crate::trial::{Trial, in_batches, notes};

const ROW: &str = ",a row of a table that is quite long,\n";

pub fn sessions(trial: &mut Trial, count: usize) {
    let model = Model::answering(|_| say("The parser is in src.")).for_any_agent();
    for number in 0..count {
        trial.time(&model, &[&format!("where is parser {number}")]);
    }
    // Or what is timed would wait for the disk to catch up.
    trial.desk.sh("sync");
    trial.task("A one-step task", [bash("echo hello")]);
    trial.commands(&["sessions", "sessions search absent", "resume --last again", "status", "stats", "gc"]);
    trial.workbench(&model, &[], "ready");
}

pub fn steps(trial: &mut Trial, count: usize) {
    trial.task("The turn", in_batches(notes(count)));
    trial.workbench(&Model::playing([]), &["resume"], "ALL-DONE");
    trial.desk.kill_all();
    trial.commands(&["changes", "audit", "diff --session", "sessions export", "undo", "redo", "undo --turn --yes"]);
    trial.commands(&["resume --last again", "sessions fork"]);
}

pub fn files(trial: &mut Trial, count: usize) {
    trial.commit_sources(count);
    in_a_project(trial, &format!("item{}", count - 1), ".py");
}

/// The trial's desk has a clone of it.
pub fn repository(trial: &mut Trial, folder: &str) {
    let folder = shlex::try_quote(folder).expect("a path has no NUL");
    trial.desk.sh(&format!("rm -rf .git README.md; git clone -q {folder} .; git config gc.auto 0; sync"));
    let last = trial.desk.sh("git ls-files | grep / | tail -1");
    let name = last.trim_end().rsplit('/').next().unwrap_or_default();
    in_a_project(trial, name.get(..name.len() - 1).unwrap_or(name), name);
    // It fails if it finds any.
    trial.measure("`kitty secrets scan`", |desk| desk.kitty(&["secrets", "scan"]));
    trial.commands(&["worktree create aside", "worktree list", "worktree cleanup aside"]);
    let every_tenth = "git ls-files -s | awk -F'\\t' '/^100/ && NR % 10 == 0 { print $2 }'";
    trial.task("Change a tenth of its files", [bash(&format!("{every_tenth} | xargs -d '\\n' sed -i '$a#'"))]);
    trial.commands(&["diff --turn", "undo --yes"]);
}

fn in_a_project(trial: &mut Trial, typed: &str, completed: &str) {
    trial.task("The first ever task", [bash("echo one > task.txt")]);
    trial.task("The next task", [bash("echo two > task.txt")]);
    trial.commands(&["diff", "undo", "checkpoint save here", "checkpoint restore here"]);
    let linked = [bash("echo three > task.txt; ln task.txt link.txt")].into_iter();
    trial.task(
        "Ten writes to a hard-linked file",
        linked.chain((0..10).map(|line| bash(&format!("echo {line} >> link.txt")))),
    );
    let model = Model::answering(|request| match request.history().last() {
        Some(("result", ..)) => say("¶"),
        _ => bash("echo four >> notes.txt"),
    });
    let mut terminal = trial.workbench(&model, &[], "ready");
    trial.keys("Complete a path", &mut terminal, &format!("@{typed}"), completed);
    terminal.press(&format!("{}{}", key::ESC, key::ctrl('u')));
    terminal.time_until(&format!("go{}", key::ENTER), "¶");
    terminal.submit("/new");
    terminal.wait_until_gone("¶");
    trial.keys("A step after `/new`", &mut terminal, &format!("go{}", key::ENTER), "¶");
    trial.desk.kill_all();
}

pub fn buried(trial: &mut Trial, count: usize) {
    trial.desk.write("table.csv", String::from_iter((0..20_000).map(|row| format!("{row:>12}{ROW}"))));
    let edit = |step: usize| {
        let edits = json!([{ "old_text": format!(" {},a", 10 + step * 7919 % 19_000), "new_text": " 0,changed" }]);
        call("edit", json!({ "path": "table.csv", "edits": edits }))
    };
    let read = call("read", json!({ "path": "table.csv", "limit": 1 }));
    trial.task("The turn", in_batches([read].into_iter().chain((0..count).map(edit))));
    assert_eq!(trial.desk.read("table.csv").matches("changed").count(), count);
    trial.desk.sh("echo mine >> table.csv");
    trial.commands(&["undo --turn --yes"]);
    assert_eq!(trial.desk.sh("grep -E 'changed|mine' table.csv"), "mine\n");
}

pub fn deletion(trial: &mut Trial, count: usize) {
    trial.commit_sources(count);
    trial.task("The task", [bash("rm -r src")]);
    assert!(!trial.desk.path("src").exists(), "the command did not run");
    trial.commands(&["undo --yes"]);
    assert_eq!(trial.desk.sh("git status --short"), "");
}

pub fn file(trial: &mut Trial, bytes: usize) {
    let text = String::from_iter((0..bytes / 50).map(|row| format!("{row:>12}{ROW}")));
    trial.desk.write("table.csv", text + "last\n");
    let edits = json!([{ "old_text": "last", "new_text": "final" }]);
    let read = || call("read", json!({ "path": "table.csv", "offset": bytes / 50 }));
    trial.task("Read its end", [read()]);
    trial.task("Read and edit its end", [read(), call("edit", json!({ "path": "table.csv", "edits": edits }))]);
    trial.commands(&["diff --turn", "undo"]);
}

pub fn line(trial: &mut Trial, bytes: usize) {
    let text = "a word or two, ".repeat(bytes / 15);
    trial.task("Write it to a file", [call("write", json!({ "path": "line.txt", "content": text }))]);
    trial.task("Print it from a command", [bash("cat line.txt")]);
    trial.commands(&["diff"]);
    let model = Model::playing([bash("sed -i s/^a/Ω/ line.txt"), say("§"), say(&format!("{text}¶"))]);
    let mut terminal = trial.workbench(&model, &[], "ready");
    trial.keys("Change it in a step", &mut terminal, &format!("go{}", key::ENTER), "§");
    trial.keys("Show that in the Diff pane", &mut terminal, key::F4, "Ω");
    trial.keys("Show it as an answer", &mut terminal, &format!("{}go{}", key::F2, key::ENTER), "¶");
}

pub fn paste(trial: &mut Trial, bytes: usize) {
    let model = Model::playing([]);
    let mut terminal = trial.workbench(&model, &[], "ready");
    let text = "a line of a log, 25 long\n".repeat(bytes / 25);
    trial.keys("Paste it, and type", &mut terminal, &format!("\x1b[200~{text}\x1b[201~§"), "§");
    trial.keys("Send it, and see the answer", &mut terminal, key::ENTER, "ALL-DONE");
}

//! Forges, chats, other machines, editors and the work queue.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::bot::Bot;
use crate::support::*;
use crate::trial::{Trial, commit, in_batches, notes};

/// Unlike [`until`], for as long as it takes.
fn wait(pause: Duration, mut is_over: impl FnMut() -> bool) {
    while !is_over() {
        std::thread::sleep(pause);
    }
}

/// As much of GitHub's API as the case reads.
fn github(count: usize, commit: String) -> Site {
    let (words, user) = ("What is wrong, at length. ".repeat(40), json!({ "id": 2, "login": "dev" }));
    let item = move |number: usize| json!({ "id": number, "number": number, "title": "A bug", "body": words, "state": "open", "user": user, "created_at": "2026-01-02T08:00:00Z" });
    let log = "2026-01-02T08:00:00Z Compiling a part of the app\n".repeat(count * 400);
    Site::new(move |request| {
        let (path, query) = path_of(request).split_once('?').unwrap_or((path_of(request), ""));
        let page = query.split('&').find_map(|pair| pair.strip_prefix("page=")?.parse().ok()).unwrap_or(1_usize);
        let failed =
            json!([{ "id": 7, "name": "unit", "head_sha": commit, "status": "completed", "conclusion": "failure" }]);
        let body = match path.rsplit('/').next().unwrap_or_default() {
            "issues" | "comments" => {
                let next = format!("\nlink: <{path}?per_page=100&page={}>; rel=\"next\"", page + 1);
                let items = Value::from_iter((1..=count).skip((page - 1) * 100).take(100).map(&item));
                return format!("200 OK{}\n\n{items}", if page * 100 < count { &next } else { "" });
            }
            "logs" => return format!("200 OK\n\n{log}"),
            "1" => item(1),
            "runs" => json!({ "workflow_runs": failed }),
            "jobs" => json!({ "jobs": failed }),
            "app" => json!({ "id": 1, "full_name": "team/app", "default_branch": "main" }),
            _ => json!([]),
        };
        format!("200 OK\n\n{body}")
    })
}

/// Git follows the remote's address to a bare repository.
fn add_remote(desk: &mut Desk, url: &str) {
    desk.write("../home/.kitty/config.toml", format!("[forges.work]\nkind = \"github\"\nurl = \"{url}\"\n"));
    desk.set("GH_ENTERPRISE_TOKEN", "token-0123456789abcdef");
    desk.sh(&format!(
        "git clone -q --bare . ../remote.git; git config --global url.$PWD/../remote.git.insteadOf {url}/team/app.git
         git remote add origin {url}/team/app.git; git fetch -q"
    ));
}

pub fn forge(trial: &mut Trial, count: usize) {
    let site = github(count, trial.desk.sh("git rev-parse HEAD").trim().into());
    add_remote(&mut trial.desk, &site.url);
    trial.commands(&["forge issues", "forge issue 1"]);
    assert_eq!(trial.desk.line("kitty forge issues").out.lines().count(), count);
    assert_has(trial.measure("`kitty ci`", |desk| desk.kitty(&["ci"])).out, "Compiling a part");
    let served = ["mcp", "call", "forge", "get_job_log", r#"{"job_id": 7}"#];
    let forge_server =
        json!({ "mcpServers": { "forge": { "command": trial.desk.binary, "args": ["mcp", "serve", "forge"] } } });
    trial.desk.write("../home/.kitty/mcp.json", forge_server.to_string());
    assert_has(trial.measure("The log, over MCP", |desk| desk.kitty(&served)).ok().out, "Compiling a part");
}

pub fn branch(trial: &mut Trial, count: usize) {
    let site = github(0, String::new());
    add_remote(&mut trial.desk, &site.url);
    trial.desk.sh("git switch -qc feature");
    trial.import((0..count).map(|number| {
        let text = format!("item_{number} = lookup({number})\n").repeat(100);
        commit("feature", (number == 0).then_some("main^0"), [(format!("src/{}/{number}.py", number % 100), text)])
    }));
    trial.commands(&["finish --dry-run", "worktree status", "worktree diff", "secrets scan"]);
}

pub fn chat(trial: &mut Trial, count: usize) {
    let model = Model::answering(move |request| match request.said_by("user").pop().unwrap_or_default() {
        prompt if prompt.ends_with("at length") => say(&"A line of a long answer\n".repeat(count * 40)),
        prompt => say(&format!("Heard {}", prompt.lines().last().unwrap_or_default())),
    });
    let (model, bot) = (model.for_any_agent(), Bot::for_desk(&mut trial.desk));
    trial.run("`kitty gateway start`", &model, &["gateway", "start"]);
    let hear = |text: &str| {
        let has_it = |message: &Value| message["text"].as_str().is_some_and(|said| said.contains(text));
        wait(Duration::from_millis(1), || bot.sent.lock().is_ok_and(|mut sent| sent.drain(..).any(|one| has_it(&one))));
    };
    trial.measure("All from strangers, then one of yours", |_| {
        (0..count).for_each(|stranger| bot.write_as(100 + stranger as i64, "private", "Let me in"));
        bot.write("Mine");
        hear("Heard Mine");
    });
    trial.measure("All yours, at once", |_| {
        (1..=count).for_each(|number| bot.write(&format!("Message {number}.")));
        hear(&format!("Message {count}."));
    });
    trial.measure("An answer of 1 MB", |_| {
        bot.write("Answer at length");
        wait(Duration::from_millis(5), || bot.site.requests().iter().any(|request| request.contains("a long answer")));
    });
}

pub fn remote(trial: &mut Trial, count: usize) {
    let model = Model::playing(in_batches(notes(count))).for_any_agent();
    trial.desk.env = trial.desk.variables_for(&model);
    trial.time(&model, &["do the task"]);
    let (session, (here, target)) = (trial.desk.latest_session(), with_ssh_to(&trial.desk));
    let load = json!({ "sessionId": session, "cwd": trial.desk.repo, "mcpServers": [] });
    let mut replay = |label, arguments: &[&str], exchanges: &[(Value, &str)]| {
        let mut talker = trial.measure(label, |desk| {
            let talker = Talker::start(desk.command(arguments));
            for (request, end) in exchanges {
                talker.send(request);
                wait(Duration::from_millis(1), || talker.has_lately_said(end));
            }
            talker
        });
        drop(talker.process.stdin.take());
        talker.process.wait().expect("it was started");
    };
    let open = json!({ "id": 1, "type": "open", "session": session, "after": 0 });
    replay("Replay it to a program", &["serve", "--stdio"], &[(open, "ALL-DONE")]);
    let ask = |method, params| json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params });
    let greeting = (ask("initialize", json!({ "protocolVersion": 1 })), "loadSession");
    replay("Load it in an editor", &["acp"], &[greeting, (ask("session/load", load), "ALL-DONE")]);
    let mut terminal = trial.measure("Attach over SSH", |there| {
        let argv = [there.binary, "attach", "--ssh", &target, "--program", there.binary];
        let mut terminal = Terminal::open(&here, &here.env, &argv, (100, 30));
        terminal.time_until("", "ALL-DONE");
        terminal
    });
    trial.keys("Show its Diff pane", &mut terminal, key::F4, "@@");
}

pub fn queue(trial: &mut Trial, count: usize) {
    let model = Model::answering(|request| match request.replies_so_far() {
        0 => bash("echo mended > README.md"),
        _ => say("It is mended."),
    });
    let desk = &mut trial.desk;
    desk.env = desk.variables_for(&model.for_any_agent());
    desk.set("KITTY_NATS_URL", start_nats(desk));
    desk.write("workflow.md", "---\nagent: { max_concurrent_agents: 20, auto_approve: true }\n---");
    for issue in 1..=count {
        desk.write(&format!(".kitty/issues/{issue}.md"), format!("---\ntitle: Mend part {issue}\n---\nIt is wrong."));
    }
    trial.measure("Until all are done", |desk| {
        desk.line("kitty orchestrator server start; for _ in 1 2; do kitty worker --slots 10 > /dev/null 2>&1 & done")
            .ok();
        let done = || desk.line("kitty orchestrator issue list").ok().out.matches(" completed ").count();
        wait(Duration::from_millis(100), || done() == count);
    });
    trial.commands(&["orchestrator issue list", "orchestrator server status"]);
    let mut terminal = trial.workbench(&Model::playing([]), &[], "ready");
    trial.keys("Show the Issues pane", &mut terminal, key::F6, "Mend");
    let (url, token) = start_dashboard(&trial.desk);
    trial.measure("The dashboard's state", |desk| desk.sh(&format!("curl -sf '{url}/api/state?token={token}'")));
}

//! Other machines, editors, agents that want reviews, and the work queue.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;
use crate::trial::{Trial, in_batches, notes, wait};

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
                wait(Duration::from_millis(1), || {
                    talker.take_said().iter().rev().take(10).any(|said| said.to_string().contains(end))
                });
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

pub fn reviews(trial: &mut Trial, count: usize) {
    let verdict = json!({ "status": "CHANGES_REQUESTED", "summary": "Not yet.", "concerns": [{ "severity": "major", "description": "No tests" }] });
    let model = Model::answering(move |_| say(&verdict.to_string())).for_any_agent();
    let server = Talker::start(trial.desk.command_for(&model, &["mcp", "serve", "review"]));
    let ask = |method: &str, params: Value| {
        server.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        let mut answer = None;
        wait(Duration::from_micros(200), || {
            answer = server.take_said().pop();
            answer.is_some()
        });
        answer.unwrap_or_default()["result"].take()
    };
    let client = json!({ "name": "author", "version": "1" });
    ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }));
    server.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    let tool = |name: &str, arguments: Value| {
        let result = ask("tools/call", json!({ "name": name, "arguments": arguments }));
        assert_ne!(result["isError"], true, "{result}");
        serde_json::from_str::<Value>(result["content"][0]["text"].as_str().unwrap_or_default()).unwrap_or_default()
    };
    let start = |plan: String| tool("start_plan_review", json!({ "plan": plan, "max_iterations": 100 }));
    trial.measure("Hold them all", |_| (0..count).for_each(|number| drop(start(format!("Build part {number}")))));
    let long = "A step of the plan, 25 B\n".repeat(count * 15);
    let opened = trial.measure("One more, of a plan of 375 kB", |_| start(long));
    assert_eq!(opened["status"], "CHANGES_REQUESTED");
    let session =
        json!({ "session_id": start("Build the rest".into())["session_id"], "claude_response": "It has tests now" });
    trial
        .measure("One of 100 rounds", |_| (1..count / 10).for_each(|_| drop(tool("continue_review", session.clone()))));
    trial.measure("Its summary", |_| tool("get_review_summary", session));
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

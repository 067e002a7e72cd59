//! Background jobs, child agents, teams, worktrees and plan runs.

mod agents;
mod detach;
mod jobs;
mod pane;
mod run;
mod teams;
mod worktrees;

use serde_json::{Value, json};

use crate::support::*;

/// In the prompt of every lead.
const LEAD: &str = "do the task";

fn write(path: &str, content: &str) -> Reply {
    call("write", json!({ "path": path, "content": content }))
}

fn background(command: &str) -> Reply {
    call("bash", json!({ "command": command, "background": true }))
}

fn spawn(prompt: &str) -> Reply {
    spawn_with(prompt, json!({}))
}

fn spawn_with(prompt: &str, mut more: Value) -> Reply {
    (more["action"], more["prompt"]) = ("spawn".into(), prompt.into());
    agent(more)
}

/// Runs until the test creates the file `go`.
const GATE: &str = "until [ -e go ]; do sleep 0.02; done";

/// What other agents, jobs and the dispatcher have told this one.
fn letters(request: &Request) -> Vec<String> {
    let said = request.said_by("user").concat();
    said.split("<message from=").skip(1).map(|letter| letter.split("\n</message>").next().unwrap().into()).collect()
}

/// Such as `worker-1 done, job 1 running`, as `kitty status` has it.
fn standings(desk: &Desk) -> String {
    let crew = &desk.kitty(&["status", "--json"]).json()["crews"][0];
    let listed = |kind: &str| crew[kind].as_array().cloned().unwrap_or_default().into_iter();
    let agents = listed("agents").map(|agent| format!("{} {}", agent["name"], agent["state"]));
    let jobs = listed("jobs").map(|job| format!("job {} {}", job["id"], job["state"]));
    Vec::from_iter(agents.chain(jobs)).join(", ").replace('"', "")
}

#[track_caller]
fn until_standings(desk: &Desk, wanted: &str) {
    until(wanted, || standings(desk) == wanted);
}

fn worktrees(desk: &Desk) -> usize {
    desk.sh("git worktree list").lines().count() - 1
}

fn kill(mut kitty: std::process::Child) {
    kitty.kill().unwrap();
    kitty.wait().unwrap();
}

//! Issues that become branches and pull requests unattended, and prompts that run on a schedule.

mod cron;
mod dashboard;
mod direct;
mod gitea;
mod linear;
mod local;
mod pane;
mod workflow;

use serde_json::{Value, json};

use crate::support::*;

/// Each agent writes a file named for its issue, and adds a line to it for each later prompt.
fn diligent(request: &Request) -> Reply {
    let (brief, history) = (request.brief(), request.history());
    let id =
        brief.split_once("Resolve issue ").and_then(|(_, rest)| rest.split_once('.')).map_or("other", |(id, _)| id);
    match history.last().unwrap().0 {
        "result" => say(&format!("Done with {id}.")),
        _ => bash(&format!("echo work >> {id}.txt")),
    }
}

/// With a workflow that has these settings, and with the model in its environment.
fn desk_with(model: &Model, settings: &str) -> Desk {
    let mut desk = Desk::new().with("KITTY_RETRIES", 0);
    desk.env = desk.variables_for(model);
    desk.write_workflow(settings);
    desk
}

impl Desk {
    fn write_workflow(&self, settings: &str) {
        self.write("workflow.new", format!("---\npolling: {{ interval_ms: 100 }}\n{settings}\n---\n"));
        self.sh("mv workflow.new workflow.md");
    }

    /// An `issue` command, given as in a shell.
    fn issue(&self, line: &str) -> Run {
        self.command(&["orchestrator", "issue"]).args(shlex::split(line).unwrap()).output().unwrap().into()
    }

    #[track_caller]
    fn server(&self, verb: &str) -> Value {
        self.kitty(&["orchestrator", "server", verb, "--json"]).json()
    }

    #[track_caller]
    fn ticket(&self, id: &str) -> Value {
        self.issue(&format!("show {id} --json")).json()
    }

    /// Such as `1 completed, 2 queued`, in the listing's order.
    #[track_caller]
    fn states(&self) -> String {
        let state = |one: &Value| format!("{} {}", one["id"].as_str().unwrap(), one["state"].as_str().unwrap());
        Vec::from_iter(self.issue("list --json").json().as_array().unwrap().iter().map(state)).join(", ")
    }

    #[track_caller]
    fn until_ticket(&self, id: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        let has_happened = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            until("the ticket is as expected", || {
                last = serde_json::from_str(&self.issue(&format!("show {id} --json")).out).unwrap_or_default();
                is_so(&last)
            });
        }));
        assert!(has_happened.is_ok(), "{last:#}\n{:#}", self.server("status"));
        last
    }

    #[track_caller]
    fn until_state(&self, id: &str, state: &str) -> Value {
        self.until_ticket(id, |ticket| ticket["state"] == state)
    }

    fn kill_daemon(&self) {
        self.signal(&self.server("status")["pid"], "KILL");
        until("the daemon is dead", || self.server("status")["running"] == false);
    }
}

fn words(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The last thing that the agent of this issue was told.
#[track_caller]
fn last_prompt(model: &Model, id: &str) -> String {
    model.last_of(&format!("Resolve issue {id}.")).said_by("user").pop().unwrap()
}

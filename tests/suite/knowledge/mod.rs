//! What the agent knows and reaches: MCP, skills, memory, the web and other models, and how little of it is sent.

mod import;
mod mcp;
mod mcp_peers;
mod memory;
mod output;
mod routing;
mod skills;
mod web;

use serde_json::{Value, json};

use crate::support::key::*;
use crate::support::*;

/// The tool results of a task that is run with these flags.
#[track_caller]
fn results_with(desk: &Desk, flags: &[&str], script: impl IntoIterator<Item = Reply>) -> Vec<String> {
    let model = Model::playing(script);
    desk.run(&model, &[flags, &["do the task"]].concat()).ok();
    model.last().results()
}

fn system_prompt(request: &Request) -> &str {
    request.messages()[0]["content"].as_str().unwrap()
}

#[test]
fn with_every_extension_on_the_first_request_is_under_8_kb_and_each_can_be_switched_off() {
    let (desk, model) = (Desk::new().with("KITTY_SEARCH_URL", "https://search.example/?q={query}"), Model::playing([]));
    desk.run(&model, &["do the task"]).ok();
    let folders = 2 * desk.repo.as_os_str().len();
    assert!(model.last().text.len() - folders < 7900, "{}", model.last().text.len() - folders);
    assert_has(model.last().text, "fetch, web_search, http, openapi, memory, skill, worktree, flow, cron.");
    let desk = ["NETWORK", "MEMORY", "SKILLS"]
        .iter()
        .fold(desk, |desk, name| desk.with(&format!("KITTY_EXTENSION_{name}"), "off"));
    assert_eq!(
        desk.results_of([using("memory", json!({ "text": "x" }))]),
        ["There is nothing called that. There is: worktree, flow, cron."]
    );
}

//! Reaching a session from elsewhere: programs, SSH, editors and chats.

mod acp;
mod bridge;
mod feishu;
mod telegram;
mod wechat;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::*;

const WAIT_FOR_GO: &str = "until test -e go; do sleep 0.02; done; echo went";

fn desk_for(model: &Model) -> Desk {
    let mut desk = Desk::new().with("KITTY_RETRIES", 0);
    desk.env = desk.variables_for(model);
    desk
}

/// Runs what follows `run ` in the latest prompt, and answers any other with its own words.
fn obliging() -> Model {
    Model::answering(|request| match request.history().pop().unwrap() {
        ("result", _, result) => say(&format!("It said: {result}")),
        (_, _, prompt) if prompt.ends_with("fail") => Reply::error(400, "No luck"),
        (_, _, prompt) => prompt
            .split_once("run ")
            .map_or(say(&format!("Heard: {prompt}")), |(_, command)| bash(command.lines().next().unwrap())),
    })
}

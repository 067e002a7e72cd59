//! Reaching a session from elsewhere: programs, SSH, editors and chats.

mod acp;
mod bridge;
mod feishu;
mod telegram;
mod wechat;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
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

fn body_of(request: &str) -> Value {
    serde_json::from_str(request.split_once("\n\n").unwrap().1).unwrap_or_default()
}

/// A program that reads and writes one JSON value on each line.
struct Talker {
    process: Child,
    said: Arc<Mutex<Vec<Value>>>,
}

impl Talker {
    fn start(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let (output, said) = (BufReader::new(process.stdout.take().unwrap()), Arc::new(Mutex::new(Vec::new())));
        let heard = said.clone();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .for_each(|line| heard.lock().unwrap().extend(serde_json::from_str(&line)))
        });
        Self { process, said }
    }

    fn send(&self, message: impl std::fmt::Display) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn said(&self) -> Vec<Value> {
        self.said.lock().unwrap().clone()
    }

    #[track_caller]
    fn wait_for(&self, is_it: impl Fn(&Value) -> bool) -> Value {
        let find = || self.said().into_iter().find(&is_it);
        let has_come =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| until("it is said", || find().is_some())));
        assert!(has_come.is_ok(), "{}", Vec::from_iter(self.said().iter().map(Value::to_string)).join("\n"));
        find().unwrap()
    }

    #[track_caller]
    fn wait_for_text(&self, text: &str) -> Value {
        self.wait_for(|message| message.to_string().contains(text))
    }
}

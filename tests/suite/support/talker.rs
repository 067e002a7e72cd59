use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::until;

/// A program that reads and writes one JSON value on each line.
pub struct Talker {
    pub process: Child,
    said: Arc<Mutex<Vec<Value>>>,
}

impl Talker {
    pub fn start(mut command: Command) -> Self {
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

    pub fn send(&self, message: impl std::fmt::Display) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    pub fn said(&self) -> Vec<Value> {
        self.said.lock().unwrap().clone()
    }

    #[allow(dead_code, reason = "only benchmarks have too much to look through again")]
    pub fn take_said(&self) -> Vec<Value> {
        std::mem::take(&mut *self.said.lock().unwrap())
    }

    #[track_caller]
    pub fn wait_for(&self, is_it: impl Fn(&Value) -> bool) -> Value {
        let find = || self.said().into_iter().find(&is_it);
        let has_come =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| until("it is said", || find().is_some())));
        assert!(has_come.is_ok(), "{}", Vec::from_iter(self.said().iter().map(Value::to_string)).join("\n"));
        find().unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) -> Value {
        self.wait_for(|message| message.to_string().contains(text))
    }
}

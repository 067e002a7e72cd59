//! What kitty and its keeper say to each other: one JSON value a line, over a socket pair.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::protocol::any_path;
use crate::sandbox::{Backend, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    pub command: String,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    pub timeout_millis: u64,
    /// Output of up to this many bytes is returned whole. Longer output is returned by its ends, and logged.
    pub inline_bytes: usize,
    /// Not created unless it is needed.
    #[serde(with = "any_path")]
    pub log: PathBuf,
    /// Given exactly when the keeper is a confined one.
    pub profile: Option<Profile>,
    pub variables: Vec<(String, String)>,
    /// For a program that is talked to: its standard input. Its standard error is then kept apart.
    pub input: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Puts every later command in a sandbox. It can only be the first order.
    Confine(Backend, Profile),
    Start(JobId, Box<Spec>),
    Stop(JobId),
    /// Stops whatever finished commands left running.
    StopStrays,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Confined(Result<(), String>),
    Started(JobId, i32),
    /// The latest lines of a command that is taking a while.
    Output(JobId, String),
    Finished(JobId, Finished),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub end: End,
    /// Standard output and standard error as they interleaved, made printable.
    pub output: String,
    /// Whether `output` leaves something out that the log has.
    pub logged: bool,
    /// Standard error, when the command was given input.
    pub errors: String,
    /// The hosts that the sandbox kept it from.
    pub refused_hosts: Vec<String>,
    /// Something that an earlier command left running was alive when this one started.
    pub had_company: bool,
    /// Something that this or an earlier command left running is alive still.
    pub leaves_company: bool,
}

impl Finished {
    pub fn failed(why: String) -> Self {
        Self {
            end: End::Failed(why),
            output: String::new(),
            logged: false,
            errors: String::new(),
            refused_hosts: Vec::new(),
            had_company: false,
            leaves_company: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Stopped,
    /// It never started, or the keeper was lost.
    Failed(String),
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

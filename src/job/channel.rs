//! What kitty and its keeper say to each other: one JSON value a line, over a socket pair.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::protocol::{JobNumber, any_path};
use crate::sandbox::{Backend, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    pub command: String,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    pub timeout_millis: Option<u64>,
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
    /// It starts in the background.
    pub kept: Option<Kept>,
    /// Its standard input stays open, to be written to.
    pub takes_input: bool,
    /// Whatever it started ends when it does.
    pub stops_leftovers: bool,
}

/// What makes a command a background job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub number: JobNumber,
    /// For its output, and how it ended.
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    /// Where the keeper is to listen for the next kitty.
    #[serde(with = "any_path")]
    pub door: PathBuf,
}

/// A background job that is running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub number: JobNumber,
    pub ports: Vec<Port>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// As commands see it.
    pub own: u16,
    pub on_host: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    Write { text: String, closes: bool },
    Pause,
    Resume,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Puts every later command in a sandbox. It can only be the first order.
    Confine(Backend, Profile),
    Start(JobId, Box<Spec>),
    Stop(JobId),
    /// Stops whatever finished commands left running.
    StopStrays,
    Keep(JobId, Kept),
    Control(JobNumber, Control),
    /// Stops everything, background jobs too. Without it, they outlive the connection.
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Confined(Result<(), String>),
    Started(JobId, i32),
    /// The latest lines of a command that is taking a while.
    Output(JobId, String),
    Finished(JobId, Finished),
    /// All of them: when one starts, ends or changes its ports, and to greet a new kitty.
    Holdings(Vec<Holding>),
    Controlled(Result<(), String>),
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
        Self::of(End::Failed(why))
    }

    pub fn of(end: End) -> Self {
        Self {
            end,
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
    /// It goes on in the background.
    Kept,
}

impl std::fmt::Display for End {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit status {code}"),
            Self::Signalled(signal) => write!(f, "killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Stopped => f.write_str("stopped"),
            Self::Failed(why) => f.write_str(why),
            Self::Kept => f.write_str("in the background"),
        }
    }
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

//! What a tool is, to the rest of kitty.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Scope, Steps};
use crate::config::Config;
use crate::policy::{Effect, Permit, Places};
use crate::protocol::{Answer, CallId, CallStatus, Grant, Question, ToolResult, ToolSpec};
use crate::util::{fs, text};

const LARGEST_LOG: usize = 16 << 20;

pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// As a model is offered it.
    fn spec_in(&self, _: &Config) -> ToolSpec {
        self.spec().clone()
    }

    /// Such calls run side by side, and cannot have changed anything if a crash cuts them short.
    fn only_reads(&self) -> bool;

    /// Checks the arguments. Nothing is done yet.
    fn parse(&self, arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError>;
}

/// What a model's paths and names mean.
pub struct Site<'a> {
    pub folder: &'a Path,
    /// Given when commands have a `/tmp` of their own, which the file tools must then share.
    pub private_tmp: Option<&'a Places>,
    pub scope: &'a Scope,
}

/// One call, understood and waiting for permission.
pub trait Action: Send + Sync {
    /// Finds out whatever its effect depends on, and changes nothing.
    fn prepare<'a>(&'a mut self, _: &'a Scope) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async { Ok(()) })
    }

    /// For one that is reached through `use`: the name that hooks know it by.
    fn own_name(&self) -> Option<String> {
        None
    }

    fn effect(&self) -> Effect;

    /// Exactly what would be done, for the person who is asked to approve it.
    fn preview(&self, call: &Call) -> Result<String, ToolError>;

    /// The result's `call` and `millis` are filled in afterwards.
    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>>;
}

/// What a call has to work with.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub id: &'a CallId,
    pub scope: &'a Scope,
    pub limits: &'a Limits<'a>,
    pub permit: &'a Permit,
    /// For a call that makes further calls.
    pub steps: &'a Steps,
}

impl Call<'_> {
    /// A new name for a file with all of a call's output, where the model can read it.
    pub fn new_log(&self) -> PathBuf {
        self.scope.paths.session(&self.scope.crew.lead).join(format!("{:08x}.log", fastrand::u32(..)))
    }

    /// Returns the file, unless it could not be written.
    pub fn save_log(&self, output: &str) -> Option<PathBuf> {
        Some(self.new_log()).filter(|log| fs::replace(log, output.as_bytes(), fs::PRIVATE).is_ok())
    }

    /// With only the ends of a text that is too long, and the whole of it in a log.
    pub fn bounded(&self, result: ToolResult) -> ToolResult {
        if result.text.len() <= self.limits.result_bytes {
            return result;
        }
        let full_output = self.save_log(&text::both_ends(&result.text, LARGEST_LOG));
        ToolResult {
            text: text::both_ends(&result.text, self.limits.result_bytes * 3 / 5).into_owned(),
            full_output,
            ..result
        }
    }

    /// Waits for the person's answer. `None` if there is nobody to ask.
    pub async fn ask(&self, question: Question) -> Result<Option<Answer>, ToolError> {
        self.steps.ask(question, self.limits.cancel).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Model,
    /// Modes and approvals are for the model, so only a denial stops the person.
    Person,
    /// A command that the person set up earlier. It needs no approval, but runs what an agent may have written, so
    /// it gets no more access than is granted already.
    Standing,
}

/// What the agent knows, and can take, at this step.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    /// About how many bytes of text the result may be.
    pub result_bytes: usize,
    /// The digest of each file as the agent last saw it.
    pub seen: &'a HashMap<PathBuf, u64>,
    pub cancel: &'a CancellationToken,
    pub caller: Caller,
    /// It is kitty's own call, such as a check, whose end must be waited for.
    pub is_errand: bool,
}

impl<'a> Limits<'a> {
    /// For kitty's own call, which gets no more access than the model's would.
    pub fn of_errand(result_bytes: usize, cancel: &'a CancellationToken) -> Self {
        static NOTHING: LazyLock<HashMap<PathBuf, u64>> = LazyLock::new(HashMap::new);
        Self { result_bytes, seen: &NOTHING, cancel, caller: Caller::Model, is_errand: true }
    }
}

/// A failure that the model can mend. The message says how, and the turn goes on.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub status: CallStatus,
    pub message: String,
    pub lacked: Vec<Grant>,
}

impl ToolError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { status: CallStatus::Failed, message: message.into(), lacked: Vec::new() }
    }

    /// For an error whose words are fit for the model as they are.
    pub fn failed(error: anyhow::Error) -> Self {
        let (status, lacked) = error
            .downcast_ref::<Self>()
            .map_or((CallStatus::Failed, Vec::new()), |inner| (inner.status, inner.lacked.clone()));
        Self { status, lacked, message: format!("{error:#}") }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self { status: CallStatus::Refused, ..Self::new(message) }
    }

    pub fn cancelled() -> Self {
        Self { status: CallStatus::Cancelled, ..Self::new("Cancelled: the user interrupted before this call ran.") }
    }
}

impl From<ToolError> for ToolResult {
    fn from(ToolError { status, message, lacked }: ToolError) -> Self {
        Self { status, text: message, lacked, ..Self::default() }
    }
}

impl From<anyhow::Error> for ToolError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("Nothing was run: {error:#}"))
    }
}

impl From<serde_json::Error> for ToolError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(format!("Wrong arguments: {error}. Check the tool's parameters and call it again."))
    }
}

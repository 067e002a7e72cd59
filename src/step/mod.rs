//! The one path that every tool call takes: parse, policy, run, then bound and redact the result.

mod tool;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value};
use tokio::sync::{broadcast, mpsc, oneshot};
pub use tool::{Action, Call, Limits, Tool, ToolError};

use crate::config::{Paths, Secrets};
use crate::job::Jobs;
use crate::policy::{self, Decision, Effect};
use crate::protocol::{Event, Mode, SessionId, ToolCall, ToolResult, ToolSpec};
use crate::util::text;

/// Where one agent's calls take place.
pub struct Scope {
    pub session: SessionId,
    pub paths: Paths,
    pub mode: Mode,
    pub secrets: Arc<Secrets>,
    pub jobs: Jobs,
    pub events: broadcast::Sender<Event>,
}

/// A request for the person's approval. Dropping it unanswered refuses the call.
pub struct Ask {
    pub reason: String,
    pub action: String,
    pub answer: oneshot::Sender<bool>,
}

/// A call's result, and the paths that it touched.
pub struct Done {
    pub result: ToolResult,
    pub touched: Vec<PathBuf>,
}

pub struct Steps {
    pub scope: Scope,
    pub tools: Vec<Box<dyn Tool>>,
    /// `None` when there is nobody to ask.
    pub person: Option<mpsc::Sender<Ask>>,
}

impl Steps {
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().map(|tool| tool.spec().clone()).collect()
    }

    pub fn only_reads(&self, call: &ToolCall) -> bool {
        self.tool(&call.name).is_ok_and(Tool::only_reads)
    }

    /// Never fails: whatever goes wrong is a result that the model can act on.
    pub async fn take(&self, request: &ToolCall, limits: &Limits<'_>) -> Done {
        let call = Call { id: &request.id, scope: &self.scope, limits };
        let mut touched = Vec::new();
        let attempt = async {
            if limits.cancel.is_cancelled() {
                return Err(ToolError::cancelled());
            }
            let action = self.tool(&request.name)?.parse(parse_arguments(&request.arguments)?, &self.scope.paths)?;
            let effect = action.effect();
            self.permit(&effect, &*action, &call).await?;
            self.scope.events.send(Event::CallStarted { call: request.id.clone() }).ok();
            let started = Instant::now();
            let result = action.run(&call).await;
            touched = paths_of(effect);
            Ok(ToolResult { millis: started.elapsed().as_millis() as u64, ..result? })
        };
        let mut result =
            attempt.await.unwrap_or_else(|error| ToolResult::new(request.id.clone(), error.status, error.message));
        result.call = request.id.clone();
        if let Cow::Owned(redacted) = self.scope.secrets.redact(&result.text) {
            result.text = redacted;
        }
        // Tools keep to their allowance with more care than this. It is the backstop for one that does not.
        if let Cow::Owned(bounded) = text::both_ends(&result.text, 2 * limits.result_bytes + 1000) {
            result.text = bounded;
        }
        Done { result, touched }
    }

    fn tool(&self, name: &str) -> Result<&dyn Tool, ToolError> {
        let found = self.tools.iter().find(|tool| tool.spec().name == name);
        found.map(Box::as_ref).ok_or_else(|| {
            let names: Vec<_> = self.tools.iter().map(|tool| tool.spec().name.as_str()).collect();
            ToolError::new(format!("There is no tool called \"{name}\". The tools are {}.", names.join(", ")))
        })
    }

    async fn permit(&self, effect: &Effect, action: &dyn Action, call: &Call<'_>) -> Result<(), ToolError> {
        let reason = match policy::decide(self.scope.mode, effect, &self.scope.paths.workspace) {
            Decision::Allow => return Ok(()),
            Decision::Deny(reason) => return Err(ToolError::refused(format!("Refused: {reason}."))),
            Decision::Ask(reason) => reason,
        };
        let Some(person) = &self.person else {
            return Err(ToolError::refused(format!("Refused: {reason}, and there is nobody here to approve this.")));
        };
        let (answer, answered) = oneshot::channel();
        person.send(Ask { reason, action: action.preview(call)?, answer }).await.ok();
        match call.limits.cancel.run_until_cancelled(answered).await {
            Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => Err(ToolError::refused("Refused by the user. Do not try to do it another way.")),
            _ => Err(ToolError::cancelled()),
        }
    }
}

/// Broken arguments are never completed or guessed at: half of a command is a different command.
fn parse_arguments(arguments: &str) -> Result<Value, ToolError> {
    if arguments.trim().is_empty() {
        return Ok(Map::new().into());
    }
    serde_json::from_str::<Map<_, _>>(arguments).map(Value::Object).map_err(|error| {
        let advice = match error.is_eof() {
            true => {
                "They stop partway, perhaps at the output limit. Send the call again, in smaller pieces if it was long."
            }
            false => "Send the call again with one valid JSON object.",
        };
        let received = text::both_ends(arguments, 400);
        ToolError::new(format!(
            "Nothing was run: the arguments are not valid JSON ({error}). {advice}\nReceived: {received}"
        ))
    })
}

/// A command touches its folder, and is taken to touch the paths that its first words name.
fn paths_of(effect: Effect) -> Vec<PathBuf> {
    match effect {
        Effect::Read(path) | Effect::Write(path) => vec![path],
        Effect::Command { line, cwd } => {
            let words =
                line.split(|c: char| c.is_whitespace() || "\"';&|<>()".contains(c)).filter(|word| !word.is_empty());
            let named = words.take(24).map(|word| cwd.join(word)).filter(|path| path.exists());
            named.filter_map(|path| path.canonicalize().ok()).chain([cwd.clone()]).collect()
        }
    }
}

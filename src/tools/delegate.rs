//! One turn of another agent's program. Only `agent::relay` makes this call.

use std::path::Path;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::config::OtherAgent;
use crate::job::{End, Fate, Spec};
use crate::policy::Effect;
use crate::protocol::{CallStatus, Event, Grant, Mode, ToolResult};
use crate::step::{Action, Call, Site, ToolError};
use crate::util::text;

#[derive(Deserialize)]
struct Turn {
    program: String,
    model: Option<String>,
    prompt: String,
    /// It goes on in the program's own session, if there is one.
    resumes: bool,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    Ok(Box::new(serde_json::from_value::<Turn>(arguments)?))
}

impl Action for Turn {
    fn effect(&self) -> Effect {
        Effect::Delegated(self.program.clone())
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("hand the turn to {}", self.program))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move { self.take(call).await.map_err(ToolError::failed) })
    }
}

impl Turn {
    async fn take(self, call: &Call<'_>) -> Result<ToolResult> {
        let (scope, program, places) = (call.scope, &self.program, &call.scope.gate.policy.places);
        let (_, agent) = scope
            .config
            .other_agents()?
            .into_iter()
            .find(|(known, _)| known == program)
            .context("agents.toml lacks it")?;
        // What it printed last time names its session, even if kitty died before that ended.
        let stream = scope.paths.session(&scope.crew.lead).join(format!("{program}-{}.jsonl", scope.session));
        let session = last_in(&read(&stream), &[&agent.session]).filter(|_| self.resumes);
        let words = self.words(&agent, scope.mode(), session.as_deref());
        let (line, file) = (shlex::try_join(words.iter().map(String::as_str))?, stream.to_string_lossy());
        let own_keys =
            scope.shell.sandbox(places).await?.planner.agent(program).into_iter().flat_map(|needs| &needs.grants);
        let variables = own_keys.filter_map(|grant| match grant {
            Grant::Variable(name) => Some((name.clone(), std::env::var(name).ok()?)),
            _ => None,
        });
        let spec = Spec {
            command: format!("set -o pipefail; {line} | tee {}", shlex::try_quote(&file)?),
            cwd: scope.paths.folder.clone(),
            inline_bytes: 4000,
            log: stream.with_extension("printed"),
            variables: variables.collect(),
            input: Some(self.prompt.clone()),
            stops_leftovers: true,
            ..Spec::default()
        };
        let stop = async {
            call.limits.cancel.cancelled().await;
            Fate::Stop
        };
        let show = |printed: &str| {
            if let Some(words) = last_in(printed, &agent.says) {
                scope
                    .events
                    .send(Event::CallOutput { call: call.id.clone(), tail: scope.secrets.redact(&words).into() })
                    .ok();
            }
        };
        let (finished, printed) =
            (scope.shell.run(spec, (places, call.permit), stop, show).await?.finished, read(&stream));
        std::fs::remove_file(stream.with_extension("printed")).ok();
        let (status, text) = match (&finished.end, last_in(&printed, &agent.says)) {
            (End::Exited(0), Some(answer)) => (CallStatus::Ok, answer),
            (End::Stopped, _) => (CallStatus::Cancelled, "Cancelled: the user interrupted it partway.".into()),
            (end, said) => {
                let why = last_in(&printed, &[&agent.error]).or(said).unwrap_or(finished.errors);
                (
                    CallStatus::Failed,
                    format!(
                        "{program} gave no answer ({end}): {}\nCheck that it works by itself, and is signed in.",
                        text::tail(why.trim(), 2000)
                    ),
                )
            }
        };
        Ok(ToolResult { status, text, ..ToolResult::default() })
    }

    fn words(&self, agent: &OtherAgent, mode: Mode, session: Option<&str>) -> Vec<String> {
        let access = match mode {
            Mode::ReadOnly => &agent.reads[..],
            Mode::Ask => &[],
            Mode::Auto | Mode::Full => &agent.edits,
        };
        let model = self.model.iter().map(|model| format!("--model={model}"));
        let resume = session
            .into_iter()
            .flat_map(|id| agent.resume.iter().map(move |word| text::fill(word, &[("session", id)])));
        [&self.program].into_iter().chain(&agent.turn).chain(access).cloned().chain(model).chain(resume).collect()
    }
}

fn read(stream: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(stream).unwrap_or_default()).into()
}

fn last_in(printed: &str, pointers: &[impl AsRef<str>]) -> Option<String> {
    printed.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok()).find_map(|event| {
        let mut found = pointers.iter().filter_map(|pointer| event.pointer(pointer.as_ref())?.as_str());
        found.find(|words| !words.trim().is_empty()).map(String::from)
    })
}

//! Running checks' commands, and knowing which files each of them saw.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::board::{Author, Check, Code, Evidence, Plan, Run, RunId, Snapshot, Task};
use crate::config::Key;
use crate::protocol::{CallId, CallStatus, ChangeId, Event, Grant, Mode, ToolCall, ToolResult};
use crate::step::{Caller, Done, Limits, Scope, Steps};
use crate::util::text;

/// A formatter's second run changes nothing. One that still does would never stop.
const MOST_RUNS: u8 = 2;
const USUAL_SECONDS: u64 = 20 * 60;
const KEPT_OUTPUT: usize = 4000;

pub struct Ran {
    id: RunId,
    pub run: Run,
    /// The files as it found them.
    pub seen: Arc<Snapshot>,
    /// Both ends of what it printed.
    pub output: String,
    attempt: u8,
}

impl Ran {
    pub fn evidence_for(&self, task: &Task) -> Evidence<'_> {
        Evidence { id: self.id, run: &self.run, basis: self.seen.basis(task) }
    }
}

pub struct Runner<'a> {
    pub steps: &'a Steps,
    call: &'a CallId,
    limits: &'a Limits<'a>,
    /// The files, if no command has run since they were looked at.
    files: Option<Arc<Snapshot>>,
    /// By command and folder. The error is why it could not run, so that nobody is asked twice.
    runs: HashMap<(String, PathBuf), Result<Arc<Ran>, String>>,
    pub change: Option<ChangeId>,
    /// Hooks' and checkpoints' words for the person.
    pub notices: Vec<String>,
    /// The access that would have let the commands through.
    pub lacked: Vec<Grant>,
}

impl<'a> Runner<'a> {
    pub fn new(steps: &'a Steps, call: &'a CallId, limits: &'a Limits<'a>) -> Self {
        Self {
            steps,
            call,
            limits,
            files: None,
            runs: HashMap::new(),
            change: None,
            notices: Vec::new(),
            lacked: Vec::new(),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.limits.cancel.is_cancelled()
    }

    pub async fn files(&mut self) -> Result<Arc<Snapshot>> {
        let files = match self.files.take() {
            Some(files) => files,
            None => Arc::new(self.steps.scope.protector.contents().await?.into()),
        };
        Ok(self.files.insert(files).clone())
    }

    /// A run that saw the task's files as they are now, or else the last that the command may have.
    pub async fn run(&mut self, plan: &Plan, task: &Task, check: &Check) -> Result<Arc<Ran>> {
        let key = (check.command.clone(), check.folder.clone());
        loop {
            let files = self.files().await?;
            let attempt = match self.runs.get(&key) {
                None => 1,
                Some(Ok(ran)) if ran.attempt < MOST_RUNS && ran.seen.basis(task) != files.basis(task) => {
                    ran.attempt + 1
                }
                Some(Ok(ran)) => return Ok(ran.clone()),
                Some(Err(why)) => {
                    return Err(Code::CheckNotRun.deny(task.id, format!("the check of {} did not run. {why}", task.id)));
                }
            };
            let (at, result) = (Timestamp::now(), self.execute(check).await);
            let outcome = match self.why_void(&result) {
                Some(why) => Err(why),
                None => {
                    let (command, output) = (check.command.clone(), text::tail(&result.text, KEPT_OUTPUT).into());
                    let mut run = Run {
                        command,
                        exit_status: result.exit,
                        output,
                        at,
                        millis: result.millis,
                        content: String::new(),
                        review: None,
                    };
                    let id = plan.add_run(&mut run, &files.contents)?;
                    Ok(Arc::new(Ran { id, run, seen: files, output: result.text, attempt }))
                }
            };
            self.runs.insert(key.clone(), outcome);
        }
    }

    async fn execute(&mut self, check: &Check) -> ToolResult {
        let scope = &self.steps.scope;
        let call = call(scope, self.call.clone(), &check.command, &check.folder, None);
        let caller = if check.author == Author::Person { Caller::Standing } else { Caller::Model };
        scope.events.send(Event::Checking { command: check.command.clone() }).ok();
        let Done { result, notices, .. } =
            self.steps.take(&call, &Limits { caller, is_errand: true, ..*self.limits }).await;
        (self.files, self.change) = (None, result.change.or(self.change));
        self.notices.extend(notices);
        self.lacked.extend(result.lacked.clone());
        result
    }

    /// Why a result says nothing about the work.
    fn why_void(&self, result: &ToolResult) -> Option<String> {
        match result.status {
            CallStatus::Ok => None,
            CallStatus::Failed if self.steps.scope.mode() == Mode::ReadOnly => Some(format!(
                "It failed in read-only mode, which may be the cause; try it in another mode.\n{}",
                text::tail(&result.text, KEPT_OUTPUT)
            )),
            CallStatus::Failed => None,
            CallStatus::Cancelled => Some("It was interrupted; try again.".into()),
            CallStatus::Refused | CallStatus::Unknown => Some(text::both_ends(&result.text, KEPT_OUTPUT).into()),
        }
    }
}

/// A check's command as a call, in a folder that starts at the workspace's root. It gets no longer than the person allows.
pub fn call(scope: &Scope, id: CallId, command: &str, folder: &Path, seconds: Option<u64>) -> ToolCall {
    let seconds = scope.config.value(Key::CheckTimeout).unwrap_or(USUAL_SECONDS).min(seconds.unwrap_or(u64::MAX));
    let arguments = json!({ "command": command, "cwd": scope.paths.workspace.join(folder).to_string_lossy(), "timeout_ms": 1000 * seconds });
    ToolCall { id, name: "bash".into(), arguments: arguments.to_string(), ..ToolCall::default() }
}

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::Target;
use crate::job::{End, Spec};
use crate::policy::{self, CommandLine, Effect};
use crate::protocol::{CallStatus, Event, Grant, ToolResult};
use crate::step::{Action, Call, Site, ToolError};

const DEFAULT_TIMEOUT_MILLIS: u64 = 120_000;
const LONGEST_TIMEOUT_MILLIS: u64 = 24 * 3_600_000;
/// Linux takes no single argument of 128 KiB or more.
const LONGEST_COMMAND: usize = (128 << 10) - 1;

#[derive(Deserialize)]
struct Arguments {
    command: String,
    cwd: Option<String>,
    timeout_ms: Option<u64>,
    background: Option<bool>,
    access: Option<Vec<String>>,
    reason: Option<String>,
}

struct Bash {
    command: CommandLine,
    timeout_millis: u64,
}

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let Arguments { command, cwd, timeout_ms, background, access, reason } = serde_json::from_value(arguments)?;
    if command.trim().is_empty() {
        return Err(ToolError::new("The command is empty."));
    }
    if command.len() > LONGEST_COMMAND {
        return Err(ToolError::new("The command is over 128 kB. Use write to make a script, then run that."));
    }
    if background == Some(true) {
        return Err(ToolError::new("There is no background option. Use `COMMAND > LOG 2>&1 &` instead."));
    }
    let cwd = match cwd.filter(|cwd| !cwd.is_empty()).map(|cwd| Target::new(cwd, site)).transpose()? {
        Some(Target { name, path }) if !path.is_dir() => {
            return Err(ToolError::new(format!("cwd {name} is not a folder.")));
        }
        Some(target) => target.path,
        None => site.folder.into(),
    };
    let mut command = CommandLine { line: command, cwd, reason, ..CommandLine::default() };
    for wanted in access.unwrap_or_default() {
        match wanted.parse().map_err(|error| ToolError::new(format!("{error}.")))? {
            Grant::Outside(_) => command.outside = true,
            Grant::Command(word) if word == "outside" => command.outside = true,
            Grant::Command(_) | Grant::Edits | Grant::Unprotected => {
                return Err(ToolError::new(format!(
                    "\"{wanted}\" is not a kind of access; see the tool's parameters."
                )));
            }
            grant => command.access.push(policy::located(grant, &command.cwd)),
        }
    }
    let timeout_millis = timeout_ms.filter(|millis| *millis > 0).unwrap_or(DEFAULT_TIMEOUT_MILLIS);
    Ok(Box::new(Bash { command, timeout_millis: timeout_millis.min(LONGEST_TIMEOUT_MILLIS) }))
}

impl Action for Bash {
    fn effect(&self) -> Effect {
        Effect::Command(self.command.clone())
    }

    fn preview(&self, call: &Call) -> Result<String, ToolError> {
        let (paths, CommandLine { line, cwd, .. }) = (&call.scope.paths, &self.command);
        let place = if *cwd == paths.folder { String::new() } else { paths.show(cwd) + " " };
        Ok(format!("{place}$ {line}"))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move {
            let (Self { command: CommandLine { line: command, cwd, .. }, timeout_millis }, scope) = (*self, call.scope);
            let log = scope.paths.session(&scope.session).join(format!("{:08x}.log", fastrand::u32(..)));
            let inline_bytes = call.limits.result_bytes * 3 / 5;
            let spec = Spec { command, cwd, timeout_millis, inline_bytes, log: log.clone(), ..Spec::default() };
            let show = |tail: &str| {
                let tail = scope.secrets.redact(tail).into_owned();
                scope.events.send(Event::CallOutput { call: call.id.clone(), tail }).ok();
            };
            let ran = scope.shell.run(spec, (&scope.gate.policy.places, call.permit), call.limits.cancel, show).await?;
            let (finished, lacked) = (ran.finished, ran.lacked);
            let exit = if let End::Exited(code) = finished.end { Some(code) } else { None };
            let (status, ending) = match finished.end {
                End::Exited(0) => (CallStatus::Ok, None),
                End::Exited(code) => (CallStatus::Failed, Some(format!("exit status {code}"))),
                End::Signalled(signal) => (CallStatus::Failed, Some(format!("killed by signal {signal}"))),
                End::TimedOut => (
                    CallStatus::Failed,
                    Some(format!("timed out after {timeout_millis} ms; raise timeout_ms if it needs longer")),
                ),
                End::Stopped => (CallStatus::Cancelled, Some("cancelled: the user interrupted it partway".into())),
                End::Failed(why) => (CallStatus::Failed, Some(why)),
            };
            let mut text = finished.output;
            for note in ending.map(|ending| format!("[{ending}]")).into_iter().chain(ran.notes) {
                let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
                text = format!("{text}{gap}{note}");
            }
            Ok(ToolResult {
                status,
                text,
                exit,
                full_output: finished.logged.then_some(log),
                lacked,
                ..ToolResult::default()
            })
        })
    }
}

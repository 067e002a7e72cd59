use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::Target;
use crate::job::{End, Fate, Log, Spec};
use crate::policy::{self, CommandLine, Effect};
use crate::protocol::{CallStatus, Event, Grant, ToolResult};
use crate::step::{Action, Call, Caller, Site, ToolError};
use crate::util::{fs, text};

const DEFAULT_TIMEOUT_MILLIS: u64 = 120_000;
const LONGEST_TIMEOUT_MILLIS: u64 = 24 * 3_600_000;
/// How long a command has to end by itself when its session is being handed over.
const HANDOVER_GRACE: Duration = Duration::from_secs(3);
/// Less than this would not pay for saying where the log is.
const LEAST_SAVED: usize = 200;
const LARGEST_FILTERED: u64 = 16 << 20;
/// Linux takes no single argument of 128 KiB or more.
const LONGEST_COMMAND: usize = (128 << 10) - 1;

#[derive(Deserialize)]
struct Arguments {
    command: String,
    cwd: Option<String>,
    timeout_ms: Option<u64>,
    background: Option<bool>,
    stdin: Option<bool>,
    access: Option<Vec<String>>,
    reason: Option<String>,
}

struct Bash {
    command: CommandLine,
    timeout_millis: Option<u64>,
    is_background: bool,
    takes_input: bool,
}

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let Arguments { command, cwd, timeout_ms, background, stdin, access, reason } = serde_json::from_value(arguments)?;
    if command.trim().is_empty() {
        return Err(ToolError::new("The command is empty."));
    }
    if command.len() > LONGEST_COMMAND {
        return Err(ToolError::new("The command is over 128 kB. Use write to make a script, then run that."));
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
            Grant::Command(_) | Grant::Edits | Grant::Unprotected | Grant::Private(_) | Grant::Mcp(_) => {
                return Err(ToolError::new(format!(
                    "\"{wanted}\" is not a kind of access; see the tool's parameters."
                )));
            }
            grant => command.access.push(policy::located(grant, &command.cwd)),
        }
    }
    let is_background = background.unwrap_or_default();
    let given = timeout_ms.filter(|millis| *millis > 0).map(|millis| millis.min(LONGEST_TIMEOUT_MILLIS));
    let timeout_millis = given.or((!is_background).then_some(DEFAULT_TIMEOUT_MILLIS));
    Ok(Box::new(Bash {
        command,
        timeout_millis,
        is_background,
        takes_input: is_background && stdin.unwrap_or_default(),
    }))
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
            let (
                Self { command: CommandLine { line: command, cwd, .. }, timeout_millis, is_background, takes_input },
                scope,
            ) = (*self, call.scope);
            let log = call.new_log();
            let (job, inline_bytes) = (OnceLock::new(), call.limits.result_bytes * 3 / 5);
            let add_job = || scope.add_job(&command).inspect(|kept| _ = job.set(kept.number));
            let kept = is_background.then(add_job).transpose()?;
            let spec = Spec {
                command: command.clone(),
                cwd,
                timeout_millis,
                inline_bytes,
                log: log.clone(),
                kept,
                takes_input,
                ..Spec::default()
            };
            let fate = async {
                match is_background {
                    true => std::future::pending().await,
                    false if is_to_go_on(call).await => add_job().map_or(Fate::Stop, Fate::Keep),
                    false => Fate::Stop,
                }
            };
            let show = |tail: &str| {
                let tail = scope.secrets.redact(tail).into_owned();
                scope.events.send(Event::CallOutput { call: call.id.clone(), tail }).ok();
            };
            let ran = scope.shell.run(spec, (&scope.gate.policy.places, call.permit), fate, show).await;
            match job.get() {
                Some(job) if ran.as_ref().is_ok_and(|ran| ran.finished.end == End::Kept) => {
                    scope.follow_job(*job, Some(call.permit.clone()))
                }
                Some(job) => scope.crew.forget_job(*job)?,
                None => {}
            }
            let ran = ran?;
            let (finished, lacked) = (ran.finished, ran.lacked);
            let exit = if let End::Exited(code) = finished.end { Some(code) } else { None };
            let (status, ending) = match finished.end {
                End::Exited(0) => (CallStatus::Ok, None),
                End::TimedOut => {
                    let millis = timeout_millis.unwrap_or_default();
                    (
                        CallStatus::Failed,
                        Some(format!("timed out after {millis} ms; raise its timeout if it needs longer")),
                    )
                }
                End::Stopped => (CallStatus::Cancelled, Some("cancelled: the user interrupted it partway".into())),
                End::Kept => {
                    let job = job.get().copied().unwrap_or_default();
                    let shown = log.metadata().map_or(finished.output.len() as u64, |whole| whole.len());
                    scope.crew.change_job(job, |job| (job.read_to, job.takes_input) = (shown, takes_input))?;
                    (
                        CallStatus::Ok,
                        Some(format!("running in the background as job {job}; you will be told when it ends")),
                    )
                }
                end => (CallStatus::Failed, Some(end.to_string())),
            };
            let (mut text, mut full_output) = (finished.output, finished.logged.then_some(log));
            if exit.is_some() && call.limits.caller != Caller::Person && text.len() > LEAST_SAVED {
                match filtered(&command, &text, full_output.as_deref(), call) {
                    Ok(Some(shorter)) if let Some(log) = full_output.clone().or_else(|| call.save_log(&text)) => {
                        (text, full_output) = (text::both_ends(&shorter, inline_bytes).into_owned(), Some(log));
                    }
                    Ok(_) => {}
                    Err(error) => text += &format!("\n[Nothing was filtered: {error:#}]"),
                }
            }
            for note in ending.map(|ending| format!("[{ending}]")).into_iter().chain(ran.notes) {
                let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
                text = format!("{text}{gap}{note}");
            }
            Ok(ToolResult { status, text, exit, full_output, lacked, ..ToolResult::default() })
        })
    }
}

/// Without progress and passing noise, if that is worth a log. `log` has the output whole if `shown` does not.
fn filtered(command: &str, shown: &str, log: Option<&Path>, call: &Call) -> anyhow::Result<Option<String>> {
    let Some(filters) = call.scope.shell.filters(&call.scope.config)?.filter(|filters| filters.knows(command)) else {
        return Ok(None);
    };
    let whole = match log.map(|log| fs::read_bytes(log, LARGEST_FILTERED)) {
        None => shown.into(),
        Some(Ok(Some(bytes))) => Log::plain(&bytes),
        Some(_) => return Ok(None),
    };
    let kept = filters.apply(command, &whole)?;
    let dropped = whole.lines().count() - kept.lines().count();
    Ok((whole.len() - kept.len() > LEAST_SAVED).then(|| format!("{}\n[{dropped} lines of noise cut]", kept.trim())))
}

/// Returns when the command is no longer to be waited for, and says whether it should go on in the background.
async fn is_to_go_on(call: &Call<'_>) -> bool {
    let (crew, can_go_on) = (&call.scope.crew, !call.limits.is_errand);
    tokio::select! {
        () = crew.backgrounding.notified(), if can_go_on && call.scope.member.is_none() => return true,
        () = call.limits.cancel.cancelled() => {}
    }
    let is_handed_over = can_go_on && crew.leaving.is_cancelled();
    tokio::time::sleep(if is_handed_over { HANDOVER_GRACE } else { Duration::ZERO }).await;
    is_handed_over
}

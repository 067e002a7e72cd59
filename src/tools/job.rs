use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use crate::crew::Job;
use crate::job::{Control, Log};
use crate::policy::Effect;
use crate::protocol::ToolResult;
use crate::step::{Action, Call, Site, ToolError};

/// How often a log is read while a pattern is waited for.
const LOG_CHECK: Duration = Duration::from_millis(50);
const USUAL_WAIT_MILLIS: u64 = 600_000;
/// A line can begin in one reading and end in the next.
const OVERLAP: u64 = 4096;
const LONGEST_LINE: usize = 1000;
const LONGEST_INPUT: usize = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    List,
    Read,
    Wait,
    Write,
    #[serde(alias = "kill")]
    Stop,
}

#[derive(Deserialize)]
struct Request {
    action: Verb,
    #[serde(default)]
    id: Value,
    #[serde(alias = "search")]
    pattern: Option<String>,
    tail: Option<usize>,
    timeout_ms: Option<u64>,
    #[serde(alias = "input")]
    text: Option<String>,
    close: Option<bool>,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    let request: Request = serde_json::from_value(arguments)?;
    if request.text.as_ref().is_some_and(|text| text.len() > LONGEST_INPUT) {
        return Err(ToolError::new("The text is over 60 kB. Send it in pieces, or put it in a file."));
    }
    Ok(Box::new(request))
}

impl Action for Request {
    fn effect(&self) -> Effect {
        // What it is sent may be commands, as to a shell.
        if self.action == Verb::Write { Effect::Managed(self.words()) } else { Effect::Internal }
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(self.words())
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        super::interruptibly(call, self.carry_out(call))
    }
}

impl Request {
    fn words(&self) -> String {
        format!(
            "job {} {} {}",
            format!("{:?}", self.action).to_lowercase(),
            self.id,
            self.text.as_deref().unwrap_or_default()
        )
    }

    async fn carry_out(self, call: &Call<'_>) -> Result<ToolResult> {
        let (scope, most) = (call.scope, call.limits.result_bytes as u64 / 2);
        let mut own = scope.crew.jobs()?;
        own.retain(|job| scope.member.is_none() || job.owner == scope.session);
        if self.action == Verb::List {
            let lines = Vec::from_iter(own.iter().map(|job| scope.describe_job(job, "")));
            return Ok(ToolResult {
                text: if lines.is_empty() { "There are no jobs.".into() } else { lines.join("\n") },
                ..ToolResult::default()
            });
        }
        let digits = String::from_iter(self.id.to_string().chars().filter(char::is_ascii_digit));
        let chosen = if self.id.is_null() && own.len() == 1 {
            own.first()
        } else {
            own.iter().find(|job| job.number.to_string() == digits)
        };
        let Job { number, read_to, end, .. } =
            chosen.context("there is no such job of yours; list gives their ids")?.clone();
        let (log, ended) = (scope.job_log(number), || scope.crew.until(|| Ok(scope.crew.job(number)?.end)));
        let pattern = self.pattern.as_deref().filter(|pattern| !pattern.is_empty());
        let pattern =
            pattern.map(|pattern| RegexBuilder::new(pattern).multi_line(true).crlf(true).build()).transpose()?;
        let mut remark = "";
        match self.action {
            Verb::Write => {
                scope
                    .control_job(
                        number,
                        Control::Write { text: self.text.unwrap_or_default(), closes: self.close.unwrap_or_default() },
                    )
                    .await?
            }
            Verb::Stop if end.is_none() => {
                scope.control_job(number, Control::Stop).await.ok();
                ended().await?;
            }
            Verb::Wait => {
                let time =
                    Duration::from_millis(self.timeout_ms.filter(|millis| *millis > 0).unwrap_or(USUAL_WAIT_MILLIS));
                tokio::select! {
                    biased;
                    end = ended() => end.map(drop)?,
                    () = until_match(&log, read_to, pattern.as_ref()) => remark = "\n[The pattern has matched.]",
                    () = scope.until_steered() => remark = "\n[The user has said something.]",
                    () = tokio::time::sleep(time) => remark = "\n[The wait is over, and it is still running.]",
                }
            }
            Verb::List | Verb::Read | Verb::Stop => {}
        }
        // Its state first: if it has ended, the log is then whole.
        let job = scope.crew.job(number)?;
        let output = match (self.action, &pattern, self.tail.filter(|lines| *lines > 0)) {
            (Verb::Read, Some(pattern), lines) => {
                last_lines(&log.read(log.kept()), |line| Some(pattern.find(line)?.start()), lines, most)
            }
            (Verb::Read, _, lines @ Some(_)) => {
                last_lines(&log.read(log.kept().end.saturating_sub(most)..log.kept().end), |_| Some(0), lines, most)
            }
            _ => {
                let (text, end) = log.text_from(read_to, most);
                if job.owner == scope.session {
                    scope.crew.change_job(number, |job| job.read_to = end)?;
                }
                text
            }
        };
        let letters = if job.end.is_some() { scope.crew.letters_on(&scope.session, &job.topic())? } else { Vec::new() };
        Ok(ToolResult {
            text: scope.describe_job(&job, &output) + remark,
            letters: letters.into_iter().map(|(id, _)| id).collect(),
            ..ToolResult::default()
        })
    }
}

async fn until_match(log: &Log, start: u64, pattern: Option<&Regex>) {
    let (Some(pattern), mut from) = (pattern, start) else { return std::future::pending().await };
    loop {
        let kept = log.kept();
        if pattern.is_match(&Log::plain(&log.read(from.max(kept.start)..kept.end))) {
            return;
        }
        from = kept.end.saturating_sub(OVERLAP).max(start);
        tokio::time::sleep(LOG_CHECK).await;
    }
}

/// `find` says where in a line, if anywhere, is what is wanted.
fn last_lines(output: &[u8], find: impl Fn(&str) -> Option<usize>, count: Option<usize>, most: u64) -> String {
    let (output, mut room) = (Log::plain(output), most as usize);
    let excerpt = |line: &str| {
        let start = find(line).map(|at| {
            if line.len() > LONGEST_LINE { line.floor_char_boundary(at.saturating_sub(LONGEST_LINE / 2)) } else { 0 }
        })?;
        let end = line.floor_char_boundary(start + LONGEST_LINE);
        Some([if start > 0 { "…" } else { "" }, &line[start..end], if end < line.len() { "…" } else { "" }].concat())
    };
    let mut lines = Vec::new();
    for line in output.trim_end().lines().rev().filter_map(excerpt).take(count.unwrap_or(usize::MAX)) {
        let Some(left) = room.checked_sub(line.len() + 1) else {
            lines.push("[Earlier lines are left out.]".into());
            break;
        };
        room = left;
        lines.push(line);
    }
    lines.reverse();
    if lines.is_empty() { "[No line matches.]".into() } else { lines.join("\n") }
}

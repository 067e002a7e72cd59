//! Words for tickets.

use anyhow::Result;

use crate::commands::{Invocation, table, transcript};
use crate::cron::local_time;
use crate::orchestrator::{self, Docket, Summary, Ticket};
use crate::util::text;

/// Such as `2 running · 5 queued`.
pub fn tally(all: &[Summary]) -> String {
    let parts = Vec::from_iter(
        orchestrator::counts(all).iter().map(|(state, count)| format!("{count} {}", state.name().replace('_', " "))),
    );
    if parts.is_empty() { "none".into() } else { parts.join(" · ") }
}

pub(super) fn list(docket: &Docket, is_wanted: impl Fn(&Summary) -> bool, call: &mut Invocation<'_>) -> Result<()> {
    let all = Vec::from_iter(docket.summaries()?.into_iter().filter(is_wanted));
    let row = |one: &Summary| {
        let state = format!("{}{}", one.state.name(), if one.needs_person { " !" } else { "" });
        let result = one
            .pull_request
            .clone()
            .unwrap_or_else(|| if one.attempts > 0 { one.branch.clone() } else { String::new() });
        [
            one.id.to_string(),
            state,
            one.attempts.to_string(),
            transcript::describe_cost(one.cost),
            text::headline(&one.title, 50),
            result,
        ]
    };
    if all.iter().any(|one| one.state == orchestrator::State::Running) && docket.post.holder().is_none() {
        call.remark("The daemon is not running. What was at work goes on at `kitty orchestrator server start`.")?;
    }
    let heading = ["ID", "STATE", "TRIES", "COST", "TITLE", "BRANCH OR PULL REQUEST"].map(String::from);
    call.report(&all, || {
        if all.is_empty() {
            "There are no such issues.".into()
        } else {
            table([heading].into_iter().chain(all.iter().map(row)))
        }
    })
}

pub(super) fn questions(docket: &Docket, only: Option<&str>, call: &mut Invocation<'_>) -> Result<()> {
    let (only, mut all) = (only.map(|name| docket.named(name)).transpose()?, docket.summaries()?);
    all.retain(|one| one.question.is_some() && only.as_ref().is_none_or(|only| only.issue.id == one.id));
    let words = |one: &Summary| {
        format!("Issue {}, {}:\n{}\n\n", one.id, one.title, one.question.as_deref().unwrap_or_default())
    };
    call.report(&all, || match all.is_empty() {
        true => "No question is open.".into(),
        false => {
            String::from_iter(all.iter().map(words)) + "Answer with: kitty orchestrator issue clarify ID --answer TEXT"
        }
    })
}

pub(super) fn one(docket: &Docket, name: &str, call: &mut Invocation<'_>) -> Result<()> {
    let ticket = docket.named(name)?;
    let text = docket.text(&ticket.issue.id)?;
    call.report(&docket.in_full(&ticket)?, || detail(&ticket, &text))
}

pub fn detail(ticket: &Ticket, text: &str) -> String {
    let (issue, site) = (&ticket.issue, ticket.site.as_ref());
    let facts = [
        ("State", Some(ticket.state().name().into())),
        ("Retry", ticket.retry_at.map(local_time)),
        ("Issue", Some(issue.url.clone())),
        ("Author", Some(issue.author.clone())),
        ("Labels", Some(issue.labels.join(", "))),
        ("Branch", Some(ticket.branch.clone())),
        ("Pull request", ticket.pull.as_ref().map(|pull| pull.url.clone())),
        ("Attempts", Some(ticket.counts.attempts.to_string())),
        ("Cost", Some(transcript::describe_cost(ticket.cost))),
        ("Session", site.map(|site| site.session.to_string())),
        ("Worker", site.and_then(|site| site.worker.clone())),
    ];
    let facts = facts.into_iter().filter_map(|(label, words)| {
        Some([label.into(), text::headline(&words.filter(|words| !words.is_empty())?, 300)])
    });
    let reason = if ticket.question.is_some() { "Question" } else { "Why" };
    let why = ticket.question.as_ref().map_or(&ticket.reason, |question| &question.text);
    let parts = [
        (reason, if ticket.state().is_shipped() { "" } else { why }),
        ("Feedback that waits", &ticket.feedback.join("\n")),
        ("Report", &ticket.summary),
        ("Text", text),
    ];
    let parts = parts
        .into_iter()
        .filter(|(_, words)| !words.is_empty())
        .map(|(label, words)| format!("\n{label}:\n  {}\n", words.replace('\n', "\n  ")));
    format!("{}: {}\n\n{}{}", issue.id, issue.title, table(facts), String::from_iter(parts))
}

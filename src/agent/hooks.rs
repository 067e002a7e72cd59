//! The hooks around a turn. Those around a tool call are in `step`.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use serde_json::{Value, json};

use super::mailbox::Mailbox;
use super::turn::Halt;
use super::{Journal, expansion};
use crate::config::HookEvent;
use crate::protocol::{Entry, Queued, Record, Reply};
use crate::step::{Said, Steps};
use crate::store::entries::Kind;

/// A hook that is never satisfied would otherwise spend without end.
const MOST_SENT_BACK: u32 = 8;

/// Returns what it added to the log for the model.
pub async fn on_start(mailbox: &mut Mailbox, steps: &Steps, journal: &Journal) -> Result<Vec<Arc<Record>>, Halt> {
    if !steps.scope.hooks.iter().any(|hook| hook.event == HookEvent::SessionStart) {
        return Ok(Vec::new());
    }
    let source = if journal.last(Kind::Prompt)?.is_some() { "resume" } else { "startup" };
    let said = run(HookEvent::SessionStart, Some(source), json!({ "source": source }), mailbox, steps, journal).await?;
    said.blocked()
        .into_iter()
        .try_for_each(|complaint| journal.notice(format!("A SessionStart hook says: {complaint}")))?;
    record_context(said, journal)
}

/// Moves a queued message to the log. If a hook objects, it goes back to the person, and the objection is returned.
pub async fn deliver(
    queued: &Queued,
    mailbox: &mut Mailbox,
    steps: &Steps,
    journal: &Journal,
) -> Result<Result<Vec<Arc<Record>>, String>, Halt> {
    let said =
        run(HookEvent::UserPromptSubmit, None, json!({ "prompt": queued.text }), mailbox, steps, journal).await?;
    if let Some(reason) = said.blocked().or(said.halt.as_deref()) {
        mailbox.hand_back(queued)?;
        return Ok(Err(format!("a hook blocked the prompt: {reason}")));
    }
    let cancel = mailbox.cancel_token();
    // Boxed, so that no agent carries the room for what few prompts need.
    let expanding = queued.text.starts_with('/').then(|| Box::pin(expansion::expand(&queued.text, steps, &cancel)));
    let text = match mailbox.attend(OptionFuture::from(expanding)).await {
        None | Some(Ok(None)) => queued.text.to_string(),
        _ if cancel.is_cancelled() => return Err(Halt::Interrupted),
        Some(Ok(Some(expanded))) => expanded,
        Some(Err(error)) => return Ok(mailbox.hand_back(queued).map(|()| Err(format!("{error:#}")))?),
    };
    // The person may have withdrawn it while a hook ran.
    if !mailbox.holds(queued) {
        return Ok(Err("the prompt was withdrawn".into()));
    }
    let mut records = vec![mailbox.deliver(queued, Entry::Prompt { text })?];
    records.extend(record_context(said, journal)?);
    Ok(Ok(records))
}

/// A hook's reason why the turn should go on.
pub async fn before_stop(
    answer: &Reply,
    sent_back: u32,
    mailbox: &mut Mailbox,
    steps: &Steps,
    journal: &Journal,
) -> Result<Option<String>, Halt> {
    let fields = json!({ "stop_hook_active": sent_back > 0, "last_assistant_message": answer.text() });
    let said = run(HookEvent::Stop, None, fields, mailbox, steps, journal).await?;
    match said.blocked().filter(|_| said.halt.is_none()) {
        Some(reason) if sent_back >= MOST_SENT_BACK => {
            Err(Halt::by_hook(&format!("it was still not satisfied after {sent_back} tries: {reason}")))
        }
        objection => Ok(objection.map(String::from)),
    }
}

async fn run(
    event: HookEvent,
    subject: Option<&str>,
    fields: Value,
    mailbox: &mut Mailbox,
    steps: &Steps,
    journal: &Journal,
) -> Result<Said, Halt> {
    if !steps.scope.hooks.iter().any(|hook| hook.event == event) {
        return Ok(Said::default());
    }
    let cancel = mailbox.cancel_token();
    let said = mailbox.attend(steps.scope.run_hooks(event, subject, || fields, &cancel)).await.map_err(Halt::Failed)?;
    said.notices.iter().try_for_each(|notice| journal.notice(notice))?;
    if cancel.is_cancelled() { Err(Halt::Interrupted) } else { Ok(said) }
}

fn record_context(said: Said, journal: &Journal) -> Result<Vec<Arc<Record>>, Halt> {
    let record = |context| journal.record(Entry::Reminder { text: format!("From a hook: {context}") });
    Ok(said.context.into_iter().map(record).collect::<anyhow::Result<_>>()?)
}

//! Standing in for a model when another agent's program does the work.
//!
//! The first reply of a turn is one call, which runs that program with all that it has not yet been told. The second is
//! the program's answer. So it is logged, checkpointed, interrupted and held to its checks as any other work is.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Journal;
use crate::protocol::{CallId, CallStatus, Entry, ModelId, Part, Reply, Seq, ToolCall};
use crate::provider::OWN_MODEL;
use crate::step::{DELEGATE, Scope};
use crate::store::entries::{self, Kind};

const MOST_ENTRIES: usize = 1000;

/// The error is the program's own failure.
pub fn reply(program: &str, model: &ModelId, journal: &Journal, scope: &Scope) -> Result<Reply> {
    let last = journal.last(Kind::Reply)?;
    let since = journal
        .store
        .read(|db| entries::page(db, &journal.session, last.as_ref().map_or(Seq(0), |last| last.seq), MOST_ENTRIES))?;
    let last = last.and_then(|last| if let Entry::Reply(reply) = last.entry { Some(reply) } else { None });
    let mut resumes = last.as_ref().is_some_and(|last| last.model.provider == model.provider);
    let (own_call, mut news, mut outcome) = (last.as_ref().and_then(|last| last.calls().next()), Vec::new(), None);
    let mut is_attachment = false;
    for record in since {
        match record.entry {
            Entry::Prompt { text } | Entry::Reminder { text } => news.push(text),
            Entry::Message { from, text } => news.push(format!("From {from}:\n{text}")),
            Entry::Result(result) if own_call.is_some_and(|call| call.id == result.call) => outcome = Some(result),
            // The program can read a file itself.
            Entry::Direct { call } => {
                is_attachment = call.name == "read";
                news.extend((!is_attachment).then(|| format!("The user ran: {}", call.subject())));
            }
            Entry::Result(result) if !is_attachment => news.push(result.text),
            Entry::TurnEnded(_) => outcome = None,
            // Its own session would still hold what has been taken back.
            Entry::Rewind { .. } => (resumes, news) = (false, Vec::new()),
            _ => {}
        }
    }
    let part = match outcome {
        Some(result) if result.status == CallStatus::Failed || result.status == CallStatus::Refused => {
            bail!(result.text)
        }
        Some(result) if result.status == CallStatus::Ok && news.is_empty() => {
            Part::Text { text: result.text, native: Value::Null }
        }
        _ => {
            let role = scope
                .member
                .iter()
                .filter(|_| !resumes)
                .flat_map(|member| [member.role.prompt.clone()].into_iter().chain(member.boundary.clone()));
            let prompt =
                Vec::from_iter(role.chain(if news.is_empty() { vec!["Go on.".into()] } else { news })).join("\n\n");
            let arguments = json!({
                "name": format!("{program}, outside kitty's policy"),
                "program": program,
                "model": Some(&model.name).filter(|name| *name != OWN_MODEL),
                "prompt": prompt,
                "resumes": resumes,
            });
            let id = CallId(format!("relay-{:08x}", fastrand::u32(..)));
            Part::Call(ToolCall { id, name: DELEGATE.into(), arguments: arguments.to_string(), native: Value::Null })
        }
    };
    Ok(Reply { model: model.clone(), parts: vec![part], ..Reply::default() })
}

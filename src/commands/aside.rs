//! Questions about a session that stay out of its history.

use anyhow::{Context, Result};
use serde_json::json;

use super::{Interrupted, Invocation};

pub const RECAP: &str = "Recap this session for its user, who is coming back to it: what they wanted, what has been done and \
                         proven, and what is left or waits for them. Use at most 120 words.";

pub async fn run(question: &str, session: Option<&str>, call: &mut Invocation<'_>) -> Result<()> {
    let runtime = call.runtime()?;
    let session = match session.or(call.session()) {
        own @ Some(_) if own == call.session() => {
            runtime.session(own).ok().context("this session has nothing in it yet")?
        }
        other => runtime.session(other)?,
    };
    let answer = call.cancel.run_until_cancelled(runtime.ask_aside(&session, question)).await.ok_or(Interrupted)??;
    call.report(&json!({ "session": session.id, "answer": answer }), || answer.clone())
}

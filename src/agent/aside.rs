//! Asking a model about a session without adding to it.

use anyhow::{Result, anyhow, bail, ensure};

use super::{compaction, spending};
use crate::config::{Config, Key, asset};
use crate::provider::{Client, Endpoint};
use crate::store::Store;
use crate::store::sessions::{self, Session};
use crate::util::text;

const ROLE: &str = "aside";

pub async fn connect(config: &Config, store: &Store, role: &str) -> Result<Client> {
    Ok(Client::connect(Endpoint::resolve(config)?).await?.metered(store, role))
}

/// It reads only the log, so it works while a turn runs, and from any process.
pub async fn ask(config: &Config, store: &Store, session: &Session, question: &str) -> Result<String> {
    let (transcript, system) =
        (compaction::whole_transcript(store, &session.id)?, asset!("prompts/aside.md").text(&config.paths.home)?);
    let (mut route, mut fallbacks) = (config.route_for(ROLE), config.list(Key::Fallback).peekable());
    let reply = loop {
        let routed = route.map(|route| config.routed(route)).transpose()?;
        let mut client = connect(routed.as_ref().unwrap_or(config), store, ROLE).await?;
        if let Some(objection) = spending::objection(config, store, client.endpoint(), session.usage.cost)? {
            bail!(objection);
        }
        client.has_fallback = fallbacks.peek().is_some();
        let transcript = text::both_ends(&transcript, (client.window() as usize).min(100_000) * 3 / 2);
        let question = format!("<transcript>\n{transcript}\n</transcript>\n{}", config.secrets.redact(question));
        match client.ask(&system, &question, |_| {}).await {
            Err(failure) if failure.is_outage() && client.has_fallback => route = fallbacks.next(),
            reply => break reply.map_err(|failure| anyhow!(config.secrets.redact(&failure.message).into_owned()))?,
        }
    };
    store.write(|db| sessions::touch(db, &session.id, jiff::Timestamp::now(), None, reply.usage))?;
    ensure!(!reply.text().trim().is_empty(), "the model gave no answer");
    Ok(reply.text().trim().into())
}

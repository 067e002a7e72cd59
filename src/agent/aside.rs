//! Asking a model about a session without adding to it.

use anyhow::{Result, ensure};

use super::compaction;
use crate::config::{Config, asset};
use crate::protocol::SessionId;
use crate::provider::{Client, Endpoint};
use crate::store::{Store, sessions};
use crate::util::text;

/// With the model that is set for `role`, if one is.
pub async fn client_for(config: &Config, store: &Store, role: &str) -> Result<Client> {
    let routed = config.route_for(role).map(|route| config.routed(route)).transpose()?;
    Ok(Client::connect(Endpoint::resolve(routed.as_ref().unwrap_or(config))?).await?.metered(store, role))
}

/// It reads only the log, so it works while a turn runs, and from any process.
pub async fn ask(config: &Config, store: &Store, session: &SessionId, question: &str) -> Result<String> {
    let (mut client, transcript) =
        (client_for(config, store, "aside").await?, compaction::whole_transcript(store, session)?);
    let room = (client.window() as usize).min(100_000) * 3 / 2;
    let question = format!(
        "<transcript>\n{}\n</transcript>\n{}",
        text::both_ends(&transcript, room),
        config.secrets.redact(question)
    );
    let reply = client.ask(&asset!("prompts/aside.md").text(&config.paths.home)?, &question, |_| {}).await;
    let reply = reply.map_err(|failure| anyhow::anyhow!(config.secrets.redact(&failure.message).into_owned()))?;
    store.write(|db| sessions::touch(db, session, jiff::Timestamp::now(), None, reply.usage))?;
    ensure!(!reply.text().trim().is_empty(), "the model gave no answer");
    Ok(reply.text().trim().into())
}

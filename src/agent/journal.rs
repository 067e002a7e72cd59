//! An agent's way out: commits entries to its log, then tells whoever is listening.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{broadcast, watch};

use crate::config::Secrets;
use crate::protocol::{Entry, Event, Record, SessionId, Status};
use crate::store::{Connection, Store, entries};

#[derive(Clone)]
pub struct Journal {
    pub store: Store,
    pub session: SessionId,
    pub secrets: Arc<Secrets>,
    pub events: broadcast::Sender<Event>,
    pub status: watch::Sender<Status>,
}

impl Journal {
    pub fn record(&self, entry: Entry) -> Result<Arc<Record>> {
        self.record_with(entry, |_| Ok(()))
    }

    /// Commits the entry and `also` together, or neither.
    pub fn record_with(&self, entry: Entry, also: impl FnOnce(&Connection) -> Result<()>) -> Result<Arc<Record>> {
        let record =
            Arc::new(self.store.write(|db| also(db).and_then(|()| entries::append(db, &self.session, entry)))?);
        match &record.entry {
            Entry::Reply(reply) => self.update(|status| status.usage += reply.usage),
            Entry::Compaction(compaction) => self.update(|status| status.usage += compaction.usage),
            _ => {}
        }
        self.publish(Event::Entry(record.clone()));
        Ok(record)
    }

    /// Tells the person, and not the model.
    pub fn notice(&self, text: impl AsRef<str>) -> Result<()> {
        self.record(Entry::Notice { text: self.secrets.redact(text.as_ref()).into_owned() }).map(drop)
    }

    pub fn last(&self, kind: entries::Kind) -> Result<Option<Record>> {
        self.store.read(|db| entries::last(db, &self.session, kind))
    }

    /// Never waits, and does not mind if nobody listens.
    pub fn publish(&self, event: Event) {
        self.events.send(event).ok();
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_if_modified(|status| {
            let before = status.clone();
            change(status);
            *status != before
        });
    }
}

//! An agent's way out: commits entries to its log, then tells whoever is listening.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{broadcast, watch};

use crate::config::Secrets;
use crate::crew::Crew;
use crate::protocol::{Entry, Event, Record, SessionId, Status, Usage};
use crate::step::Scope;
use crate::store::inbox::{self, Letter};
use crate::store::{Connection, Store, entries, sessions};
use crate::util::text;

#[derive(Clone)]
pub struct Journal {
    pub store: Store,
    pub session: SessionId,
    pub secrets: Arc<Secrets>,
    pub events: broadcast::Sender<Event>,
    pub status: watch::Sender<Status>,
    pub crew: Crew,
}

impl Journal {
    pub fn of(Scope { store, session, secrets, events, status, crew, .. }: &Scope) -> Self {
        Self {
            store: store.clone(),
            session: session.clone(),
            secrets: secrets.clone(),
            events: events.clone(),
            status: status.clone(),
            crew: crew.clone(),
        }
    }

    pub fn record(&self, entry: Entry) -> Result<Arc<Record>> {
        self.record_with(entry, |_| Ok(()))
    }

    /// Commits the entry and `also` together, or neither.
    pub fn record_with(&self, entry: Entry, also: impl FnOnce(&Connection) -> Result<()>) -> Result<Arc<Record>> {
        let (usage, call) = match &entry {
            Entry::Reply(reply) => (Some(reply.usage), reply.calls().next().filter(|_| self.is_member())),
            Entry::Compaction(compaction) => (Some(compaction.usage), None),
            _ => (None, None),
        };
        let doing = call.map(|call| text::headline(&format!("{} {}", call.name, call.subject()), 160));
        let record = Arc::new(self.store.write(|db| {
            also(db)?;
            if let Some(usage) = usage.filter(|_| self.is_member()) {
                self.crew.note_reply(db, &self.session, doing.as_deref(), usage)?;
            }
            entries::append(db, &self.session, entry)
        })?);
        usage.into_iter().for_each(|usage| self.update(|status| status.usage += usage));
        self.publish(Event::Entry(record.clone()));
        Ok(record)
    }

    /// For a request that leaves no entry.
    pub fn add_usage(&self, usage: Usage) -> Result<()> {
        self.store.write(|db| sessions::touch(db, &self.session, jiff::Timestamp::now(), None, usage))?;
        self.update(|status| status.usage += usage);
        Ok(())
    }

    /// Tells the person, and not the model.
    pub fn notice(&self, text: impl AsRef<str>) -> Result<()> {
        self.record(Entry::Notice { text: self.secrets.redact(text.as_ref()).into_owned() }).map(drop)
    }

    pub fn last(&self, kind: entries::Kind) -> Result<Option<Record>> {
        self.store.read(|db| entries::last(db, &self.session, kind))
    }

    pub fn last_answer(&self) -> Result<String> {
        Ok(match self.last(entries::Kind::Reply)? {
            Some(Record { entry: Entry::Reply(reply), .. }) => reply.text().trim().into(),
            _ => String::new(),
        })
    }

    /// Moves everything in the inbox to the log.
    pub fn deliver_letters(&self) -> Result<Vec<Arc<Record>>> {
        let deliver = |(id, Letter { sender, text, .. })| {
            let entry = if let Some(from) = sender { Entry::Message { from, text } } else { Entry::Reminder { text } };
            self.record_with(entry, |db| inbox::remove(db, id))
        };
        self.store.read(|db| inbox::list(db, &self.session, None))?.into_iter().map(deliver).collect()
    }

    fn is_member(&self) -> bool {
        self.session != self.crew.lead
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

//! Listening to a session without ever slowing it.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};

use crate::agent::Journal;
use crate::protocol::{Event, Record, Seq, Status};
use crate::store::entries;

const PAGE: usize = 256;

/// Gives each entry once and in order. A listener that falls behind is caught up from the log.
pub struct Subscription {
    journal: Journal,
    live: broadcast::Receiver<Event>,
    status: watch::Receiver<Status>,
    delivered: Seq,
    /// The log's last entry when the live events began.
    joined_at: Seq,
    /// Read from the log and not yet delivered.
    backlog: VecDeque<Record>,
    /// The first event is the status, which names the session.
    is_new: bool,
    is_behind: bool,
    /// The log has overtaken the live events, so their progress reports are about work that is already finished.
    is_stale: bool,
}

impl Subscription {
    pub(super) fn new(journal: &Journal, after: Seq) -> Self {
        let status = journal.status.subscribe();
        let (journal, live) = (journal.clone(), journal.events.subscribe());
        let joined_at = journal.store.read(|db| entries::last_seq(db, &journal.session)).unwrap_or_default();
        let backlog = VecDeque::new();
        Self {
            journal,
            live,
            status,
            delivered: after,
            joined_at,
            backlog,
            is_new: true,
            is_behind: after < joined_at,
            is_stale: false,
        }
    }

    /// Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> Event {
        if std::mem::take(&mut self.is_new) {
            return Event::Status(self.status.borrow_and_update().clone().into());
        }
        loop {
            if let Some(record) = self.backlog.pop_front() {
                self.delivered = record.seq;
                self.is_stale |= record.seq > self.joined_at;
                return Event::Entry(Arc::new(record));
            }
            if self.is_behind {
                let page = self.journal.store.read(|db| entries::page(db, &self.journal.session, self.delivered, PAGE));
                self.is_behind = page.as_ref().is_ok_and(|page| page.len() == PAGE);
                match page {
                    Ok(page) => self.backlog = page.into(),
                    Err(error) => return Event::Fault { message: format!("{error:#}") },
                }
                continue;
            }
            let received = tokio::select! {
                biased;
                received = self.live.recv() => received,
                Ok(()) = self.status.changed() => return Event::Status(self.status.borrow_and_update().clone().into()),
            };
            match received {
                Ok(Event::Entry(record)) if record.seq <= self.delivered => self.is_stale = record.seq < self.delivered,
                Ok(Event::Entry(record)) => {
                    (self.delivered, self.is_stale) = (record.seq, false);
                    return Event::Entry(record);
                }
                Ok(Event::Delta(_) | Event::CallStarted { .. } | Event::CallOutput { .. }) if self.is_stale => {}
                Ok(event) => return event,
                // Deltas were lost, so the rest of them would show a reply with a hole in it.
                Err(RecvError::Lagged(_)) => (self.is_behind, self.is_stale) = (true, true),
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

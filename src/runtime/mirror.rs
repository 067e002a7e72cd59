//! Sessions that run elsewhere. Front ends hold them as any other, over a journal that only echoes the real one.

use anyhow::Result;
use tokio::sync::{broadcast, mpsc, watch};

use super::{EVENTS_KEPT, Runtime, Session, attach};
use crate::agent::Journal;
use crate::crew::Crew;
use crate::protocol::{Command, Entry, Event, Seq, SessionId, Status};
use crate::store::entries;
use crate::util::socket;

/// A copy, in this store, of a session on another machine.
#[derive(Clone)]
pub struct Mirror {
    runtime: Runtime,
    journal: Journal,
}

impl Runtime {
    /// `None` unless another process has it open. It must have begun in this runtime's folder.
    pub fn join(&self, id: &SessionId) -> Result<Option<Session>> {
        let path = self.config.paths.socket(id, attach::SOCKET);
        let Ok(stream) = socket::connect(&path) else { return Ok(None) };
        let journal = self.echo(id);
        self.session_over(journal.clone(), |opened_at, commands| {
            attach::relay(stream, path, journal, opened_at, commands)
        })
        .map(Some)
    }

    pub fn mirror(&self) -> Result<Mirror> {
        Ok(Mirror { journal: self.echo(&self.create_session()?.session), runtime: self.clone() })
    }

    fn echo(&self, id: &SessionId) -> Journal {
        let status = watch::Sender::new(Status { session: id.clone(), ..Status::default() });
        let (crew, events) =
            (Crew::new(&self.config, self.store.clone(), status.clone()), broadcast::Sender::new(EVENTS_KEPT));
        Journal {
            store: self.store.clone(),
            session: id.clone(),
            secrets: self.config.secrets.clone(),
            events,
            status,
            crew,
        }
    }

    fn session_over<Link: Future<Output = ()> + Send + 'static>(
        &self,
        journal: Journal,
        link: impl FnOnce(Seq, mpsc::Receiver<Command>) -> Link,
    ) -> Result<Session> {
        let (opened_at, (commands, outbox)) =
            (self.store.read(|db| entries::last_seq(db, &journal.session))?, mpsc::channel(64));
        Ok(Session {
            board: self.board(Some(&journal.session))?,
            supervisor: tokio::spawn(link(opened_at, outbox)),
            clients: watch::channel(0).1,
            is_attached: true,
            carried_on: None,
            runtime: self.clone(),
            opened_at,
            journal,
            commands,
        })
    }
}

impl Mirror {
    pub fn reflect(&self, event: Event) -> Result<()> {
        match event {
            Event::Status(status) => {
                _ = self
                    .journal
                    .status
                    .send_replace(Status { session: self.journal.session.clone(), ..Status::clone(&status) })
            }
            Event::Entry(record) => {
                let mut entry = record.entry.clone();
                // Its checkpoints are not here.
                if let Entry::Result(result) = &mut entry {
                    result.change = None;
                }
                let own = self.journal.store.write(|db| entries::append(db, &self.journal.session, entry))?;
                self.journal.publish(Event::Entry(own.into()));
            }
            event => self.journal.publish(event),
        }
        Ok(())
    }

    /// `link` is to pass its commands on, and to reflect its events, until the commands end.
    pub fn into_session<Link: Future<Output = ()> + Send + 'static>(
        self,
        link: impl FnOnce(mpsc::Receiver<Command>) -> Link,
    ) -> Result<Session> {
        self.runtime.session_over(self.journal, |_, commands| link(commands))
    }
}

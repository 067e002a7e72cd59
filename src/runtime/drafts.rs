//! What the person has typed and not sent, and the history of what they have sent. Both are written on another
//! thread, so that typing never waits for the disk.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{Runtime, Session};
use crate::protocol::{Draft, SessionId};
use crate::store::drafts;
use crate::store::lock::SessionLock;
use crate::store::workspaces::WorkspaceId;

/// It is serialised on the writer's thread too, since a draft can hold megabytes.
type Contents = Box<dyn Fn() -> serde_json::Result<Value> + Send>;

enum Write {
    Keep(&'static str, Option<Contents>),
    Sent(Contents),
    /// Dropped once all that came before it is written.
    Flush(#[expect(dead_code, reason = "dropping it is the signal")] oneshot::Sender<()>),
}

/// One session's. Each kind of draft has a name.
#[derive(Clone)]
pub struct Drafts {
    shelf: Arc<Shelf>,
    writes: mpsc::UnboundedSender<Write>,
}

struct Shelf {
    runtime: Runtime,
    workspace: WorkspaceId,
    session: SessionId,
}

impl Session {
    pub fn drafts(&self) -> Drafts {
        let shelf = Arc::new(Shelf {
            runtime: self.runtime.clone(),
            workspace: self.board.workspace,
            session: self.id().clone(),
        });
        let (writes, waiting) = mpsc::unbounded_channel();
        tokio::spawn(write_all(shelf.clone(), waiting));
        Drafts { shelf, writes }
    }
}

impl Drafts {
    /// This session's. With `adopt`, and none of its own, it takes the newest that a closed session left here.
    pub fn recover<T: DeserializeOwned>(&self, kind: &str, adopt: bool) -> Option<T> {
        let Shelf { runtime, workspace, session } = &*self.shelf;
        let all = runtime.store.read(|db| drafts::list(db, *workspace, kind)).ok()?;
        let orphan = || all.iter().find(|(owner, _)| adopt && !SessionLock::is_held(&runtime.config.paths, owner));
        let (owner, draft) = all.iter().find(|(owner, _)| owner == session).or_else(orphan)?;
        let hand_over =
            |db: &_| drafts::discard(db, owner, kind).and_then(|()| drafts::keep(db, *workspace, session, kind, draft));
        runtime.store.write(hand_over).ok();
        serde_json::from_str(draft).ok()
    }

    pub fn keep(&self, kind: &'static str, draft: Option<impl Serialize + Send + 'static>) {
        self.writes.send(Write::Keep(kind, draft.map(contents))).ok();
    }

    pub fn add_to_history(&self, draft: Draft) {
        self.writes.send(Write::Sent(contents(draft))).ok();
    }

    /// The workspace's, oldest first.
    pub fn history(&self) -> Result<Vec<Draft>> {
        let sent = self.shelf.runtime.store.read(|db| drafts::sent(db, self.shelf.workspace))?;
        Ok(sent.iter().filter_map(|draft| serde_json::from_str(draft).ok()).collect())
    }

    pub async fn flush(&self) {
        let (signal, written) = oneshot::channel();
        self.writes.send(Write::Flush(signal)).ok();
        written.await.ok();
    }
}

fn contents(draft: impl Serialize + Send + 'static) -> Contents {
    Box::new(move || serde_json::to_value(&draft))
}

async fn write_all(shelf: Arc<Shelf>, mut waiting: mpsc::UnboundedReceiver<Write>) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, usize::MAX).await > 0 {
        let (shelf, batch) = (shelf.clone(), std::mem::take(&mut batch));
        // If the store cannot be written, sending the prompt fails too, and says why.
        tokio::task::spawn_blocking(move || shelf.write(&batch)).await.ok();
    }
}

impl Shelf {
    fn write(&self, batch: &[Write]) -> Result<()> {
        let Self { runtime: Runtime { config, store, .. }, workspace, session } = self;
        let stored = |contents: &Contents| {
            let mut value = contents()?;
            config.secrets.redact_json(&mut value);
            anyhow::Ok(value.to_string())
        };
        for (index, write) in batch.iter().enumerate() {
            let is_outdated =
                |kind| batch[index + 1..].iter().any(|later| matches!(later, Write::Keep(other, _) if other == kind));
            match write {
                Write::Keep(kind, _) if is_outdated(kind) => {}
                Write::Keep(kind, None) => store.write(|db| drafts::discard(db, session, kind))?,
                Write::Keep(kind, Some(draft)) => {
                    let draft = stored(draft)?;
                    store.write(|db| drafts::keep(db, *workspace, session, kind, &draft))?;
                }
                Write::Sent(draft) => {
                    let draft = stored(draft)?;
                    store.write(|db| drafts::add_sent(db, *workspace, session, &draft))?;
                }
                Write::Flush(_) => {}
            }
        }
        Ok(())
    }
}

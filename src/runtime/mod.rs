//! Hosting: opens sessions, starts and supervises their agents, and answers questions about stored ones.
//!
//! This is all that front ends see. They send [`Command`]s to a [`Session`] and read [`Event`]s from its
//! [`Subscription`].

mod archive;
mod board;
mod choices;
pub mod crash;
mod drafts;
pub mod exec;
mod history;
mod signals;
mod subscription;
mod workspace;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use archive::{Found, Listing};
pub use board::{Bench, Sight};
pub use drafts::Drafts;
pub use history::{History, Prompt};
pub use signals::StopSignals;
pub use subscription::Subscription;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinHandle;

use crate::agent::{Agent, Journal, size};
use crate::board::Board;
use crate::config::{Config, Flags, Key, Paths};
use crate::protocol::{Activity, Command, Event, Mode, Record, Seq, SessionId, Shares, Status, ToolSpec};
use crate::provider::Endpoint;
use crate::step::{Gate, Protector, Scope, Shell, Steps};
use crate::store::lock::SessionLock;
pub use crate::store::sessions::Session as Stored;
use crate::store::{Store, entries, sessions};
use crate::tools;

/// How long the sandbox waits for a first request to go out, before it is set up for the status line's sake.
const SANDBOX_DELAY: Duration = Duration::from_millis(20);

const USUAL_CHECK_TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// How many entries are read at a time for a front end that looks back.
const PAGE: usize = 200;

/// Whether a person is there to answer questions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    Attended,
    Unattended,
}

#[derive(Clone)]
pub struct Runtime {
    pub config: Config,
    store: Store,
}

impl Runtime {
    pub fn open(config: Config) -> Result<Self> {
        Ok(Self { store: Store::open(&config.paths)?, config })
    }

    pub fn start(&self, attendance: Attendance) -> Result<Session> {
        let paths = &self.config.paths;
        // Checked first, so that a kitty with no provider stores nothing.
        Endpoint::resolve(&self.config)?;
        let id = sessions::new_id();
        let lock = SessionLock::take(paths, &id)?;
        let folder = paths.folder.strip_prefix(&paths.workspace).unwrap_or(Path::new(""));
        self.store.write(|db| sessions::create(db, &id, workspace::register(db, &paths.workspace)?, folder))?;
        self.host(self.config.clone(), lock, None, attendance)
    }

    /// The session goes on in its own folder, with that project's settings, wherever kitty was launched.
    pub fn resume(&self, stored: &Stored, flags: &Flags, attendance: Attendance) -> Result<Session> {
        let here = &self.config.paths;
        let lock = SessionLock::take(here, &stored.id)?;
        let own = [stored.workspace.join(&stored.folder), stored.workspace.clone()];
        let folder = own.iter().find_map(|folder| folder.canonicalize().ok()).with_context(|| {
            format!("{} is gone. If it has moved, resume the session from its new place", stored.workspace.display())
        })?;
        let config = match folder == here.folder {
            true => self.config.clone(),
            false => Config::load(Paths::new(here.home.clone(), folder), flags)?,
        };
        self.host(choices::reapply(config, &stored.choices)?, lock, Some(stored), attendance)
    }

    fn host(
        &self,
        config: Config,
        lock: SessionLock,
        stored: Option<&Stored>,
        attendance: Attendance,
    ) -> Result<Session> {
        let (id, usage) = (lock.session.clone(), stored.map(|stored| stored.usage).unwrap_or_default());
        let is_planning = stored.is_some_and(|stored| stored.choices.is_planning) && config.mode() == Mode::ReadOnly;
        let (commands, mailbox) = mpsc::channel(64);
        let (person, asks) = mpsc::channel(16);
        let runtime = Self { config: config.clone(), store: self.store.clone() };
        let scope = runtime.scope(&id, Some(&id))?;
        scope.status.send_modify(|status| status.usage = usage);
        let (secrets, events, status) = (config.secrets.clone(), scope.events.clone(), scope.status.clone());
        let journal = Journal { store: self.store.clone(), session: id, secrets, events, status };
        let person = (attendance == Attendance::Attended).then_some(person);

        let opened_at = self.store.read(|db| entries::last_seq(db, &journal.session))?;
        let agent = Agent::new(
            config,
            journal.clone(),
            Steps { scope: scope.clone(), tools: tools::built_in()?, person },
            mailbox,
            asks,
            is_planning,
        )?;
        let board = scope.board.clone();
        let supervisor = tokio::spawn(supervise(agent, journal.clone(), scope, lock));
        Ok(Session { runtime, journal, commands, supervisor, opened_at, board })
    }

    /// Where calls take place, in the folder of `id`. It has the grants and the plan of `session`.
    fn scope(&self, id: &SessionId, session: Option<&SessionId>) -> Result<Arc<Scope>> {
        let (config, (events, _)) = (&self.config, broadcast::channel(1024));
        let board = self.board(session)?;
        let gate = Gate::new(config, self.store.clone(), session.cloned(), &config.paths.session(id))?;
        Ok(Arc::new(Scope {
            protector: Protector::new(self.checkpoints(board.workspace, &gate.policy.places), events.clone()),
            session: id.clone(),
            paths: config.paths.clone(),
            secrets: config.secrets.clone(),
            gate,
            shell: Shell::new(config),
            board,
            check_timeout: config.value(Key::CheckTimeout).map_or(USUAL_CHECK_TIMEOUT, Duration::from_secs),
            hooks: config.hooks.clone(),
            events,
            status: watch::Sender::new(Status { session: id.clone(), mode: config.mode(), ..Status::default() }),
        }))
    }
}

/// A panic ends the agent alone. Its commands are stopped and its session is released either way.
async fn supervise(agent: Agent, journal: Journal, scope: Arc<Scope>, lock: SessionLock) {
    let set_up_sandbox = async {
        // While the model thinks, so that neither the first request nor the first command waits for it.
        let mut status = journal.status.subscribe();
        tokio::time::timeout(
            SANDBOX_DELAY,
            status.wait_for(|status| status.activity != Activity::Idle && status.context_window > 0),
        )
        .await
        .ok();
        tokio::time::sleep(Duration::from_millis(1)).await;
        if scope.mode() != Mode::ReadOnly {
            // Not awaited, so that a session that ends first need not wait for a large picture.
            let scope = scope.clone();
            tokio::spawn(async move { scope.protector.catch_up().await });
        }
        scope.protection().await.ok();
    };
    if tokio::join!(tokio::spawn(agent.run()), set_up_sandbox).0.is_err() {
        let message = format!("{} The session is saved: `kitty resume {}`", crash::last_report(), journal.session);
        journal.publish(Event::Fault { message });
        journal.update(|status| status.activity = Activity::Idle);
    }
    scope.shell.close(&scope.gate.policy.places).await;
    scope.protector.record_company().await.ok();
    if journal.store.write(|db| sessions::delete_if_unused(db, &journal.session)).unwrap_or_default() {
        lock.remove_files().ok();
    }
}

/// A live session that this process owns.
pub struct Session {
    /// With the settings of the session's own project.
    pub runtime: Runtime,
    /// The last entry from before this process opened it.
    pub opened_at: Seq,
    pub board: Board,
    journal: Journal,
    commands: mpsc::Sender<Command>,
    supervisor: JoinHandle<()>,
}

impl Session {
    pub fn id(&self) -> &SessionId {
        &self.journal.session
    }

    pub async fn send(&self, command: Command) -> Result<()> {
        self.handle().send(command).await
    }

    pub fn handle(&self) -> Handle {
        Handle { id: self.id().clone(), commands: self.commands.downgrade(), journal: self.journal.clone() }
    }

    /// Every entry after `after`, stored or yet to come, and the live events from now on.
    pub fn subscribe(&self, after: Seq) -> Subscription {
        Subscription::new(&self.journal, after)
    }

    /// What the model is offered.
    pub fn tools(&self) -> Result<Vec<ToolSpec>> {
        let (all, status) = (tools::built_in()?, self.journal.status.borrow());
        Ok(all.iter().filter(|tool| tool.is_offered(&status)).map(|tool| tool.spec().clone()).collect())
    }

    /// Interrupts any turn, and returns once that is recorded and no command is left running.
    pub async fn close(self) {
        drop(self.commands);
        self.supervisor.await.ok();
    }
}

/// A way to reach a live session that does not keep it open.
#[derive(Clone)]
pub struct Handle {
    pub id: SessionId,
    commands: mpsc::WeakSender<Command>,
    journal: Journal,
}

impl Handle {
    pub async fn send(&self, command: Command) -> Result<()> {
        self.commands.upgrade().ok_or_else(|| self.stopped())?.send(command).await.map_err(|_| self.stopped())
    }

    /// For a thread of its own. It waits only if the agent is far behind with its commands.
    pub fn blocking_send(&self, command: Command) -> Result<()> {
        self.commands.upgrade().ok_or_else(|| self.stopped())?.blocking_send(command).map_err(|_| self.stopped())
    }

    fn stopped(&self) -> anyhow::Error {
        anyhow!("the agent has stopped; quit, then run `kitty resume {}`", self.id)
    }

    /// A page of the log that ends just before `before`, oldest first. It is empty at the log's start.
    pub fn earlier(&self, before: Seq) -> Result<Vec<Record>> {
        self.journal.store.read(|db| entries::page_before(db, &self.id, before, PAGE))
    }

    pub fn shares(&self) -> Result<Shares> {
        size::shares(&self.journal)
    }

    pub fn has_board(&self) -> bool {
        self.journal.status.borrow().has_board
    }

    pub fn is_idle(&self) -> bool {
        self.journal.status.borrow().activity == Activity::Idle
    }
}

//! Hosting: opens sessions, starts and supervises their agents, and answers questions about stored ones.
//!
//! This is all that front ends see. They send commands to a [`Session`] and read events from its [`Subscription`].

mod archive;
mod attach;
mod board;
mod choices;
mod crew;
mod cron;
mod daemon;
mod drafts;
pub mod exec;
pub mod flows;
mod history;
mod knowledge;
mod mirror;
mod session;
mod signals;
mod subscription;
mod teams;
pub mod transcript;
mod workspace;
mod worktrees;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use archive::{Found, Listing};
pub use board::{Bench, Sight};
pub use drafts::Drafts;
pub use history::{History, Prompt};
pub use mirror::Mirror;
pub use session::{Handle, Session};
pub use signals::{Stop, StopSignals};
pub use subscription::Subscription;
use tokio::sync::{broadcast, mpsc, watch};

use crate::agent::{Agent, Journal};
use crate::config::{Config, Flags, Paths};
use crate::crew::Crew;
use crate::mcp::Hub;
use crate::messaging::Postbox;
use crate::net::Web;
use crate::protocol::{Activity, Event, Mode, SessionId, Status};
use crate::provider::Endpoint;
use crate::step::{Gate, Protector, Scope, Shell, Steps};
pub use crate::store::crash;
pub use crate::store::ledger::Total;
use crate::store::lock::SessionLock;
pub use crate::store::sessions::Session as Stored;
use crate::store::{Store, entries, inbox, sessions};
use crate::tools;
use crate::util::socket::Door;

/// How long the sandbox waits for a first request to go out, before it is set up for the status line's sake.
const SANDBOX_DELAY: Duration = Duration::from_millis(20);
const EVENTS_KEPT: usize = 1024;

/// Whether a person is there to answer questions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    Attended,
    Unattended,
}

#[derive(Clone)]
pub struct Runtime {
    pub config: Config,
    pub(crate) store: Store,
}

impl Runtime {
    pub fn open(config: Config) -> Result<Self> {
        Ok(Self { store: Store::open(&config.paths)?, config })
    }

    pub fn start(&self, attendance: Attendance) -> Result<Session> {
        // Checked first, so that a kitty with no provider stores nothing.
        Endpoint::resolve(&self.config)?;
        self.host(self.create_session()?, None, attendance)
    }

    /// The session goes on in its own folder, with that project's settings, wherever kitty was launched.
    pub fn resume(&self, stored: &Stored, flags: &Flags, attendance: Attendance) -> Result<Session> {
        let lead = stored.lead.as_ref().unwrap_or(&stored.id);
        ensure!(*lead == stored.id, "that is a child agent's session; `kitty resume {lead}` opens its lead's");
        let (lock, own) = (SessionLock::take(&self.config.paths, &stored.id)?, self.where_it_began(stored, flags)?);
        Self { config: choices::reapply(own.config, &stored.choices)?, ..own }.host(lock, Some(stored), attendance)
    }

    /// Joins it if another process has it open, and otherwise resumes it.
    pub fn attach(&self, stored: &Stored, flags: &Flags) -> Result<Session> {
        match self.where_it_began(stored, flags)?.join(&stored.id)? {
            Some(session) => {
                session
                    .journal
                    .update(|status| status.usage = if status.model.is_empty() { stored.usage } else { status.usage });
                Ok(session)
            }
            None => self.resume(stored, flags, Attendance::Attended),
        }
    }

    pub fn is_live(&self, id: &SessionId) -> bool {
        SessionLock::is_held(&self.config.paths, id)
    }

    pub fn postbox(&self) -> Postbox {
        Postbox::new(&self.store, &self.config)
    }

    fn create_session(&self) -> Result<SessionLock> {
        let (paths, id) = (&self.config.paths, sessions::new_id());
        let (lock, folder) =
            (SessionLock::take(paths, &id)?, paths.folder.strip_prefix(&paths.workspace).unwrap_or(Path::new("")));
        self.store
            .write(|db| sessions::create(db, &id, workspace::register(db, &paths.workspace)?, folder))
            .map(|()| lock)
    }

    fn where_it_began(&self, stored: &Stored, flags: &Flags) -> Result<Self> {
        let (here, own) = (&self.config.paths, [stored.workspace.join(&stored.folder), stored.workspace.clone()]);
        let folder = own.iter().find_map(|folder| folder.canonicalize().ok()).with_context(|| {
            format!("{} is gone. If it has moved, resume the session from its new place", stored.workspace.display())
        })?;
        let config = if folder == here.folder {
            self.config.clone()
        } else {
            Config::load(Paths::new(here.home.clone(), folder), flags)?
        };
        Ok(Self { config, ..self.clone() })
    }

    fn host(&self, lock: SessionLock, stored: Option<&Stored>, attendance: Attendance) -> Result<Session> {
        let (config, id) = (&self.config, &lock.session);
        let is_planning = stored.is_some_and(|stored| stored.choices.is_planning) && config.mode() == Mode::ReadOnly;
        let ((commands, mailbox), (person, asks), (count, clients)) =
            (mpsc::channel(64), mpsc::channel(64), watch::channel(0));
        let scope = self.scope(id, Some(id), stored.is_some())?;
        let steps = Steps {
            scope: scope.clone(),
            tools: tools::built_in()?.into(),
            person: (attendance == Attendance::Attended).then_some(person),
        };
        let (journal, opened_at) = (Journal::of(&scope), self.store.read(|db| entries::last_seq(db, id))?);
        let agent = Agent::of_lead(config.clone(), journal.clone(), steps.clone(), (mailbox, asks), is_planning)?;
        let mut carried_on = None;
        if let Some(stored) = stored {
            let roster = scope.crew.take_up()?;
            carried_on = scope.crew.run()?.map(|run| run.plan);
            journal.update(|status| (status.usage, status.roster) = (stored.usage, roster.clone().into()));
            roster.jobs.iter().filter(|job| job.state.is_live()).for_each(|job| scope.follow_job(job.id, None));
            scope.crew.begin_request();
        }
        // Without it the session works all the same, and only cannot be attached to.
        let door = Door::open(&config.paths.socket(id, attach::SOCKET)).ok();
        let server = door.map(|door| tokio::spawn(attach::serve(door, Handle::new(&commands, &journal), count)));
        let supervisor = tokio::spawn(supervise(agent, steps, server, lock));
        Ok(Session {
            runtime: self.clone(),
            board: scope.board.clone(),
            is_attached: false,
            carried_on,
            journal,
            commands,
            clients,
            supervisor,
            opened_at,
        })
    }

    /// Where calls take place, in the folder of `id`. It has the grants and the plan of `session`.
    fn scope(&self, id: &SessionId, session: Option<&SessionId>, is_resumed: bool) -> Result<Arc<Scope>> {
        let (config, events) = (&self.config, broadcast::Sender::new(EVENTS_KEPT));
        let (board, gate) =
            (self.board(session)?, Gate::new(config, self.store.clone(), session.cloned(), &config.paths.session(id))?);
        let status = watch::Sender::new(Status { session: id.clone(), mode: config.mode(), ..Status::default() });
        Ok(Arc::new(Scope {
            protector: Protector::new(self.checkpoints(board.workspace, &gate.policy.places), events.clone()),
            session: id.clone(),
            member: None,
            config: config.clone().into(),
            store: self.store.clone(),
            paths: config.paths.clone(),
            secrets: config.secrets.clone(),
            gate: gate.into(),
            shell: Shell::new(config, id, is_resumed).into(),
            crew: Crew::new(config, self.store.clone(), status.clone()),
            hub: Hub::new(config).into(),
            web: Web::new(config).into(),
            hooks: config.hooks.clone(),
            board,
            events,
            status,
        }))
    }
}

/// Runs the lead and its crew, then releases the session: with everything stopped, or set down for the daemon.
async fn supervise(
    agent: Agent,
    steps: Steps,
    server: Option<tokio::task::JoinHandle<std::io::Result<()>>>,
    lock: SessionLock,
) {
    let (scope, journal) = (steps.scope.clone(), Journal::of(&steps.scope));
    let closing = scope.crew.leaving.child_token();
    let crew = tokio::spawn(crew::Host::new(steps, journal.clone()).supervise(closing.clone()));
    if tokio::join!(tokio::spawn(agent.run()), set_up_sandbox(&scope)).0.is_err() {
        let message = format!("{} The session is saved: `kitty resume {}`", crash::last_report(), journal.session);
        journal.publish(Event::Fault { message });
        journal.update(|status| status.activity = Activity::Idle);
    }
    let is_leaving = scope.crew.leaving.is_cancelled();
    if !is_leaving && scope.crew.is_at_work().unwrap_or(true) {
        scope.crew.stop_all().ok();
    }
    if is_leaving && scope.shell.has_strays() {
        let news = "This session has moved to another process. Jobs go on, but whatever was left running with & has been stopped.";
        journal.store.write(|db| inbox::tell(db, &journal.session, news)).ok();
    }
    closing.cancel();
    crew.await.ok();
    tokio::join!(scope.shell.close(&scope.gate.policy.places, is_leaving), scope.hub.close());
    for job in scope.crew.jobs().unwrap_or_default().iter().filter(|job| job.end.is_none() && !is_leaving) {
        scope.end_job(job.number, None).ok();
    }
    scope.protector.record_company().await.ok();
    if let Some(server) = server {
        // Its socket must be gone before the next owner opens one.
        server.abort();
        server.await.ok();
    }
    if journal.store.write(|db| sessions::delete_if_unused(db, &journal.session)).unwrap_or_default() {
        lock.remove_files().ok();
    } else {
        knowledge::leave_account(&scope, &journal).ok();
    }
}

/// While the model thinks, so that neither the first request nor the first command waits for it.
async fn set_up_sandbox(scope: &Arc<Scope>) {
    let mut status = scope.status.subscribe();
    let has_asked = status.wait_for(|status| status.activity != Activity::Idle && status.context_window > 0);
    tokio::time::timeout(SANDBOX_DELAY, has_asked).await.ok();
    tokio::time::sleep(Duration::from_millis(1)).await;
    if scope.mode() != Mode::ReadOnly {
        // Not awaited, so that a session that ends first need not wait for a large picture.
        let scope = scope.clone();
        tokio::spawn(async move { scope.protector.catch_up().await });
    }
    scope.protection().await.ok();
}

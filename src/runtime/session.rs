//! A live session, as a front end holds it.

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::{Runtime, Subscription, daemon};
use crate::agent::{Journal, size};
use crate::board::Board;
use crate::protocol::{Activity, Command, PlanId, Seq, SessionId, Shares, Status, ToolSpec};
use crate::store::sessions;
use crate::tools;
use crate::util::{fs, text};

pub struct Session {
    /// With the settings of the session's own project.
    pub runtime: Runtime,
    /// The last entry from before this process opened it.
    pub opened_at: Seq,
    pub board: Board,
    /// Another process runs it, and goes on doing so when this one leaves.
    pub is_attached: bool,
    /// The plan whose run had been cut short, and went on when this was opened.
    pub(super) carried_on: Option<PlanId>,
    pub(super) journal: Journal,
    pub(super) commands: mpsc::Sender<Command>,
    /// How many other processes are attached to this one.
    pub(super) clients: watch::Receiver<usize>,
    pub(super) supervisor: JoinHandle<()>,
}

impl Session {
    pub fn id(&self) -> &SessionId {
        &self.journal.session
    }

    pub async fn send(&self, command: Command) -> Result<()> {
        self.handle().send(command).await
    }

    /// Sends what it was opened for. A run that goes on by itself may have ended already, and must not start anew.
    pub async fn begin(&self, command: Command) -> Result<()> {
        match command {
            Command::RunPlan { plan: Some(plan), workers: None } if self.carried_on == Some(plan) => Ok(()),
            command => self.send(command).await,
        }
    }

    pub fn handle(&self) -> Handle {
        Handle::new(&self.commands, &self.journal)
    }

    /// Every entry after `after`, stored or yet to come, and the live events from now on.
    pub fn subscribe(&self, after: Seq) -> Subscription {
        Subscription::new(&self.journal, after)
    }

    pub fn status(&self) -> Status {
        self.journal.status.borrow().clone()
    }

    /// What the model is offered.
    pub fn tools(&self) -> Result<Vec<ToolSpec>> {
        let (all, has_board) = (tools::built_in()?, self.status().has_board);
        Ok(all
            .iter()
            .map(|tool| tool.spec_in(&self.runtime.config))
            .filter(|tool| tool.name != crate::step::DELEGATE && (has_board || tool.name != "task"))
            .collect())
    }

    /// Empty until it has been used.
    pub fn title(&self) -> String {
        self.journal.store.read(|db| sessions::find(db, &self.id().0)).map(|stored| stored.title).unwrap_or_default()
    }

    /// Whether it would go on elsewhere if this process left: where it is now, or in the daemon for those attached.
    pub fn has_other_host(&self) -> bool {
        self.is_attached || *self.clients.borrow() > 0
    }

    /// Nothing is going on in it, and nothing is about to. Each of these leads to the next, so their order matters.
    pub fn is_at_rest(&self) -> Result<bool> {
        let crew = &self.journal.crew;
        Ok(!crew.is_at_work()? && !crew.has_waking_letters(self.id())? && {
            let status = self.journal.status.borrow();
            status.queue.is_empty() && status.activity == Activity::Idle
        })
    }

    /// It has a turn, an agent or a job going, or is about to.
    pub fn is_at_work(&self) -> bool {
        !self.is_at_rest().unwrap_or_default() || self.status().roster.live_jobs() > 0
    }

    /// Its agent has stopped, or the process that ran it has gone.
    pub fn has_ended(&self) -> bool {
        self.commands.is_closed()
    }

    /// One that runs elsewhere has no status until that has sent one.
    pub async fn until_known(&self) {
        let mut status = self.journal.status.subscribe();
        tokio::time::timeout(std::time::Duration::from_secs(2), status.wait_for(|status| !status.model.is_empty()))
            .await
            .ok();
    }

    /// Saves a file where its agent can read it, and returns the path.
    pub fn keep_attachment(&self, name: &str, contents: &[u8]) -> Result<String> {
        let plain = name.replace(|c: char| !c.is_alphanumeric() && !".-_".contains(c), "_");
        let path = self.runtime.config.paths.session(self.id()).join(format!(
            "{:08x}-{}",
            fastrand::u32(..),
            text::tail(&plain, 100)
        ));
        fs::replace(&path, contents, fs::PRIVATE)?;
        Ok(path.to_string_lossy().into())
    }

    /// Closes it, unless it is at work: that goes on in the daemon.
    pub async fn leave(self) -> Result<()> {
        if self.is_at_work() { self.detach().await } else { self.close().await }
    }

    /// Whether it is at work that is meant to outlast its terminal.
    pub fn is_on_long_work(&self) -> bool {
        self.status().has_goal || self.journal.crew.run().is_ok_and(|run| run.is_some())
    }

    /// Stops its work, unless someone else is attached: the daemon then takes it over for them.
    pub async fn close(self) -> Result<()> {
        if self.has_other_host() {
            return self.detach().await;
        }
        self.stop().await;
        Ok(())
    }

    /// Interrupts any turn, and returns once that is recorded and no agent, command or job is left running.
    pub async fn stop(self) {
        drop(self.commands);
        self.supervisor.await.ok();
    }

    /// Leaves its work running in the daemon.
    pub async fn detach(self) -> Result<()> {
        let (config, id, mode, is_attached) =
            (self.runtime.config.clone(), self.id().clone(), self.status().mode, self.is_attached);
        let runtime = self.runtime.clone();
        self.journal.crew.leaving.cancel();
        self.stop().await;
        // One that was never used has gone.
        if is_attached || runtime.session(Some(&id.0)).is_err() {
            return Ok(());
        }
        tokio::task::spawn_blocking(move || daemon::start(&config, &id, mode)).await?
    }
}

/// A way to reach a live session that does not keep it open.
#[derive(Clone)]
pub struct Handle {
    pub id: SessionId,
    commands: mpsc::WeakSender<Command>,
    pub(super) journal: Journal,
}

impl Handle {
    pub(super) fn new(commands: &mpsc::Sender<Command>, journal: &Journal) -> Self {
        Self { id: journal.session.clone(), commands: commands.downgrade(), journal: journal.clone() }
    }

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

    pub fn shares(&self) -> Result<Shares> {
        size::shares(&self.journal)
    }

    pub fn has_board(&self) -> bool {
        self.journal.status.borrow().has_board
    }

    /// Neither the lead nor any of its agents is at work.
    pub fn is_idle(&self) -> bool {
        let status = self.journal.status.borrow();
        status.activity == Activity::Idle && !status.roster.is_at_work()
    }

    /// The crew's rows have been changed by something other than its own agents.
    pub fn stir(&self) {
        self.journal.crew.stir();
    }
}

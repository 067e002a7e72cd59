//! The daemon: it polls, rings tickets' alarms, and hands out those that are in line.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::poll::Poller;
use super::queue::Queue;
use super::run::{self, Assignment, Lease, Office};
use super::{Docket, Station, Ticket};
use crate::job::daemon::Tenure;
use crate::runtime::{StopSignals, crash};

use crate::util::fs;

/// Nothing announces an alarm, or that a file has been saved.
const TICK: Duration = Duration::from_millis(500);
/// Before a poll that is wanted early, but failed the last time.
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(5);
/// Starts the holder of each run that the daemon does itself.
const OWN: &str = "daemon-";
const STATUS_FILE: &str = "status.json";
const MOST_PROBLEMS: usize = 20;

/// What the daemon says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    #[serde(rename = "running")]
    pub is_running: bool,
    pub pid: Option<i32>,
    pub started: Option<Timestamp>,
    pub workflow: PathBuf,
    pub tracker: String,
    pub queue: Option<String>,
    pub polled: Option<Timestamp>,
    pub problems: Vec<String>,
}

impl Health {
    pub fn of(docket: &Docket) -> Self {
        let Some(pid) = docket.post.holder() else { return Self::default() };
        let said = std::fs::read(docket.post.folder.join(STATUS_FILE))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self {
            is_running: true,
            pid: Some(pid),
            ..said.filter(|said: &Self| said.pid == Some(pid)).unwrap_or_default()
        }
    }
}

/// The parts that can each have something wrong.
#[derive(Clone, Copy)]
enum Part {
    Poll,
    Chores,
    Dispatch,
    Queue,
}

pub struct Daemon {
    station: Station,
    docket: Docket,
    poller: Poller,
    office: Office,
    queue: Option<Queue>,
    tenure: Tenure,
    health: RefCell<Health>,
    problems: RefCell<[Vec<String>; 4]>,
    /// Each wakes its loop.
    dispatching: Notify,
    polling: Notify,
    publishing: Notify,
}

impl Daemon {
    /// All that can be wrong with the set-up is found here. A tracker that is down is no such fault.
    pub async fn open(station: Station, docket: Docket) -> Result<Self> {
        let in_use =
            || format!("the orchestrator is running already, as process {}", docket.post.holder().unwrap_or_default());
        let tenure = docket.post.take()?.with_context(in_use)?;
        let (queue, poller) = (Queue::connect(&station, None).await?, Poller::new(&station, docket.clone()).await?);
        if queue.is_none() {
            station.ensure_fit_for_work().await?;
        }
        // Workers go on without the daemon, and the queue has the runs of any that do not.
        let is_workers =
            |ticket: &Ticket| queue.is_some() && !ticket.holder.as_ref().is_some_and(|holder| holder.starts_with(OWN));
        for ticket in docket.out()?.iter().filter(|ticket| !is_workers(ticket)) {
            docket.change(&ticket.issue.id, Ticket::release)?;
        }
        docket.set_workflow_file(&station.file)?;
        let health = Health {
            pid: Some(std::process::id() as i32),
            started: Some(Timestamp::now()),
            workflow: station.file.clone(),
            tracker: poller.tracker.name(),
            queue: queue.as_ref().map(Queue::describe),
            ..Health::default()
        };
        let daemon = Self {
            office: Office::in_store(docket.clone()),
            health: health.into(),
            problems: RefCell::default(),
            dispatching: Notify::new(),
            polling: Notify::new(),
            publishing: Notify::new(),
            station,
            docket,
            poller,
            queue,
            tenure,
        };
        daemon.save_health();
        Ok(daemon)
    }

    /// Returns after a signal, once its runs have been set down.
    pub async fn serve(&self, mut signals: StopSignals) {
        let stop = CancellationToken::new();
        let beside = async {
            tokio::select! {
                _ = signals.next() => {}
                _ = Box::pin(self.keep_polling()) => {}
                _ = Box::pin(self.keep_queue()) => {}
            }
            stop.cancel();
        };
        tokio::join!(Box::pin(self.keep_dispatching(&stop)), beside);
    }

    async fn keep_dispatching(&self, stop: &CancellationToken) {
        let mut runs = FuturesUnordered::new();
        let run = async |(lease, job): (Lease, Assignment)| {
            Box::pin(run::run(&self.station, &self.office, &lease, job, stop)).await
        };
        while !stop.is_cancelled() {
            if self.station.reload() {
                self.save_health();
            }
            let mut begun = Vec::new();
            let outcome = self.ring_alarms().and_then(|()| self.hand_out(&mut begun));
            self.set_problems(Part::Dispatch, outcome.map(|()| Vec::new()));
            runs.extend(begun.into_iter().map(run));
            tokio::select! {
                Some(_) = runs.next() => self.polling.notify_one(),
                () = self.tenure.rung() => self.stir(),
                () = self.dispatching.notified() => {}
                () = tokio::time::sleep(TICK) => {}
                () = stop.cancelled() => {}
            }
        }
        while runs.next().await.is_some() {}
    }

    /// Something has changed tickets.
    fn stir(&self) {
        self.office.stirred.send_replace(());
        [&self.dispatching, &self.polling, &self.publishing].into_iter().for_each(Notify::notify_one);
    }

    fn ring_alarms(&self) -> Result<()> {
        let workflow = self.station.workflow();
        for ticket in self.docket.alarmed()? {
            let is_in_use = self.docket.is_in_use(&ticket);
            self.docket.change(&ticket.issue.id, |now| {
                if now.alarm() == ticket.alarm() { now.move_on(&workflow, is_in_use) } else { Ok(()) }
            })?;
            self.polling.notify_one();
        }
        Ok(())
    }

    /// Adds those that it is to run itself to `begun`.
    fn hand_out(&self, begun: &mut Vec<(Lease, Assignment)>) -> Result<()> {
        // Until the tracker has been asked, an issue may have been closed or blocked unseen.
        if self.health.borrow().polled.is_none() {
            return Ok(());
        }
        let room = self.station.workflow().agent.max_concurrent_agents.saturating_sub(self.docket.count_out()?);
        for next in self.docket.next_in_line(room)? {
            let (issue, holder) = (next.issue.id.clone(), format!("{OWN}{}", Lease::new_holder()));
            if self.queue.is_some() {
                self.docket
                    .change(&issue, |ticket| if ticket.turn() >= Some(0) { ticket.hand_out() } else { Ok(()) })?;
                self.publishing.notify_one();
            } else {
                let text = self.docket.text(&issue)?;
                let started = self.docket.change(&issue, |ticket| {
                    (ticket.turn() >= Some(0)).then(|| ticket.start(&holder).map(|()| ticket.clone())).transpose()
                })?;
                begun.extend(started.map(|ticket| {
                    (
                        Lease { issue, holder, workspace: ticket.workspace.clone(), worker: None },
                        Assignment::new(ticket, text),
                    )
                }));
            }
        }
        Ok(())
    }

    /// Polls and chores take turns, so that a poll never sees a label that a chore has since taken off.
    async fn keep_polling(&self) {
        let (mut last, mut files, mut has_failed, mut seen) = (None::<Instant>, None, false, None);
        loop {
            let (workflow, before) = (self.station.workflow(), self.docket.revision().ok());
            let stamp = workflow.is_local().then(|| fs::stamp(&workflow.issues_folder(&self.station.file)));
            // A local issue is out of others' way once its ticket is completed.
            let may_unblock = workflow.is_local() && before != seen;
            let is_due = last.map(|last| last.elapsed()).is_none_or(|since| {
                let least = if has_failed { PAUSE_AFTER_FAULT } else { TICK };
                since >= workflow.polling.interval_ms.time()
                    || since >= least && (may_unblock || self.is_poll_awaited())
            });
            let polls = std::mem::replace(&mut files, stamp) != files || is_due;
            if polls {
                let outcome = crash::caught(self.poller.poll(&workflow, &self.station.branch_prefix())).await.flatten();
                (last, has_failed, seen) = (Some(Instant::now()), !outcome.as_ref().is_ok_and(Vec::is_empty), before);
                if outcome.is_ok() {
                    self.health.borrow_mut().polled = Some(Timestamp::now());
                }
                self.set_problems(Part::Poll, outcome);
                self.save_health();
                self.dispatching.notify_one();
            }
            if polls || self.problems.borrow()[Part::Chores as usize].is_empty() {
                self.set_problems(Part::Chores, crash::caught(self.poller.do_chores(&self.station)).await.flatten());
                self.dispatching.notify_one();
            }
            if polls && self.docket.revision().ok() != before {
                self.office.stirred.send_replace(());
                self.publishing.notify_one();
            }
            tokio::time::timeout(TICK.min(workflow.polling.interval_ms.time()), self.polling.notified()).await.ok();
        }
    }

    /// Something is not handed out until the tracker has been asked.
    fn is_poll_awaited(&self) -> bool {
        self.health.borrow().polled.is_none() || self.docket.has_unread().unwrap_or_default()
    }

    async fn keep_queue(&self) {
        let Some(queue) = &self.queue else { return std::future::pending().await };
        let publish = async {
            loop {
                self.set_problems(Part::Queue, queue.publish(&self.docket).await.map(|()| Vec::new()));
                tokio::time::timeout(self.station.workflow().queue.ack_wait_ms.time(), self.publishing.notified())
                    .await
                    .ok();
            }
        };
        let on_ending = || [&self.dispatching, &self.polling].into_iter().for_each(Notify::notify_one);
        tokio::join!(publish, queue.answer_workers(&self.station, &self.docket, on_ending));
    }

    fn set_problems(&self, part: Part, outcome: Result<Vec<String>>) {
        let found = outcome.unwrap_or_else(|error| vec![format!("{error:#}")]);
        if std::mem::replace(&mut self.problems.borrow_mut()[part as usize], found.clone()) != found {
            self.save_health();
        }
    }

    /// With a full disk the work fails too, and says so on its tickets.
    fn save_health(&self) {
        let all = self.station.problems().into_iter().chain(self.problems.borrow().concat());
        let problems =
            all.take(MOST_PROBLEMS).map(|problem| self.docket.secrets.redact(&problem).into_owned()).collect();
        let said = serde_json::to_vec(&Health { problems, ..self.health.borrow().clone() }).unwrap_or_default();
        fs::replace(&self.docket.post.folder.join(STATUS_FILE), &said, fs::PRIVATE).ok();
    }
}

//! A run's only way to its ticket: in the store for the daemon's own runs, and over NATS for a worker's.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::forge::IssueId;
use crate::orchestrator::queue::{Call, Queue};
use crate::orchestrator::ticket::{News, Report, State, Ticket};
use crate::orchestrator::workflow::Workflow;
use crate::orchestrator::{Docket, Station};

const BETWEEN_TRIES: Duration = Duration::from_millis(500);
/// A stirring that is sent over the network can be lost.
const BETWEEN_CALLS: Duration = Duration::from_secs(2);

pub struct Office {
    way: Way,
    /// Someone has changed a ticket.
    pub stirred: watch::Sender<()>,
}

enum Way {
    Store(Docket),
    Queue(Box<Queue>),
}

/// What entitles a run to speak for its ticket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub issue: IssueId,
    pub holder: String,
    pub workspace: String,
    pub worker: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub ticket: Ticket,
    /// The issue's own words.
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Orders {
    GoOn(Vec<News>),
    Stop,
}

impl Assignment {
    pub fn new(mut ticket: Ticket, text: String) -> Self {
        // A run has no use for these, and they can be long.
        (ticket.seen, ticket.feedback, ticket.chores) = Default::default();
        Self { ticket, text }
    }
}

impl Lease {
    pub fn new_holder() -> String {
        format!("{:016x}", fastrand::u64(..))
    }
}

impl Office {
    pub fn in_store(docket: Docket) -> Self {
        Self { way: Way::Store(docket), stirred: watch::Sender::new(()) }
    }

    pub fn over(queue: Queue) -> Self {
        Self { way: Way::Queue(queue.into()), stirred: watch::Sender::new(()) }
    }

    /// It tries until it is heard, or until `patience` is cancelled.
    pub(super) async fn report(
        &self,
        station: &Station,
        lease: &Lease,
        report: Report,
        patience: &CancellationToken,
    ) -> Orders {
        loop {
            let heard = match &self.way {
                Way::Store(docket) => docket.hear(&station.workflow(), lease, report.clone()),
                Way::Queue(queue) => queue.call(&Call::Report(lease.clone(), report.clone())).await,
            };
            if let Ok(orders) = heard {
                return orders;
            } else if patience.run_until_cancelled(tokio::time::sleep(BETWEEN_TRIES)).await.is_none() {
                return Orders::Stop;
            }
        }
    }

    pub(super) fn stirrings(&self) -> watch::Receiver<()> {
        self.stirred.subscribe()
    }

    pub(super) async fn until_stirred(&self, stirrings: &mut watch::Receiver<()>) {
        tokio::time::timeout(BETWEEN_CALLS, stirrings.changed()).await.ok();
    }
}

impl Docket {
    /// Only the ticket's present holder is heard, or told to go on.
    pub fn hear(&self, workflow: &Workflow, lease: &Lease, report: Report) -> Result<Orders> {
        let is_holder = |ticket: &Ticket| ticket.holder.as_ref() == Some(&lease.holder);
        let orders = |ticket: &Ticket| match is_holder(ticket) && ticket.state() == State::Running {
            true => Orders::GoOn(ticket.news.clone()),
            false => Orders::Stop,
        };
        if matches!(report, Report::Alive) {
            return Ok(self.find(&lease.issue)?.as_ref().map_or(Orders::Stop, orders));
        }
        self.change(&lease.issue, |ticket| {
            if is_holder(ticket) {
                ticket.hear(report, &lease.workspace, workflow)?;
            }
            Ok(orders(ticket))
        })
    }
}

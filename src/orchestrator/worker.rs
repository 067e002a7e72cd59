//! `kitty worker`: takes runs from the work queue. Commands, hooks and tokens come from its own workflow, and never from the queue.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::{AckKind, Message};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::Station;
use super::queue::{Call, Offer, Queue};
use super::run::{self, Assignment, Lease, Office};
use crate::forge::Api;
use crate::runtime::StopSignals;

/// For how long one request for work stands. One that a dead worker left can swallow a run until it is redelivered.
const PULL: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

struct Worker<'a> {
    station: &'a Station,
    queue: Queue,
    office: Office,
    name: String,
    /// The offers that it is at work on.
    taken: RefCell<HashSet<Vec<u8>>>,
    stop: CancellationToken,
    tell: &'a dyn Fn(&str),
}

/// Returns after a signal, once its runs have been handed back.
pub async fn serve(station: &Station, address: Option<&str>, slots: Option<usize>, tell: &dyn Fn(&str)) -> Result<()> {
    let queue = Queue::connect(station, address)
        .await?
        .context("there is no work queue; give --nats URL, or set queue.nats_url in the workflow")?;
    station.ensure_fit_for_work().await?;
    if let Some(place) = &station.place {
        Api::new(&station.runtime.config, place.clone()).await?.ensure_token_is_known().await?;
    }
    let (mut signals, mut stirrings) = (StopSignals::listen()?, queue.stirrings().await?);
    let name = format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
    let slots = slots.unwrap_or(station.workflow().agent.max_concurrent_agents);
    queue.consumer().await?;
    tell(&format!("{name} takes up to {slots} at once from {}.", queue.describe()));
    let worker = Worker {
        station,
        office: Office::over(queue.clone()),
        queue,
        name,
        taken: RefCell::default(),
        stop: CancellationToken::new(),
        tell,
    };
    let listen = async {
        loop {
            tokio::select! {
                _ = signals.next() => break worker.stop.cancel(),
                Some(_) = stirrings.next() => worker.office.stirred.send_replace(()),
            }
        }
    };
    tokio::join!(listen, join_all((0..slots).map(|_| Box::pin(worker.fill_slot()))));
    Ok(())
}

impl Worker<'_> {
    async fn fill_slot(&self) {
        let mut consumer = None;
        while let Some(offered) = self.stop.run_until_cancelled(self.next_offer(&mut consumer)).await {
            match offered {
                Ok(Some(message)) => self.take(&message).await,
                Ok(None) => {}
                Err(_) => _ = self.stop.run_until_cancelled(tokio::time::sleep(BETWEEN_TRIES)).await,
            }
        }
    }

    async fn next_offer(
        &self,
        kept: &mut Option<async_nats::jetstream::consumer::PullConsumer>,
    ) -> Result<Option<Message>> {
        let consumer = if let Some(consumer) = kept.take() { consumer } else { self.queue.consumer().await? };
        let message = consumer.batch().max_messages(1).expires(PULL).messages().await?.next().await;
        let message = message.transpose().map_err(anyhow::Error::from_boxed)?;
        // A server that has lost its state says nothing, so after a silence the consumer is made again.
        *kept = message.is_some().then_some(consumer);
        Ok(message)
    }

    /// The message stays on the queue until the daemon has heard the end, and is redelivered if this worker falls silent.
    async fn take(&self, message: &Message) {
        // After an outage, the queue offers again what this worker has not let go of.
        if !self.taken.borrow_mut().insert(message.payload.to_vec()) {
            return;
        }
        let keep = async {
            loop {
                tokio::time::sleep(self.queue.ack_wait / 4).await;
                message.ack_with(AckKind::Progress).await.ok();
            }
        };
        tokio::select! {
            () = Box::pin(self.work(message)) => {}
            () = keep => {}
        }
        // If the daemon has not heard, another worker's claim will settle it.
        let verdict = if self.stop.is_cancelled() { AckKind::Nak(None) } else { AckKind::Ack };
        message.ack_with(verdict).await.ok();
        self.taken.borrow_mut().remove(&message.payload[..]);
    }

    async fn work(&self, message: &Message) {
        let Ok(offer) = serde_json::from_slice::<Offer>(&message.payload) else { return };
        let (issue, holder) = (offer.issue.clone(), Lease::new_holder());
        let claim = Call::Claim { offer, holder: holder.clone(), worker: self.name.clone() };
        let claimed = async {
            loop {
                match self.queue.call::<Option<Assignment>>(&claim).await {
                    Ok(job) => break job,
                    Err(_) => tokio::time::sleep(BETWEEN_TRIES).await,
                }
            }
        };
        let Some(job) = self.stop.run_until_cancelled(claimed).await.flatten() else { return };
        if self.station.reload() {
            self.station.problems().iter().for_each(|problem| (self.tell)(problem));
        }
        let ticket = job.ticket.clone();
        (self.tell)(&format!("Issue {issue}: {}", ticket.issue.title));
        let lease = Lease { issue, holder, workspace: ticket.workspace.clone(), worker: Some(self.name.clone()) };
        // Once its branch is pushed, any worker can go on from there.
        if run::run(self.station, &self.office, &lease, job, &self.stop).await && self.station.place.is_some() {
            run::remove_workspace(self.station, &ticket, &ticket.workspace).await.ok();
        }
    }
}

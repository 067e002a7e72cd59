//! Supervising a session's crew: whatever its rows say should be running is run, and nothing else is.

mod brief;
mod child;
mod dispatch;
mod merge;
mod step;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::agent::Journal;
use crate::protocol::{Event, SessionId};
use crate::step::Steps;

/// However many agents are at work, the roster is read no more often than this.
const ROSTER_INTERVAL: Duration = Duration::from_millis(150);

/// What a session's child agents and its dispatcher share.
pub struct Host {
    /// The lead's.
    steps: Steps,
    journal: Journal,
    places: Semaphore,
    /// Held from a merge until its checks have passed, so that nobody builds on work that may be taken back.
    merging: Mutex<()>,
}

/// Something that the rows call for.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Duty {
    Member(SessionId),
    Dispatch,
}

impl Host {
    pub fn new(steps: Steps, journal: Journal) -> Arc<Self> {
        let places = Semaphore::new(steps.scope.crew.most_live);
        Arc::new(Self { steps, journal, places, merging: Mutex::new(()) })
    }

    /// Returns once `closing` is cancelled and everything has stopped.
    pub async fn supervise(self: Arc<Self>, closing: CancellationToken) {
        let (mut stirrings, mut tasks) = (self.steps.scope.crew.stirrings(), JoinSet::new());
        let mut running: HashMap<Duty, CancellationToken> = HashMap::new();
        let roster = tokio::spawn(self.clone().show_roster());
        while !closing.is_cancelled() {
            let duties = self.duties().unwrap_or_else(|error| {
                self.fault(&error);
                running.keys().cloned().collect()
            });
            running.iter().filter(|(duty, _)| !duties.contains(duty)).for_each(|(_, stop)| stop.cancel());
            for duty in duties {
                running.entry(duty).or_insert_with_key(|duty| {
                    let stop = closing.child_token();
                    tasks.spawn(self.clone().perform(duty.clone(), stop.clone()));
                    stop
                });
            }
            tokio::select! {
                Some(Ok(duty)) = tasks.join_next() => drop(running.remove(&duty)),
                _ = stirrings.changed() => {}
                () = closing.cancelled() => {}
            }
        }
        while tasks.join_next().await.is_some() {}
        roster.abort();
    }

    fn duties(&self) -> Result<Vec<Duty>> {
        let crew = &self.steps.scope.crew;
        let members = crew.working()?.into_iter().map(|member| Duty::Member(member.id));
        Ok(members.chain(crew.run()?.map(|_| Duty::Dispatch)).collect())
    }

    async fn perform(self: Arc<Self>, duty: Duty, stop: CancellationToken) -> Duty {
        let outcome = match &duty {
            Duty::Member(id) => self.serve(id, &stop).await,
            Duty::Dispatch => self.dispatch(&stop).await,
        };
        if let Err(error) = outcome {
            // Its end could not be saved, so the rows still call for it. It must not start again at once.
            self.fault(&error);
            stop.cancelled().await;
        }
        duty
    }

    async fn show_roster(self: Arc<Self>) {
        let mut changes = self.steps.scope.crew.roster_changes();
        // A job that was taken up may have ended already.
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            if let Ok(roster) = self.steps.scope.crew.roster() {
                self.journal.update(|status| status.roster = roster.into());
            }
            tokio::time::sleep(ROSTER_INTERVAL).await;
        }
    }

    fn fault(&self, error: &anyhow::Error) {
        self.journal.publish(Event::Fault { message: self.journal.secrets.redact(&format!("{error:#}")).into_owned() });
    }
}

//! The checkpoints on either side of a step that can write.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::{Authorship, Checkpoints, Contents, OpenStep, Turn, path_of};
use crate::protocol::{ChangeId, Event, SessionId};
use crate::store::workspaces::WorkspaceId;

const TURN_CHECK: Duration = Duration::from_millis(10);
const SILENT_CHECKS: u64 = 50;
const GAPS_NAMED: usize = 5;

/// Checkpoints for use from an actor. The work is on another thread, since a step can change any number of files.
#[derive(Clone)]
pub struct Protector {
    checkpoints: Arc<Mutex<Checkpoints>>,
    events: broadcast::Sender<Event>,
}

impl Protector {
    pub fn new(checkpoints: Checkpoints, events: broadcast::Sender<Event>) -> Self {
        Self { checkpoints: Arc::new(Mutex::new(checkpoints.watched())), events }
    }

    /// For a worktree. Watching it pays only if there will be many steps.
    pub async fn beside(&self, root: PathBuf, workspace: WorkspaceId, is_watched: bool) -> Result<Self> {
        let other = self.with(move |checkpoints| Ok(checkpoints.beside(root, workspace))).await?;
        Ok(Self {
            checkpoints: Arc::new(Mutex::new(if is_watched { other.watched() } else { other })),
            events: self.events.clone(),
        })
    }

    /// Brings the picture up to date, unless someone else is at work here.
    pub async fn catch_up(&self) -> Result<()> {
        self.with(|checkpoints| checkpoints.try_turn()?.map_or(Ok(()), |turn| checkpoints.catch_up(&turn))).await
    }

    /// `None` if it was cancelled while it waited for its turn. Also returns a sentence on anything newly left out.
    pub async fn begin(
        &self,
        session: &SessionId,
        subject: &str,
        target: Option<&Path>,
        cancel: &CancellationToken,
    ) -> Result<Option<(OpenStep, Option<String>)>> {
        let (session, subject, target) = (session.clone(), subject.to_owned(), target.map(Path::to_owned));
        self.in_turn(cancel, move |checkpoints, turn| {
            let step = checkpoints.begin(turn, &session, subject.clone(), target.as_deref())?;
            Ok((step, describe_gaps(checkpoints.take_new_gaps()?)))
        })
        .await
    }

    /// `company` is the session, if it has left something running.
    pub async fn finish(
        &self,
        step: OpenStep,
        authorship: Authorship,
        company: Option<SessionId>,
    ) -> Result<Option<ChangeId>> {
        self.with(move |checkpoints| {
            company.into_iter().for_each(|session| checkpoints.expect_company(session));
            checkpoints.finish(step, authorship)
        })
        .await
    }

    pub async fn contents(&self) -> Result<Contents> {
        self.with(Checkpoints::contents).await
    }

    /// Records what anything left running has done since the last step.
    pub async fn record_company(&self) -> Result<()> {
        // If it is busy, that is with the first picture, so there has been no step.
        let expects_company = self.checkpoints.try_lock().is_ok_and(|checkpoints| checkpoints.expects_company());
        if expects_company { self.catch_up().await } else { Ok(()) }
    }

    /// Something that deleting these would lose for good.
    pub async fn lost_with(&self, patterns: Vec<PathBuf>, cancel: &CancellationToken) -> Result<Option<PathBuf>> {
        let lost = self.in_turn(cancel, move |checkpoints, turn| {
            checkpoints.catch_up(&turn)?;
            patterns.iter().find_map(|pattern| checkpoints.gap_lost_with(pattern).transpose()).transpose()
        });
        Ok(lost.await?.flatten().map(|name| path_of(&name).to_owned()))
    }

    /// `None` if it was cancelled while it waited.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        cancel: &CancellationToken,
        work: impl Fn(&mut Checkpoints, Turn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Option<T>> {
        let (mut checks, work) = (0, Arc::new(work));
        loop {
            checks += 1;
            if checks == SILENT_CHECKS {
                let reason = "Waiting for another agent to finish its step in this workspace.".into();
                self.events.send(Event::Waiting { reason }).ok();
            }
            let work = work.clone();
            let done = self
                .with(move |checkpoints| checkpoints.try_turn()?.map(|turn| work(checkpoints, turn)).transpose())
                .await?;
            if done.is_some() || cancel.run_until_cancelled(tokio::time::sleep(TURN_CHECK)).await.is_none() {
                return Ok(done);
            }
        }
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Checkpoints) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let checkpoints = self.checkpoints.clone();
        let done =
            tokio::task::spawn_blocking(move || work(&mut checkpoints.lock().unwrap_or_else(PoisonError::into_inner)));
        done.await.context("taking a checkpoint crashed")?
    }
}

fn describe_gaps(mut gaps: Vec<String>) -> Option<String> {
    let more = gaps.split_off(gaps.len().min(GAPS_NAMED));
    let more = if more.is_empty() {
        String::new()
    } else {
        format!(" and {} more (`kitty changes --unprotected`)", more.len())
    };
    (!gaps.is_empty()).then(|| format!("Undo does not cover what is ignored or too large: {}{more}.", gaps.join(", ")))
}

//! Accepting a member's work: merge it, prove its tasks on the merged files, and otherwise send it back.
//!
//! Each step can be done again after a crash. What has been merged is found from the changes, not remembered.

use anyhow::{Result, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::Host;
use super::child::Workplace;
use crate::agent::Journal;
use crate::board::Code;
use crate::check::Pass;
use crate::crew::Member;
use crate::protocol::{CallId, ChangeId};
use crate::step::{Limits, Steps};
use crate::util::text;
use crate::worktree::{Merge, Pair};

const OUTPUT_BYTES: usize = 12_000;
const MOST_NAMED: usize = 20;

pub struct Delivery<'a> {
    pub host: &'a Host,
    pub workplace: &'a Workplace,
    pub member: &'a Member,
    pub cancel: &'a CancellationToken,
}

pub enum Verdict {
    /// With what its parent should know.
    Accepted(String),
    SentBack {
        why: String,
        advice: &'static str,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stakes {
    /// In its own worktree, where a failure costs nobody else anything.
    Trial,
    Completion,
}

impl Delivery<'_> {
    pub async fn make(&self) -> Result<Verdict> {
        let Workplace { own, home, worktree } = self.workplace;
        let mend = |why| Verdict::SentBack { why, advice: "Mend that, and stop again." };
        let Some(worktree) = worktree else {
            return Ok(self.check(own, Stakes::Completion).await?.map_or(Verdict::Accepted(String::new()), mend));
        };
        let mut pair = worktree.pair(&home.scope).await?;
        pair.cancel = self.cancel.clone();
        // Before the checks, which would fail without saying why. A crash can come between a conflict and its news.
        if let paths @ [_, ..] = &pair.unresolved().await?[..] {
            return Ok(conflict_in(paths));
        }
        let pending = pair.merges_after(&self.member.id, self.member.accepted_through).await?;
        if pending.is_empty()
            && let Some(why) = self.check(own, Stakes::Trial).await?
        {
            return Ok(mend(why));
        }
        let Some(_alone) = self.cancel.run_until_cancelled(self.host.merging.lock()).await else {
            bail!("it was interrupted")
        };
        let named = |paths: &[String]| text::some_of(paths, MOST_NAMED);
        let (change, remark) = match self.merge(&pair, pending).await? {
            Merge::Needless => (None, String::new()),
            Merge::Made { change, paths } => {
                (Some(change), format!("\n[Its work is merged, as change {change}: {}]", named(&paths)))
            }
            Merge::Conflicts(_) => return Ok(conflict_in(&pair.refresh().await?)),
            Merge::Unresolved(paths) => return Ok(conflict_in(&paths)),
            Merge::TooLarge(paths) => {
                return Ok(mend(format!(
                    "These are too large to be merged, so delete or ignore them: {}.",
                    named(&paths)
                )));
            }
        };
        let checked = self.check(home, Stakes::Completion).await;
        if !matches!(checked, Ok(None)) && !home.scope.crew.leaving.is_cancelled() {
            self.take_back(&pair, change).await?;
        }
        if let Some(why) = checked? {
            pair.refresh().await?;
            let advice = "That was on your work merged with everyone else's, whose files are now in your worktree too. Mend it, and stop again.";
            return Ok(Verdict::SentBack { why, advice });
        }
        pair.accept().await?;
        home.scope
            .crew
            .change(&self.member.id, |member| member.accepted_through = change.unwrap_or(member.accepted_through))?;
        Ok(Verdict::Accepted(remark))
    }

    /// `pending` is what a crash left merged and not yet accepted.
    async fn merge(&self, pair: &Pair, pending: Vec<ChangeId>) -> Result<Merge> {
        let (member, files) = (self.member, pair.own_files().await?);
        let digest = Some(files.digest());
        if let Some(change) = pending.first().filter(|_| member.merged == digest) {
            return pair.recall(*change).await;
        }
        self.take_back(pair, pending).await?;
        self.workplace.home.scope.crew.change(&member.id, |member| member.merged = digest)?;
        let tasks = String::from_iter(member.tasks.iter().map(|task| format!(" {}", task.task)));
        pair.merge(files, Some(member.id.clone()), format!("merge of {}{tasks}", member.name)).await
    }

    async fn take_back(&self, pair: &Pair, merges: impl IntoIterator<Item = ChangeId>) -> Result<()> {
        for merge in merges {
            if let Err(error) = pair.take_back(merge).await {
                self.host.journal.notice(format!(
                    "Change {merge}, from {}, is not proven, and could not be taken back whole: {error:#}",
                    self.member.name
                ))?;
                self.workplace.home.scope.crew.change(&self.member.id, |member| member.accepted_through = merge)?;
            }
        }
        Ok(())
    }

    /// Returns what failed, if more work can mend it.
    async fn check(&self, steps: &Steps, stakes: Stakes) -> Result<Option<String>> {
        let (actor, call) = (steps.scope.actor(), CallId("checks".into()));
        let limits = Limits::of_errand(OUTPUT_BYTES, self.cancel);
        for task in &self.member.tasks {
            let plan = steps.scope.board.plan(task.plan)?;
            let stored = plan.task(&task.task.to_string())?;
            let is_own = stored.claim.as_ref().is_some_and(|claim| actor.holds(claim));
            ensure!(
                is_own || stored.is_finished(),
                "it no longer holds {}, and says: {}",
                stored.id,
                Journal::of(&steps.scope).last_answer()?
            );
            // It was finished just before a crash.
            if is_own && stored.finished_at() >= Some(self.member.started) {
                continue;
            }
            let mut pass = Pass::new(&plan, &actor, steps, &call, &limits);
            match if stakes == Stakes::Trial { pass.trial(task.task).await } else { pass.pursue(task.task).await } {
                Err(denial) if Code::of(&denial).is_some_and(Code::calls_for_work) => {
                    return Ok(Some(format!("{denial}\n{}", pass.report())));
                }
                outcome => outcome?,
            }
            if let Some(verdict) = pass.verdicts.last().filter(|_| stakes == Stakes::Completion) {
                // With no check, its own words are all that there is to go by.
                let words = stored.command().is_none().then(|| Journal::of(&steps.scope).last_answer()).transpose()?;
                let words =
                    words.map(|words| format!("\nIt says: {}", text::headline(&words, 300))).unwrap_or_default();
                self.host.journal.notice(format!("{} has finished {}{words}", self.member.name, verdict.line()))?;
            }
        }
        Ok(None)
    }
}

fn conflict_in(paths: &[String]) -> Verdict {
    Verdict::SentBack {
        why: format!("Your work conflicts with others' in {}.", text::some_of(paths, MOST_NAMED)),
        advice: "Their files are now in your worktree. Where you both changed the same lines, the file has both, between \
                 <<<<<<< and >>>>>>>. Where one side is binary or deleted, theirs is in a file kitty-theirs.* at the root. \
                 Keep what each meant, remove the markers and those files, and stop again.",
    }
}

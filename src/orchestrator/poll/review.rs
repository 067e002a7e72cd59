//! Following a pull request: how it ends, and what reviewers and CI say of it. Each item is passed on once.

use anyhow::Result;

use super::Round;
use crate::forge::{self, Forge, Outcome, Pull, Thread};
use crate::orchestrator::ticket::{Direction, State, Ticket};
use crate::orchestrator::workflow::FeedbackMode;
use crate::ship::ci::{self, Bounds};
use crate::util::text;

const MOST_LOGS: u8 = 5;
/// Among what has been seen, once the pull request has been told of its limit.
const LIMIT_TOLD: &str = "limit of";

impl Round<'_> {
    pub(super) async fn review(&self, ticket: &Ticket) -> Result<()> {
        // One that is closed can be opened again.
        let followed = |ticket: &Ticket| ticket.pull.as_ref().filter(|pull| !pull.is_merged).map(|pull| pull.number);
        let (Some(forge), Some(number)) = (&self.poller.forge, followed(ticket)) else { return Ok(()) };
        let (settings, pull) = (&self.workflow.review_feedback, forge.pull(number).await?);
        let change = |change: &dyn Fn(&mut Ticket) -> Result<()>| {
            // It may have been reset while the forge was asked.
            self.poller
                .docket
                .change(&ticket.issue.id, |now| if followed(now) == Some(number) { change(now) } else { Ok(()) })
        };
        match (pull.state, ticket.open_pull()) {
            (forge::State::Closed, None) => return Ok(()),
            (forge::State::Open, None) => change(&Ticket::reopen_pull)?,
            (forge::State::Open, Some(_)) => {}
            (state, _) => return change(&|ticket| ticket.end_pull(state == forge::State::Merged)),
        }
        let comments = self.sift(forge.comments(&Thread::Pull(number)).await?, ticket, true).await?;
        let wants_ci = settings.enabled && settings.include_ci_failures && ticket.state().is_shipped();
        let failures = if wants_ci { self.new_failures(&**forge, &pull, ticket).await? } else { Vec::new() };
        change(&|now| {
            for comment in &comments {
                if !now.seen.insert(comment.key.clone())
                    || self.take_command(now, comment, Some(number))
                    || !comment.is_members
                {
                    continue;
                } else if comment.is_approval && now.state() == State::PendingReview {
                    now.obey(Direction::Approve, &comment.author)?;
                }
                if settings.enabled && !comment.asks_for_nothing() && now.open_pull().is_some() {
                    now.note(&format!("Feedback: {}", comment.described));
                    now.feedback.push(comment.described.clone());
                }
            }
            for (key, words) in
                failures.iter().filter(|_| now.commit == ticket.commit && now.state().is_shipped()).collect::<Vec<_>>()
            {
                if now.seen.insert(key.clone()) {
                    now.note(words.lines().next().unwrap_or_default());
                    now.feedback.push(words.clone());
                }
            }
            let is_due = settings.mode == FeedbackMode::Auto
                && now.state().is_shipped()
                && now.obstacle.is_none()
                && !now.feedback.is_empty();
            if is_due && now.counts.fixes < settings.max_followup_attempts_per_pr {
                now.pass_on_feedback(settings.max_feedback_items_per_run)?;
            } else if is_due && now.seen.insert(format!("{LIMIT_TOLD} {number}")) {
                let rounds = text::count(now.counts.fixes, "round");
                now.comment(Some(number), format!("kitty has made {rounds} of fixes, which is its limit. A member can answer `/agent follow-up` for one more."));
            }
            Ok(())
        })
    }

    /// Each with its key. Logs are read only if there is one.
    async fn new_failures(&self, forge: &dyn Forge, pull: &Pull, ticket: &Ticket) -> Result<Vec<(String, String)>> {
        let (bytes, mut found) = (self.workflow.review_feedback.max_log_chars_per_check.clamp(1, 80_000), Vec::new());
        for logs in [0, MOST_LOGS] {
            let verdicts =
                ci::verdicts_on(forge, &pull.commit, Bounds { logs, bytes }, &self.poller.docket.secrets).await?;
            let failed =
                verdicts.into_iter().flat_map(|verdicts| verdicts.jobs).filter(|job| job.status == Outcome::Failed);
            found = failed
                .map(|job| {
                    (format!("{} {}", pull.commit, job.name), format!("CI has failed: {}\n{}", job.name, job.log))
                })
                .collect();
            found.retain(|(key, _)| !ticket.seen.contains(key));
            if found.is_empty() {
                break;
            }
        }
        Ok(found)
    }
}

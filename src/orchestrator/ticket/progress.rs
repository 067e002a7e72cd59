//! What runs, and the clock, do to a ticket.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Pull, Question, Site, State, Ticket, inert};
use crate::orchestrator::workflow::{Unanswered, Workflow};
use crate::protocol::Event;
use crate::runtime::transcript;
use crate::util::text;

/// From a run. Hearing one twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// It only wants its orders.
    Alive,
    Began(Site),
    /// With what its session has cost so far.
    Event(Event, Option<f64>),
    Note(String),
    /// The news with these numbers is in its session's log.
    Told(Vec<u32>),
    Ended(Ending),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Shipped(Shipment),
    Asked(String),
    /// It was told to stop, or its process was.
    Interrupted,
    /// The agent has had all its turns at the gate.
    GateFailed(String),
    /// Another attempt may do better.
    Failed(String),
    /// Nothing is wrong with the work, but something that it needs cannot be had just now.
    Outage(String),
    /// Only a person can mend it.
    Stuck(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shipment {
    pub commit: String,
    pub pull: Option<Pull>,
    pub summary: String,
}

impl Ticket {
    /// For the work queue. Whoever takes it from there claims it.
    pub fn hand_out(&mut self) -> Result<()> {
        self.count_run();
        self.go(State::Pending, "It waits for a worker.")
    }

    /// For the daemon's own run.
    pub fn start(&mut self, holder: &str) -> Result<()> {
        self.count_run();
        self.holder = Some(holder.into());
        self.go(State::Running, "")
    }

    fn count_run(&mut self) {
        (self.counts.runs, self.counts.attempts) = (self.counts.runs + 1, self.counts.attempts.max(1));
    }

    /// The queue has given this run to a worker, so any that had it before is taken for dead. Says whether it is to run.
    pub fn claim(&mut self, run: u32, holder: &str, worker: &str) -> Result<bool> {
        if run != self.counts.runs {
            return Ok(false);
        }
        match self.state {
            State::Pending => self.go(State::Running, &format!("On {worker}."))?,
            State::Running if self.holder.as_deref() == Some(holder) => {}
            State::Running => {
                self.reason = format!("On {worker}.");
                self.note(&format!("Its worker has gone quiet, so {worker} takes it up."));
            }
            _ => {}
        }
        self.holder = (self.state == State::Running).then(|| holder.into());
        Ok(self.holder.is_some())
    }

    /// Whatever was running it has gone.
    pub fn release(&mut self) -> Result<()> {
        self.holder = None;
        if matches!(self.state, State::Running | State::Pending) {
            self.wake("It goes on where it was.")
        } else {
            Ok(())
        }
    }

    /// From its holder. `workspace` is the one that the run was given.
    pub fn hear(&mut self, report: Report, workspace: &str, workflow: &Workflow) -> Result<()> {
        let has_been_reset = workspace != self.workspace;
        match report {
            Report::Ended(Ending::Shipped(Shipment { pull: Some(pull), .. })) if has_been_reset => {
                self.chores.push(super::Chore::ClosePull(pull.number));
                self.release()?;
            }
            Report::Ended(_) if has_been_reset => self.release()?,
            Report::Ended(ending) => self.end(ending, workflow)?,
            Report::Alive => {}
            _ if has_been_reset => {}
            Report::Began(site) => {
                if self.site.replace(site.clone()).is_none_or(|earlier| earlier.session != site.session) {
                    self.earlier_cost = self.cost;
                    self.news.iter_mut().for_each(|news| news.is_told = false);
                }
            }
            Report::Event(event, cost) => {
                self.cost = self.earlier_cost + cost.unwrap_or_default();
                self.notes.extend(transcript::lines_of(&event));
            }
            Report::Note(words) => self.note(&words),
            Report::Told(numbers) => {
                self.news.iter_mut().for_each(|news| news.is_told |= numbers.contains(&news.number))
            }
        }
        Ok(())
    }

    fn end(&mut self, ending: Ending, workflow: &Workflow) -> Result<()> {
        self.holder = None;
        let now = Timestamp::now();
        self.taken_over = self.taken_over.map(|_| now);
        match ending {
            Ending::Shipped(shipment) => self.ship(shipment, workflow),
            // Someone has decided otherwise in the meantime.
            _ if self.state != State::Running => Ok(()),
            Ending::Interrupted => self.release(),
            Ending::Asked(text) => {
                self.counts.questions += 1;
                let until = Some(now + workflow.clarification.operator_timeout_ms.time());
                self.question = Some(Question { text, until, comment: None });
                self.wake("")
            }
            Ending::GateFailed(why) => self.give_up(State::VerificationFailed, &why),
            Ending::Stuck(why) => self.give_up(State::Failed, &why),
            Ending::Failed(why) if self.counts.failures >= workflow.agent.max_retry_attempts => {
                self.give_up(State::Abandoned, &why)
            }
            Ending::Failed(why) => {
                (self.counts.failures, self.counts.outages) = (self.counts.failures + 1, 0);
                self.go(State::Failed, &why)
                    .map(|()| self.retry_at = Some(now + workflow.backoff(self.counts.failures)))
            }
            Ending::Outage(why) => {
                self.counts.outages += 1;
                self.go(State::Failed, &why).map(|()| self.retry_at = Some(now + workflow.backoff(self.counts.outages)))
            }
        }
    }

    /// The reason stays off the tracker, since it can hold commands' output.
    fn give_up(&mut self, state: State, why: &str) -> Result<()> {
        let what =
            if state == State::VerificationFailed { "its work did not pass the checks" } else { "it could not finish" };
        self.comment(
            self.open_pull(),
            format!("kitty has stopped, because {what}. A member can answer `/agent follow-up` to have it go on, or `/agent retry` to have it start afresh."),
        );
        self.go(state, why)
    }

    fn ship(&mut self, Shipment { commit, pull, summary }: Shipment, workflow: &Workflow) -> Result<()> {
        let (has_changed, was_asked) = (
            self.commit.as_ref() != Some(&commit),
            self.news.iter().any(|news| news.is_told && news.number > self.counts.news_shipped),
        );
        match (&pull, self.open_pull()) {
            (Some(pull), None) => _ = self.comment(None, format!("kitty has opened {} for this.", pull.url)),
            (_, Some(number)) if was_asked && workflow.review_feedback.reply_to_comments => {
                let outcome = if has_changed {
                    format!("kitty has pushed {commit}.")
                } else {
                    "kitty has changed nothing.".into()
                };
                self.comment(Some(number), format!("{outcome}\n\n{}", inert(&summary)));
            }
            _ => {}
        }
        let place = pull.as_ref().map_or(format!("The work is on {}.", self.branch), |pull| pull.url.clone());
        (self.commit, self.pull, self.summary) = (Some(commit), pull, text::both_ends(&summary, 4000).into());
        (self.counts.failures, self.counts.outages) = (0, 0);
        let has_more = self.news.iter().any(|news| !news.is_told);
        self.counts.news_shipped = self
            .news
            .iter()
            .filter(|news| news.is_told)
            .map(|news| news.number)
            .fold(self.counts.news_shipped, u32::max);
        self.news.retain(|news| !news.is_told || news.lasts);
        let needs_review = (workflow.is_local() || workflow.agent.review_required) && !workflow.agent.auto_approve;
        match self.state {
            State::Running if has_more => self.wake("More has been asked of it."),
            State::Running if needs_review => self.go(State::PendingReview, &place),
            State::Running => self.complete(&place),
            _ => Ok(()),
        }
    }

    /// Its alarm has rung. `is_in_use` says whether someone has its session open.
    pub fn move_on(&mut self, workflow: &Workflow, is_in_use: bool) -> Result<()> {
        match (self.state, self.question.clone()) {
            (State::Failed, _) if self.counts.outages > 0 => self.wake("It is tried again."),
            (State::Failed, _) => self.try_again("It is tried again."),
            (State::Paused, _) if is_in_use || self.holder.is_some() => Ok(()),
            (State::Paused, _) => self.wake("The operator has handed it back."),
            (_, Some(Question { text, comment: None, .. })) if !workflow.is_local() => {
                let (author, quoted) = (&self.issue.author, inert(&text).replace('\n', "\n> "));
                let words = format!(
                    "@{author} kitty has a question:\n\n> {quoted}\n\nAnswer here. Any member can also answer with `/agent answer`."
                );
                let comment = Some(self.comment(None, words));
                let until = Some(Timestamp::now() + workflow.clarification.author_timeout_ms.time());
                self.question = Some(Question { text, until, comment });
                self.note("The question has gone to the issue's author.");
                Ok(())
            }
            (_, question) => match workflow.clarification.on_timeout {
                Unanswered::Skip => self.answer(
                    "Nobody has answered your question. Choose for yourself, and say in your report what you assumed."
                        .into(),
                ),
                Unanswered::MarkFailed => self.go(State::Failed, "Nobody answered its question."),
                Unanswered::Notify => {
                    self.question = question.map(|question| Question { until: None, ..question });
                    self.note("Nobody has answered in time, and it waits on.");
                    Ok(())
                }
            },
        }
    }
}

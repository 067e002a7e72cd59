//! The agent's part of a run. Its session is open only while it works, so nothing of it runs beside the gate.

use std::time::Duration;

use anyhow::{Result, bail};

use super::{Early, Run};
use crate::config::{Flags, Key, asset};
use crate::orchestrator::ticket::{Ending, News, Report, Site};
use crate::protocol::{Answer, Command, Delivery, Entry, Event, Outcome, Question, QuestionKind, SessionId};
use crate::runtime::{Attendance, Runtime, Session};

use crate::util::text;

const GO_ON: &str = "You were stopped before you had finished. Look at how things stand, and go on.";
const BEGUN: &str = "Some of this may be done already, so look at the branch first.";
const NO_APPROVER: &str = "Nobody can approve that in an unattended run. Do without it, and say so in your report.";
const NO_MORE_QUESTIONS: &str = "You can ask no more. Choose for yourself, and say in your report what you assumed.";
/// The end of a child agent's work may cause no event.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

impl Run<'_> {
    /// Returns the agent's report. It is given a turn only if it has not finished, or there is something to tell it.
    pub(super) async fn converse(
        &self,
        runtime: &Runtime,
        id: &mut Option<SessionId>,
        rules: &str,
        upset: Option<String>,
    ) -> Result<String> {
        let mut parts = Vec::new();
        let session = match id {
            Some(id) => {
                match runtime.final_answer(id)? {
                    Some(answer) if upset.is_none() && self.news.borrow().iter().all(|news| news.is_told) => {
                        return Ok(answer);
                    }
                    Some(_) => {}
                    None => parts.push(GO_ON.to_owned()),
                }
                let flags = Flags { settings: self.workflow.settings()?, allowed: runtime.config.allowed.clone() };
                runtime.resume(&runtime.session(Some(&id.0))?, &flags, Attendance::Attended)?
            }
            None => {
                let task = self
                    .facts("")
                    .fill(&self.workflow.prompt)
                    .map_err(|error| Early(Ending::Stuck(format!("{error:#}"))))?;
                // kitty's own words come first, so that no title can make the prompt a command.
                let frame = asset!("prompts/worker.md").text(&runtime.config.paths.home)?;
                parts
                    .push(format!("{}\\n\\n{task}{rules}", text::fill(&frame, &[("branch", &self.job.ticket.branch)])));
                parts.extend(
                    (self.job.ticket.site.is_some() || self.job.ticket.commit.is_some()).then(|| BEGUN.to_owned()),
                );
                runtime.start(Attendance::Attended)?
            }
        };
        parts.extend(upset);
        let own = id.insert(session.id().clone()).clone();
        let site = Site {
            session: own.clone(),
            folder: runtime.config.paths.workspace.clone(),
            worker: self.lease.worker.clone(),
        };
        let outcome = if self.report(Report::Began(site)).await { self.attend(&session, parts).await } else { Ok(()) };
        let cost = session.status().usage.cost;
        session.stop().await;
        outcome.map_err(|error| self.over_budget(cost).unwrap_or(error))?;
        runtime
            .final_answer(&own)?
            .filter(|_| !self.cancel.is_cancelled())
            .ok_or(Early(Ending::Failed("The agent gave no report.".into())).into())
    }

    fn over_budget(&self, cost: Option<f64>) -> Option<anyhow::Error> {
        let (cost, limit) = cost.zip(self.workflow.agent.max_cost).filter(|(cost, limit)| cost >= limit)?;
        Some(
            Early(Ending::Stuck(format!("It has cost ${cost:.2} of ${limit}. Raise agent.max_cost, and retry it.")))
                .into(),
        )
    }

    /// Returns once the session has come to rest, or the run is to stop.
    async fn attend(&self, session: &Session, mut opening: Vec<String>) -> Result<()> {
        let (mut events, mut news) = (session.subscribe(session.opened_at), self.news.subscribe());
        // An earlier run's prompts that were never delivered are in the ticket too.
        for stale in session.status().queue {
            session.send(Command::Withdraw { id: stale.id }).await?;
        }
        let (mut sent, mut is_begun, mut has_ended) = (Vec::<(String, Vec<u32>)>::new(), false, false);
        let mut last_sent = 0;
        loop {
            let fresh: Vec<News> = news
                .borrow_and_update()
                .iter()
                .filter(|news| !news.is_told && news.number > last_sent)
                .cloned()
                .collect();
            if !fresh.is_empty() || !opening.is_empty() {
                let text =
                    Vec::from_iter(opening.drain(..).chain(fresh.iter().map(|news| news.text.clone()))).join("\n\n");
                let text = session.runtime.config.secrets.redact(&text).into_owned();
                last_sent = fresh.last().map_or(last_sent, |news| news.number);
                sent.push((text.clone(), fresh.iter().map(|news| news.number).collect()));
                session.send(Command::Prompt { text, delivery: Delivery::Steer, attachments: Vec::new() }).await?;
            }
            if has_ended && sent.is_empty() && session.is_at_rest()? {
                return Ok(());
            }
            let event = tokio::select! {
                biased;
                () = self.cancel.cancelled() => return Ok(()),
                event = events.next() => event,
                _ = news.changed() => continue,
                () = tokio::time::sleep(BETWEEN_LOOKS), if has_ended => continue,
            };
            match &event {
                Event::Status(status) if let Some(question) = &status.question => self.meet(question, session).await?,
                Event::Fault { message } => bail!(Early(Ending::Failed(message.clone()))),
                // A hook has refused them, or the turn has failed and is about to say so.
                Event::Returned { messages } if is_begun => {
                    sent.retain(|(text, _)| messages.iter().all(|back| back.text != *text))
                }
                Event::Entry(record) => {
                    self.report(Report::Event(event.clone(), session.status().usage.cost)).await;
                    match &record.entry {
                        Entry::Prompt { text }
                            if let Some(at) = sent.iter().position(|(own, _)| own.trim() == text.trim()) =>
                        {
                            (is_begun, has_ended) = (true, false);
                            self.report(Report::Told(sent.remove(at).1)).await;
                        }
                        Entry::TurnEnded(Outcome::Done) => has_ended = true,
                        // The day's limit is no fault of this issue's.
                        Entry::TurnEnded(Outcome::Failed { reason }) if reason.contains(Key::MaxDailyCost.name()) => {
                            bail!("{reason}")
                        }
                        Entry::TurnEnded(Outcome::Failed { reason }) => bail!(Early(Ending::Failed(reason.clone()))),
                        Entry::TurnEnded(Outcome::Interrupted) => bail!(Early(Ending::Stuck(
                            "Someone who was attached to its session interrupted it.".into()
                        ))),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// A question of the agent's own ends the run, so that it holds no slot while it waits.
    async fn meet(&self, question: &Question, session: &Session) -> Result<()> {
        let words = match question.kind {
            QuestionKind::Choice if self.job.ticket.counts.questions < self.workflow.clarification.max_questions => {
                let choices = String::from_iter(question.choices.iter().map(|choice| format!("\n- {choice}")));
                bail!(Early(Ending::Asked(question.action.clone() + &choices)));
            }
            QuestionKind::Choice => NO_MORE_QUESTIONS,
            QuestionKind::Call | QuestionKind::Edit => {
                self.report(Report::Note(format!("Refused: {}{}", question.action, super::lacking(&question.grants))))
                    .await;
                NO_APPROVER
            }
        };
        session.send(Command::Answer { question: question.id, answer: Answer::Words(words.into()) }).await
    }
}

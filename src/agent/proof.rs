//! The board's hold on a turn: it cannot end short of its goal, nor leave a regression unsaid.

use std::collections::HashMap;
use std::ops::ControlFlow;

use anyhow::{Result, anyhow};

use super::turn::{Halt, Turn, result_bytes};
use crate::board::{Actor, Card, Code, Plan, State, Status, View, words};
use crate::check::{self, Pass};
use crate::protocol::{CallId, Entry, TaskRef};
use crate::step::{Caller, Limits, Steps};
use crate::store::sessions;
use crate::util::text;

/// How often an agent is sent back to its goal, in all and with no file changed in between.
const MOST_ROUNDS: u32 = 20;
const MOST_IDLE_ROUNDS: u32 = 3;
const MOST_LISTED: usize = 30;

/// What a turn remembers for the board's sake.
#[derive(Default)]
pub struct Proof {
    /// Since the checks last ran.
    pub has_changed_files: bool,
    goal: Option<TaskRef>,
    rounds: u32,
    idle_rounds: u32,
    has_told: bool,
}

impl Turn<'_> {
    /// Claims the goal that came with a prompt, and tells the model of it.
    pub fn take_up_goal(&mut self, proof: &mut Proof) -> Result<(), Halt> {
        let stored = self.journal.store.read(|db| sessions::goal(db, &self.journal.session))?;
        let Some(goal) = stored.filter(|_| proof.goal.is_none()) else { return Ok(()) };
        let (plan, actor) = (self.steps.scope.board.plan(goal.plan)?, Actor::agent(&self.journal.session));
        let claimed = plan.update(&actor, |update| match update.graph.task(goal.task)? {
            task if task.is_finished() => Ok(task),
            task => update.claim(task),
        });
        let task = claimed.map_err(Halt::Failed)?;
        let ending = task.command().map_or("kitty marks it done".into(), |command| {
            format!("kitty runs its check, and you go on until that passes. Make it pass by doing the work. The check: {command}")
        });
        proof.goal = Some(goal);
        Ok(self.record(Entry::Reminder {
            text: format!("This request is task {} on the board. When you stop, {ending}", task.id),
        })?)
    }

    /// The model has stopped. Breaks if it may.
    pub async fn prove(&mut self, proof: &mut Proof) -> Result<ControlFlow<()>, Halt> {
        let has_changed = std::mem::take(&mut proof.has_changed_files);
        let rechecks = has_changed && self.steps.scope.has_board();
        let board = &self.steps.scope.board;
        let plan = match proof.goal {
            Some(goal) => Some(board.plan(goal.plan)?),
            None if rechecks => board.current()?.filter(|plan| plan.heading.state == State::Active),
            None => None,
        };
        let Some(plan) = plan else { return Ok(ControlFlow::Break(())) };
        let (actor, call, cancel) =
            (Actor::agent(&self.journal.session), CallId("checks".into()), self.mailbox.cancel_token());
        let result_bytes = result_bytes(self.context.client.window(), 4);
        let limits = Limits { result_bytes, seen: &HashMap::new(), cancel: &cancel, caller: Caller::Model };
        let mut pass = Pass::new(&plan, &actor, self.steps, &call, &limits);
        let checks = async {
            if rechecks
                && let Err(error) = pass.recheck().await
                && Code::of(&error).is_none()
            {
                return Err(error);
            }
            let Some(goal) = proof.goal else { return Ok(()) };
            pass.complete(&goal.task.to_string(), None).await
        };
        let outcome = self.mailbox.attend(checks).await;
        if cancel.is_cancelled() {
            return Err(Halt::Interrupted);
        }
        pass.notices().iter().chain(&pass.summary()).try_for_each(|notice| self.journal.notice(notice))?;
        let report = text::both_ends(&pass.report(), 3 * result_bytes).replace("</kitty>", "&lt;/kitty>");
        let text = match outcome.as_ref().map_err(Code::of) {
            Ok(()) | Err(Some(Code::AlreadyResolved)) if !rechecks || proof.has_told => None,
            Ok(()) | Err(Some(Code::AlreadyResolved)) => {
                let has_failure = pass.verdicts.iter().any(|verdict| !verdict.status.is_good());
                self.loose_ends(&plan, has_failure.then_some(&report)).await?.inspect(|_| proof.has_told = true)
            }
            Err(Some(Code::CheckFailed | Code::PrerequisiteFailed | Code::CheckUnsettled | Code::StaleRevision | Code::Blocked | Code::NeedsRecheck)) => {
                (proof.rounds, proof.idle_rounds) =
                    (proof.rounds + 1, if has_changed { 0 } else { proof.idle_rounds + 1 });
                let denial = outcome.err().map(|denial| denial.to_string()).unwrap_or_default();
                if proof.rounds >= MOST_ROUNDS || proof.idle_rounds >= MOST_IDLE_ROUNDS {
                    let why =
                        if proof.rounds < MOST_ROUNDS { ", and the model has stopped changing anything" } else { "" };
                    return Err(Halt::Failed(anyhow!(
                        "the goal is not verified after {} tries{why}.\n{}",
                        proof.rounds,
                        pass.report()
                    )));
                }
                Some(format!("You are not finished. {denial}\n{report}"))
            }
            Err(_) => {
                return outcome
                    .map(ControlFlow::Break)
                    .map_err(|error| Halt::Failed(error.context("the goal is not verified")));
            }
        };
        text.map_or(Ok(ControlFlow::Break(())), |text| {
            Ok(ControlFlow::Continue(self.record(Entry::Reminder { text })?))
        })
    }

    /// What has just failed, and what is still open unless the model has heard that very list before.
    async fn loose_ends(&mut self, plan: &Plan, failures: Option<&String>) -> Result<Option<String>> {
        let (view, _) = check::view(plan, &self.steps.scope).await?;
        let open = open_tasks(&view, self.steps);
        let is_news = open != std::mem::replace(self.told_of_board, open.clone());
        let failures = failures
            .map(|report| format!("Your changes made finished tasks stale, so kitty reran their checks:\n{report}\n"));
        Ok((failures.is_some() || is_news && !open.is_empty()).then(|| {
            format!(
                "{}Not finished on the board:\n{open}\nMend what you broke, and complete what is part of this request. \
                 Leave anything else as it is. Then give your whole final report, and say what is left.",
                failures.unwrap_or_default()
            )
        }))
    }
}

/// For a model that has lost its memory of the board. Statuses that depend on files are left out, to spare the look.
pub fn restatement(steps: &Steps) -> Result<Option<String>> {
    let Some(plan) = steps.scope.board.current()?.filter(|_| steps.scope.has_board()) else { return Ok(None) };
    let view = plan.view(None)?;
    let open = words::lines(view.cards.iter().filter(|card| !card.task.is_settled()), MOST_LISTED);
    Ok((!open.is_empty() && plan.heading.state == State::Active).then(|| {
        format!("The open tasks on the board, where you are {}:\n{open}", Actor::agent(&steps.scope.session).name)
    }))
}

/// Without those that someone else is working on.
fn open_tasks(view: &View, steps: &Steps) -> String {
    let own = Actor::agent(&steps.scope.session).name;
    let is_elsewhere = |card: &Card| card.status == Status::Running && card.owner.as_ref() != Some(&own);
    words::lines(view.cards.iter().filter(|card| !card.status.is_good() && !is_elsewhere(card)), MOST_LISTED)
}

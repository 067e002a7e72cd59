//! Earning a status: running tasks' checks by the same path as any command, and recording what they saw.

mod report;
mod runner;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
pub use report::Verdict;
use runner::Runner;
pub use runner::call;

use crate::board::{Actor, Code, Judge, Plan, Snapshot, Stage, Status, Task, View, already_resolved};
use crate::protocol::{CallId, ChangeId, TaskId, TaskRef};
use crate::skills::scores;
use crate::step::{Limits, Scope, Steps};
use crate::util::text;

/// One round of checks on a plan. Each distinct command runs once in it, or twice if a check has altered its inputs.
pub struct Pass<'a> {
    plan: &'a Plan,
    actor: &'a Actor,
    runner: Runner<'a>,
    /// What became of each task that was judged, in order.
    pub verdicts: Vec<Verdict>,
    places: HashMap<TaskId, usize>,
}

/// Whether a task is itself what was asked about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Conclusion,
    InPassing,
}

/// The plan as it stands in the scope's workspace, and the files if they had a bearing on that.
pub async fn view(plan: &Plan, scope: &Scope) -> Result<(View, Option<Snapshot>)> {
    let files = if plan.has_evidence()? { Some(scope.protector.contents().await?.into()) } else { None };
    Ok((plan.view(files.as_ref())?, files))
}

impl<'a> Pass<'a> {
    /// The commands' live output is shown as that of `call`.
    pub fn new(plan: &'a Plan, actor: &'a Actor, steps: &'a Steps, call: &'a CallId, limits: &'a Limits<'a>) -> Self {
        Self { plan, actor, runner: Runner::new(steps, call, limits), verdicts: Vec::new(), places: HashMap::new() }
    }

    /// Succeeds only if the task ends up verified, or done.
    pub async fn complete(&mut self, name: &str, revision: Option<u32>) -> Result<()> {
        let task = self.plan.update(self.actor, |update| update.begin_completion(update.task_at(name, revision)?))?;
        if task.is_settled() && self.holds(&task).await? {
            return Err(self.plan.deny(self.actor, already_resolved(task.id)));
        }
        self.conclude(&task).await
    }

    /// The same, but a task that is verified already is checked once more, since a check may look beyond the files.
    pub async fn pursue(&mut self, id: TaskId) -> Result<()> {
        let task = self.plan.update(self.actor, |update| update.begin_completion(update.graph.task(id)?))?;
        self.conclude(&task).await
    }

    /// Claims the task and runs its check, but leaves it open, for work that has yet to be merged.
    pub async fn trial(&mut self, id: TaskId) -> Result<()> {
        let task = self.plan.update(self.actor, |update| update.begin_completion(update.graph.task(id)?))?;
        if !self.holds(&task).await? && self.judge(&task, Purpose::InPassing).await?.status == Status::Failed {
            return Err(Code::CheckFailed.deny(id, format!("the check of {id} failed")));
        }
        Ok(())
    }

    pub async fn revalidate(&mut self, name: &str, revision: Option<u32>) -> Result<()> {
        let task = self.plan.update(self.actor, |update| update.begin_revalidation(update.task_at(name, revision)?))?;
        self.conclude(&task).await
    }

    /// Every task that has been put forward, in dependency order. One that falls short stops only its dependents.
    pub async fn revalidate_all(&mut self) -> Result<()> {
        let mut failed = HashSet::new();
        for task in self.plan.tasks()? {
            let follows_failure = task.after.iter().any(|id| failed.contains(id));
            let is_due = task.stage != Stage::Open && (task.check.is_some() || !task.is_settled());
            // What is settled is only being looked at again. Anything else would be let through.
            let outcome = if !is_due {
                Ok(true)
            } else if follows_failure && !task.is_settled() {
                Err(Code::PrerequisiteFailed.deny(task.id, "the check of a prerequisite fails; mend that first"))
            } else {
                match self.plan.update(self.actor, |update| update.begin_revalidation(update.graph.task(task.id)?)) {
                    Ok(task) => {
                        self.judge(&task, Purpose::Conclusion).await.map(|verdict| verdict.status != Status::Failed)
                    }
                    Err(denial) => Err(denial),
                }
            };
            if !self.go_on(&task, outcome)? || follows_failure {
                failed.insert(task.id);
            }
        }
        self.look_back().await?;
        let wanting = Vec::from_iter(
            self.verdicts.iter().filter(|verdict| !verdict.status.is_good()).map(|verdict| verdict.task),
        );
        let has_failure = self.verdicts.iter().any(|verdict| verdict.status == Status::Failed);
        let message =
            format!("not verified: {}; mend what is wrong, then revalidate again", crate::board::list(&wanting));
        if wanting.is_empty() {
            Ok(())
        } else {
            Err(if has_failure { Code::CheckFailed } else { Code::NeedsRecheck }.deny(None, message))
        }
    }

    /// Reruns the checks that files have made stale. What comes of them is in the verdicts alone.
    pub async fn recheck(&mut self) -> Result<()> {
        if !self.plan.has_evidence()? {
            return Ok(());
        }
        for task in self
            .plan
            .tasks()?
            .iter()
            .filter(|task| task.rests_on_evidence() && task.is_settled() && task.judge() == Judge::Shell)
        {
            if self.plan.passed(task, &*self.runner.files().await?)?.is_none() {
                let outcome = self.judge(task, Purpose::InPassing).await.map(|_| true);
                self.go_on(task, outcome)?;
            }
        }
        self.look_back().await
    }

    /// A check that changes files can make stale those that ran before it.
    async fn look_back(&mut self) -> Result<()> {
        if self.runner.change.is_none() {
            return Ok(());
        }
        let verified = self.verdicts.iter().filter(|verdict| verdict.status == Status::Verified);
        for task in Vec::from_iter(verified.map(|verdict| verdict.seen.clone())) {
            if !self.holds(&task).await? {
                let outcome = self.judge(&task, Purpose::InPassing).await.map(|_| true);
                self.go_on(&task, outcome)?;
            }
        }
        let files = self.runner.files().await?;
        self.verdicts.iter_mut().for_each(|verdict| verdict.review(&files));
        Ok(())
    }

    /// The latest change that a check made to the files.
    pub fn change(&self) -> Option<ChangeId> {
        self.runner.change
    }

    /// A prerequisite's check must hold on the present files before the task's own counts for anything.
    async fn conclude(&mut self, task: &Task) -> Result<()> {
        let (id, again) = (task.id, if task.is_finished() { "revalidate" } else { "complete" });
        let prerequisites = self.plan.checked_before(id)?;
        self.ensure_holding(&prerequisites, id, again).await?;
        if let Some(check) = task.check.as_ref().filter(|check| check.judge == Judge::Shell) {
            let ran =
                self.runner.run(self.plan, task, check).await.map_err(|error| self.plan.deny(self.actor, error))?;
            // Its own check may have changed their files.
            self.ensure_holding(if ran.run.passed() { &prerequisites } else { &[] }, id, again).await?;
        }
        match self.judge(task, Purpose::Conclusion).await?.status {
            Status::Failed => Err(Code::CheckFailed.deny(id, format!("the check of {id} failed; mend the work, then {again} it again"))),
            Status::NeedsRecheck => Err(Code::CheckUnsettled.deny(id, format!(
                "the check of {id} passed, but files changed each time that it ran; ignore those in .gitignore or leave them out of its paths, then revalidate it"
            ))),
            _ => Ok(()),
        }
    }

    async fn ensure_holding(&mut self, prerequisites: &[Task], id: TaskId, again: &str) -> Result<()> {
        if prerequisites.is_empty() {
            return Ok(());
        }
        let holding = self.plan.count_passed(prerequisites, &*self.runner.files().await?)?;
        for before in &prerequisites[holding..] {
            // Later work is bound to change what a verdict on all files saw. The dispatcher has any other review done again.
            if before.judge() == Judge::Reviewer || before.judge() == Judge::Person && before.paths.is_empty() {
                continue;
            } else if before.judge() == Judge::Person && !self.holds(before).await? {
                let paths = text::some_of(&before.paths, 10);
                let message = format!(
                    "{id} comes after {}, and what the user approved there has changed; put it back: {paths}",
                    before.id
                );
                return Err(self.plan.deny(self.actor, Code::PrerequisiteFailed.deny(id, message)));
            } else if !self.holds(before).await?
                && self.judge(before, Purpose::InPassing).await?.status == Status::Failed
            {
                let message = format!(
                    "{id} comes after {}, whose check now fails; mend that, then {again} {id} again",
                    before.id
                );
                return Err(self.plan.deny(self.actor, Code::PrerequisiteFailed.deny(id, message)));
            }
        }
        Ok(())
    }

    async fn holds(&mut self, task: &Task) -> Result<bool> {
        Ok(task.check.is_none() || self.plan.passed(task, &*self.runner.files().await?)? == Some(true))
    }

    /// Runs the task's check, unless this pass has, and records the result.
    async fn judge(&mut self, task: &Task, purpose: Purpose) -> Result<&Verdict> {
        let (plan, actor) = (self.plan, self.actor);
        let verdict = match &task.check {
            None => plan.conclude(actor, task, None).map(|_| Verdict::new(task, Status::Done))?,
            Some(check) if check.judge != Judge::Shell => {
                ensure!(task.is_finished() && self.holds(task).await?, plan.deny(actor, task.wants_verdict()));
                plan.conclude(actor, task, None).map(|_| Verdict::new(task, Status::Verified))?
            }
            Some(check) => {
                let ran = self.runner.run(plan, task, check).await.map_err(|error| plan.deny(actor, error))?;
                match purpose {
                    Purpose::Conclusion => plan.conclude(actor, task, Some(ran.evidence_for(task)))?,
                    Purpose::InPassing => plan.witness(actor, task, ran.evidence_for(task))?,
                };
                let (scope, judged) = (&self.runner.steps.scope, TaskRef { plan: plan.heading.id, task: task.id });
                // An earlier task's check, run in passing, is not the work of the skills that are loaded now.
                if purpose == Purpose::Conclusion || !task.is_finished() && !ran.run.passed() {
                    scope.store.write(|db| scores::note_verdict(db, &scope.session, judged, ran.run.passed()))?;
                }
                Verdict::of_run(task, Arc::clone(&ran), &*self.runner.files().await?)
            }
        };
        Ok(self.note(verdict))
    }

    /// In place of any earlier one on the same task.
    fn note(&mut self, verdict: Verdict) -> &Verdict {
        let at = *self.places.entry(verdict.task).or_insert(self.verdicts.len());
        if at < self.verdicts.len() {
            self.verdicts[at] = verdict
        } else {
            self.verdicts.push(verdict)
        }
        &self.verdicts[at]
    }

    /// Takes a denial of one task among many as its verdict, and then says `false`.
    fn go_on(&mut self, task: &Task, outcome: Result<bool>) -> Result<bool> {
        outcome.or_else(|error| match Code::of(&error) {
            None | Some(Code::PlanNotActive) => Err(error),
            Some(_) if self.runner.is_cancelled() => Err(error),
            Some(_) => {
                let status = if task.is_finished() { Status::NeedsRecheck } else { Status::Failed };
                self.note(Verdict { note: Some(error.to_string()), ..Verdict::new(task, status) });
                Ok(false)
            }
        })
    }
}

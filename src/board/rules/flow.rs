//! The rules that only a flow's steps, approvals and reviews are under.

use anyhow::{Result, ensure};

use super::Update;
use crate::board::{Act, Author, Code, Judge, Step, Task};
use crate::util::text;

const LONGEST_NOTE: usize = 12_000;

impl Update<'_> {
    /// After a failure: opens everything from the step that it names down to itself, if it has any returns left.
    pub fn go_back(&mut self, mut failed: Task, why: &str) -> Result<Task> {
        let back = failed.step.as_mut().and_then(|step| step.back.as_mut()).filter(|back| back.times_left > 0);
        let Some(back) = back else { return Ok(failed) };
        let Ok(target) = self.graph.resolve(&back.to) else { return Ok(failed) };
        back.times_left -= 1;
        self.store(&mut failed)?;
        let mut way = Vec::new();
        for task in self.graph.ancestors(failed.id, |_| true)? {
            if task.id == target || task.after.iter().any(|id| way.contains(id)) {
                way.push(task.id);
            }
        }
        // Dependents first, so that none is flagged only to be opened.
        for id in way.into_iter().chain([failed.id]).rev() {
            let mut task = Task { claim: None, ..self.graph.task(id)? };
            if let Some(step) = &mut task.step {
                step.returns = step.returns.saturating_add(1);
                step.feedback = (id == target).then(|| format!("\"{}\" has failed:\n{}", failed.subject, bounded(why)));
            }
            self.graph.put(&task)?;
            self.reopen(task, &format!("{} has failed", failed.id))?;
        }
        self.graph.task(failed.id)
    }

    /// Nothing here bears on whether it is done.
    pub fn note_step(&mut self, mut task: Task, change: impl FnOnce(&mut Step)) -> Result<Task> {
        if let Some(step) = &mut task.step {
            change(step);
            step.answer = step.answer.as_deref().map(bounded);
            self.store(&mut task)?;
        }
        Ok(task)
    }

    pub(super) fn guard_step(&self, task: &Task) -> Result<()> {
        let message = || format!("{} is a step of a flow, so only the user can change it; tell them why", task.id);
        ensure!(self.actor.kind == Author::Person || task.step.is_none(), Code::CheckLocked.deny(task.id, message()));
        Ok(())
    }

    /// Nobody's word stands in for a verdict, and no agent's for what kitty is to do.
    pub(super) fn ensure_completable(&self, task: &Task) -> Result<()> {
        ensure!(task.judge() == Judge::Shell, task.wants_verdict());
        let is_kittys = !matches!(task.act(), Act::Work | Act::Check);
        let message = || format!("kitty does {} itself, when the plan is run; leave it", task.id);
        ensure!(self.actor.kind == Author::Person || !is_kittys, Code::NotOwner.deny(task.id, message()));
        Ok(())
    }
}

fn bounded(words: &str) -> String {
    text::both_ends(words.trim(), LONGEST_NOTE).into()
}

//! The board's rules. They see a plan only as a [`Graph`], and use no database, clock, file or process.
//!
//! Two things always hold, and keep an update's cost near what it changes:
//! - Every task ranks above its prerequisites.
//! - Every prerequisite of a settled task is settled.

mod flow;
mod links;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::course::Act;
use super::denial::Code;
use super::fields::Patch;
use super::task::{Actor, Author, Cause, Claim, Flag, Judge, Stage, Task};
use crate::protocol::{SessionId, TaskId};
use crate::util::text;

/// How many tasks a message names.
const MOST_NAMED: usize = 8;

/// One plan's tasks. If a rule fails, whatever it had changed here must be thrown away.
pub trait Graph {
    fn find(&self, id: TaskId) -> Result<Option<Task>>;
    /// The tasks that `name` can mean: an id, a label, a subject, or the start of an id.
    fn named(&self, name: &str) -> Result<Vec<TaskId>>;
    fn dependents(&self, id: TaskId) -> Result<Vec<TaskId>>;
    /// Those at [`Stage::Open`], by priority and then by rank.
    fn open(&self) -> Result<Vec<TaskId>>;
    fn rank(&self, id: TaskId) -> Result<i64>;
    fn is_live(&self, session: &SessionId) -> bool;

    /// A new task ranks above all others.
    fn put(&mut self, task: &Task) -> Result<()>;
    fn remove(&mut self, id: TaskId) -> Result<()>;
    fn set_rank(&mut self, id: TaskId, rank: i64) -> Result<()>;
}

/// One actor's changes to a plan, at one moment.
pub struct Update<'a> {
    pub graph: &'a mut dyn Graph,
    pub actor: &'a Actor,
    pub now: Timestamp,
    /// For new ids.
    pub dice: fastrand::Rng,
    /// What has been done, for the history: to which task, the action, and any detail.
    pub notes: Vec<(TaskId, &'static str, String)>,
}

impl dyn Graph + '_ {
    pub fn task(&self, id: TaskId) -> Result<Task> {
        self.find(id)?.ok_or_else(|| Code::TaskNotFound.deny(id, format!("{id} has been deleted; look at the board")))
    }

    pub fn resolve(&self, name: &str) -> Result<TaskId> {
        self.resolve_or(name, Code::TaskNotFound)
    }

    fn resolve_or(&self, name: &str, missing: Code) -> Result<TaskId> {
        let shown = || text::headline(name, 60);
        match self.named(name.trim())?[..] {
            [id] => Ok(id),
            [] => Err(missing.deny(None, format!("this plan has no task \"{}\"; the board lists the ids", shown()))),
            ref ids => {
                Err(Code::AmbiguousTask.deny(None, format!("\"{}\" fits {}; give one whole", shown(), list(ids))))
            }
        }
    }

    /// The claim on an unfinished task, unless its lease has run out.
    pub fn holder<'t>(&self, task: &'t Task) -> Option<&'t Claim> {
        task.holder(|session| self.is_live(session))
    }

    fn blockers(&self, task: &Task) -> Result<Vec<Task>> {
        let prerequisites = task.after.iter().map(|id| self.task(*id));
        prerequisites.filter(|found| !found.as_ref().is_ok_and(Task::is_settled)).collect()
    }
}

impl Update<'_> {
    /// With a revision, only if it has not changed since.
    pub fn task_at(&self, name: &str, revision: Option<u32>) -> Result<Task> {
        let task = self.graph.task(self.graph.resolve(name)?)?;
        if let Some(expected) = revision.filter(|expected| *expected != task.revision) {
            let message =
                format!("{} is at revision {}, not {expected}; look at it again, then retry", task.id, task.revision);
            return Err(Code::StaleRevision.deny(task.id, message));
        }
        Ok(task)
    }

    /// Applies all of the patch as one revision. One that changes nothing is no revision.
    pub fn edit(&mut self, before: Task, patch: &Patch) -> Result<Task> {
        let (id, mut task) = (before.id, before.clone());
        self.guard_step(&before)?;
        patch.write_to(&mut task);
        self.guard_check(&before, &mut task)?;
        for name in &patch.not_after {
            let prerequisite = self.graph.resolve_or(name, Code::UnknownTaskReference)?;
            self.guard_link(&task, prerequisite)?;
            task.after.retain(|other| *other != prerequisite);
        }
        for name in &patch.after {
            self.link(&mut task, self.graph.resolve_or(name, Code::UnknownTaskReference)?)?;
        }
        task.after.sort_unstable();
        let changes = [
            ("subject", task.subject != before.subject, Some(Cause::Reworded), before.subject.clone()),
            ("description", task.description != before.description, Some(Cause::Reworded), before.description.clone()),
            ("dependencies", task.after != before.after, Some(Cause::Relinked), list(&before.after)),
            ("paths", task.paths != before.paths, None, before.paths.join(" ")),
            ("priority", task.priority != before.priority, None, before.priority.to_string()),
            ("role", task.role != before.role, None, before.role.clone().unwrap_or_default()),
            ("check", task.check != before.check, None, before.command().unwrap_or_default().into()),
        ];
        let changes = changes.into_iter().filter(|(_, has_changed, ..)| *has_changed);
        let (details, causes): (Vec<_>, Vec<_>) = changes
            .map(|(field, _, cause, was)| {
                (if was.is_empty() { field.into() } else { format!("{field} (was: {was})") }, cause)
            })
            .unzip();
        if details.is_empty() {
            return Ok(task);
        }
        if causes.contains(&Some(Cause::Reworded)) {
            task.is_reworded = task.author == Author::Person && self.actor.kind == Author::Agent;
        }
        let flag = causes.into_iter().flatten().next().map(|cause| Flag { task: id, cause });
        let is_flagged = flag.is_some_and(|flag| task.raise(flag));
        self.save(&mut task, "edited", details.join(", "))?;
        flag.filter(|_| is_flagged).map_or(Ok(()), |flag| self.flag_dependents(flag)).map(|()| task)
    }

    /// Claiming a failed task makes it a running one again.
    pub fn claim(&mut self, task: Task) -> Result<Task> {
        self.ensure_workable(&task, Code::AlreadyClaimed)?;
        let is_running = self.graph.holder(&task).is_some() && task.stage == Stage::Open;
        if is_running { Ok(task) } else { self.take(task, false) }
    }

    pub fn claim_best(&mut self) -> Result<Task> {
        let open = self.graph.open()?;
        for id in &open {
            let task = self.graph.task(*id)?;
            let is_work = task.judge() == Judge::Shell && *task.act() == Act::Work;
            if is_work && self.graph.holder(&task).is_none() && self.graph.blockers(&task)?.is_empty() {
                return self.take(task, false);
            }
        }
        Err(Code::NoReadyTask.deny(
            None,
            match open.len() {
                0 => "no task is ready; add one, or claim a failed one by its id".into(),
                count => format!("no task is ready, with {count} claimed or blocked; try again when one is finished"),
            },
        ))
    }

    pub fn release(&mut self, mut task: Task) -> Result<Task> {
        ensure_unfinished(&task)?;
        self.ensure_owner(&task, Code::NotOwner)?;
        if let Some(claim) = task.claim.take() {
            let detail = if self.actor.holds(&claim) { String::new() } else { format!("from {}", claim.owner) };
            self.save(&mut task, "released", detail)?;
        }
        Ok(task)
    }

    pub fn reopen(&mut self, mut task: Task, why: &str) -> Result<Task> {
        self.ensure_owner(&task, Code::NotOwner)?;
        if task.stage != Stage::Open || task.claim.is_some() {
            (task.stage, task.claim) = (Stage::Open, None);
            self.save(&mut task, "reopened", why.into())?;
            self.flag_dependents(Flag { task: task.id, cause: Cause::Reopened })?;
        }
        Ok(task)
    }

    /// With `unlinks`, its dependents stop depending on it.
    pub fn delete(&mut self, task: Task, unlinks: bool) -> Result<Task> {
        let id = task.id;
        self.ensure_owner(&task, Code::NotOwner)?;
        self.ensure_unlocked(&task)?;
        if self.actor.kind == Author::Agent && task.has_failed {
            let message =
                format!("the check of {id} has failed, so only the user can delete it; mend the work, or tell them");
            return Err(Code::CheckLocked.deny(id, message));
        } else if self.actor.kind == Author::Agent && task.author == Author::Person {
            return Err(Code::NotOwner
                .deny(id, format!("the user made {id}, so only they can delete it; tell them why it should go")));
        }
        let dependents = self.graph.dependents(id)?;
        if !unlinks && !dependents.is_empty() {
            let message =
                format!("{id} comes before {}; unlink those first, or delete with cascade", list(&dependents));
            return Err(Code::DanglingDependency.deny(id, message));
        }
        for dependent in dependents {
            self.edit(self.graph.task(dependent)?, &Patch { not_after: vec![id.to_string()], ..Patch::default() })?;
        }
        self.notes.push((id, "deleted", format!("{}\n{}", task.subject, task.description).trim_end().into()));
        self.graph.remove(id).map(|()| task)
    }

    /// The first half of completing a task, before its check is run. It claims a free task.
    pub fn begin_completion(&mut self, task: Task) -> Result<Task> {
        if task.is_finished() {
            return self.begin_revalidation(task);
        }
        self.ensure_completable(&task)?;
        self.ensure_workable(&task, Code::NotOwner)?;
        if self.graph.holder(&task).is_some() { Ok(task) } else { self.take(task, true) }
    }

    /// Anyone may have a task judged again, once its owner has put it forward.
    pub fn begin_revalidation(&self, task: Task) -> Result<Task> {
        let id = task.id;
        ensure!(
            task.stage != Stage::Open,
            Code::InvalidTransition.deny(id, format!("{id} is not finished; complete it"))
        );
        self.ensure_unblocked(&task, if task.is_finished() { Code::NeedsRecheck } else { Code::Blocked })?;
        Ok(task)
    }

    /// The second half. `seen` is what the first gave, and a task with no check has passed.
    pub fn conclude(&mut self, seen: &Task, passed: bool) -> Result<Task> {
        let (id, before) = (seen.id, self.graph.task(seen.id)?);
        if before.terms() != seen.terms() {
            return Err(Code::StaleRevision.deny(id, format!("{id} changed while it was being checked; try again")));
        }
        self.ensure_unblocked(&before, Code::Blocked)?;
        let stage = match (&before.stage, passed) {
            (Stage::Finished { at, .. }, _) => Stage::Finished { at: *at, flag: None },
            (_, true) => Stage::Finished { at: self.now, flag: None },
            (_, false) => Stage::Failed,
        };
        let mut task = Task { stage, has_failed: before.has_failed || !passed, ..before.clone() };
        match (task == before, &task.check) {
            (true, _) => {}
            // The run of its check is what goes in the history.
            (_, Some(_)) => self.store(&mut task)?,
            (_, None) => {
                let action = if before.is_finished() { "revalidated" } else { "done" };
                self.save(&mut task, if passed { action } else { "failed" }, String::new())?
            }
        }
        Ok(task)
    }

    /// For a check that was rerun on the way to something else. It clears no flag.
    pub fn witness(&mut self, seen: &Task, passed: bool) -> Result<Task> {
        let mut task = self.graph.task(seen.id)?;
        if !passed && !std::mem::replace(&mut task.has_failed, true) {
            self.store(&mut task)?;
        }
        Ok(task)
    }

    fn take(&mut self, mut task: Task, is_late: bool) -> Result<Task> {
        let Actor { name, lease, .. } = self.actor.clone();
        let claim = self.graph.holder(&task).cloned().unwrap_or(Claim { owner: name, lease, since: self.now, is_late });
        (task.claim, task.stage) = (Some(claim), Stage::Open);
        self.save(&mut task, "claimed", String::new()).map(|()| task)
    }

    /// The way can end at a task that is not settled, since nothing after that is.
    fn flag_dependents(&mut self, flag: Flag) -> Result<()> {
        let mut pending = self.graph.dependents(flag.task)?;
        while let Some(id) = pending.pop() {
            let mut task = self.graph.task(id)?;
            if task.raise(flag) {
                self.save(&mut task, "flagged", flag.to_string())?;
                pending.extend(self.graph.dependents(id)?);
            }
        }
        Ok(())
    }

    /// Narrowing the paths weakens a check as surely as changing its command does.
    fn guard_check(&self, before: &Task, task: &mut Task) -> Result<()> {
        if (&task.check, &task.paths) == (&before.check, &before.paths) {
            return Ok(());
        }
        self.ensure_unlocked(before)?;
        if self.actor.kind == Author::Person {
            task.former_check.take_if(|_| task.check != before.check);
        } else if task.author == Author::Person && task.paths != before.paths {
            return Err(Code::CheckLocked
                .deny(task.id, format!("the user made {}, so only they can set its paths; leave those out", task.id)));
        } else if before.has_failed || before.is_finished() {
            task.former_check = before.former_check.as_deref().or(before.command()).map(String::from);
        }
        Ok(())
    }

    /// A prerequisite's check stands in its dependents' way, and an agent must not be able to step round it.
    fn guard_link(&self, task: &Task, prerequisite: TaskId) -> Result<()> {
        if self.actor.kind == Author::Agent
            && task.after.contains(&prerequisite)
            && (task.author == Author::Person || self.graph.task(prerequisite)?.has_failed)
        {
            let message = format!(
                "only the user can unlink {} from {prerequisite}; make that one pass, or tell them why not",
                task.id
            );
            return Err(Code::CheckLocked.deny(task.id, message));
        }
        Ok(())
    }

    fn ensure_unlocked(&self, Task { id, check, .. }: &Task) -> Result<()> {
        if self.actor.kind == Author::Agent && check.as_ref().is_some_and(|check| check.author != Author::Agent) {
            let message = format!(
                "the user set the check of {id}, and only they can change or remove it; make it pass, or tell them why it is wrong"
            );
            return Err(Code::CheckLocked.deny(*id, message));
        }
        Ok(())
    }

    fn ensure_workable(&self, task: &Task, if_taken: Code) -> Result<()> {
        ensure_unfinished(task)?;
        self.ensure_unblocked(task, Code::Blocked)?;
        self.ensure_owner(task, if_taken)
    }

    fn ensure_unblocked(&self, task: &Task, code: Code) -> Result<()> {
        let blockers = self.graph.blockers(task)?;
        let step = |(verb, is_finished)| {
            let ids =
                Vec::from_iter(blockers.iter().filter(|task| task.is_finished() == is_finished).map(|task| task.id));
            (!ids.is_empty()).then(|| format!("{verb} {}", list(&ids)))
        };
        let steps: Vec<_> = [("complete", false), ("revalidate", true)].into_iter().filter_map(step).collect();
        ensure!(
            steps.is_empty(),
            code.deny(task.id, format!("{} has to wait; first {}", task.id, steps.join(", and ")))
        );
        Ok(())
    }

    fn ensure_owner(&self, task: &Task, code: Code) -> Result<()> {
        let Some(claim) = self.graph.holder(task).filter(|claim| !self.actor.holds(claim) && !self.actor.is_forcing)
        else {
            return Ok(());
        };
        let advice = match self.actor.kind {
            Author::Person if claim.owner == self.actor.name => "its check is running, so wait for that".into(),
            Author::Person => format!("`lkb release {} --force` frees it", task.id),
            Author::Agent => "take another task, or ask the user to release this one".into(),
        };
        Err(code.deny(task.id, format!("{} is claimed by {}; {advice}", task.id, claim.owner)))
    }

    fn save(&mut self, task: &mut Task, action: &'static str, detail: String) -> Result<()> {
        self.notes.push((task.id, action, detail));
        self.store(task)
    }

    fn store(&mut self, task: &mut Task) -> Result<()> {
        task.revision += 1;
        self.graph.put(task)
    }
}

impl Task {
    /// Flags it if it is settled, and says whether it was.
    fn raise(&mut self, flag: Flag) -> bool {
        let Stage::Finished { flag: slot @ None, .. } = &mut self.stage else { return false };
        slot.replace(flag).is_none()
    }

    /// What must not change between running its check and recording the result.
    fn terms(&self) -> impl PartialEq {
        (&self.subject, &self.description, &self.after, &self.check, &self.paths, &self.claim, self.is_finished())
    }
}

fn ensure_unfinished(task: &Task) -> Result<()> {
    let id = task.id;
    match (task.flag(), task.is_finished()) {
        (Some(flag), _) => {
            Err(Code::NeedsRecheck.deny(id, format!("{id} is finished, but {flag}; revalidate it, or reopen it")))
        }
        (_, true) => Err(already_resolved(id)),
        _ => Ok(()),
    }
}

pub fn already_resolved(id: TaskId) -> anyhow::Error {
    Code::AlreadyResolved.deny(id, format!("{id} is finished; reopen it to work on it again"))
}

pub fn list(ids: &[TaskId]) -> String {
    text::some_of(&Vec::from_iter(ids.iter().map(TaskId::to_string)), MOST_NAMED)
}

//! One plan: updating it under the rules, recording evidence, and reading it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::denial::{Code, Denial};
use super::plans::{Heading, State};
use super::rows::Rows;
use super::rules::{Graph, Update};
use super::scope::{Basis, Scope, Snapshot};
use super::task::{Actor, Author, Claim, Judge, Task};
use super::view::{Card, Detail, View};
use super::{Board, Review, manifest, words};
use crate::checkpoint::{Contents, path_of};
use crate::protocol::{SessionId, TaskId};
use crate::util::text;

#[derive(Clone)]
pub struct Plan {
    pub(super) board: Board,
    /// As it was when the plan was looked up.
    pub heading: Heading,
}

/// One run of a check's command. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub command: String,
    /// `None` if it timed out or was killed.
    pub exit_status: Option<i32>,
    /// The end of what it printed.
    pub output: String,
    pub at: Timestamp,
    pub millis: u64,
    /// The digest of the files that it saw, in hexadecimal.
    pub content: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunId(pub(super) i64);

/// What a run says of one task.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub id: RunId,
    pub run: &'a Run,
    pub basis: Basis,
}

pub enum Ruling {
    Approved,
    Rejected(String),
    Reviewed(Review),
}

/// A line of the audit trail.
#[derive(Clone, Debug, Serialize)]
pub struct Happening {
    pub task: Option<TaskId>,
    pub at: Timestamp,
    pub actor: String,
    pub action: String,
    pub detail: String,
}

impl Run {
    pub fn passed(&self) -> bool {
        self.exit_status == Some(0)
    }

    pub fn ending(&self) -> String {
        self.exit_status.map_or("no exit status".into(), |status| format!("exit status {status}"))
    }
}

impl Plan {
    /// Commits all of `work` or none of it. A denial goes in the history.
    pub fn update<T>(&self, actor: &Actor, work: impl FnOnce(&mut Update) -> Result<T>) -> Result<T> {
        self.commit(actor, |db| self.update_in(db, actor, work))
    }

    /// Ends a completion, with the evidence if the task has a check.
    pub fn conclude(&self, actor: &Actor, seen: &Task, evidence: Option<Evidence>) -> Result<Task> {
        self.commit(actor, |db| {
            let passed = evidence.is_none_or(|evidence| evidence.run.passed());
            let task = self.update_in(db, actor, |update| update.conclude(seen, passed))?;
            let Some(evidence) = evidence else { return Ok(task) };
            self.add_evidence(db, actor, &task, evidence)?;
            if passed { Ok(task) } else { self.apply(db, actor, |update| update.go_back(task, &evidence.run.output)) }
        })
    }

    /// Records an approval, a rejection or a review of these files.
    pub fn pronounce(&self, actor: &Actor, seen: &Task, files: &Snapshot, ruling: Ruling) -> Result<Task> {
        let (judge, passed, output, review) = match ruling {
            Ruling::Approved => (Judge::Person, true, format!("Approved by {}.", actor.name), None),
            Ruling::Rejected(why) => (Judge::Person, false, format!("{} asks for changes: {why}", actor.name), None),
            Ruling::Reviewed(review) => (Judge::Reviewer, review.is_approval(), review.to_string(), Some(review)),
        };
        let id = seen.id;
        ensure!(
            seen.judge() == judge,
            Code::InvalidTransition.deny(id, format!("{id} is no approval; `lkb explain {id}` says what it needs"))
        );
        ensure!(judge != Judge::Person || actor.kind == Author::Person, seen.wants_verdict());
        // Nothing would show when it had changed.
        if let Some(lack) = words::unmatched(&Scope::of(seen).unmatched(files)).filter(|_| passed) {
            return Err(Code::CheckNotRun.deny(id, format!("{id} cannot be approved, since {lack}")));
        }
        let mut run = Run {
            command: seen.command().unwrap_or_default().into(),
            exit_status: Some((!passed).into()),
            output: self.board.secrets.redact(&output).into(),
            at: Timestamp::now(),
            millis: 0,
            content: String::new(),
            review,
        };
        let id = self.add_run(&mut run, &files.contents)?;
        self.conclude(actor, seen, Some(Evidence { id, run: &run, basis: files.basis(seen) }))
    }

    /// For a step that has no check, and that kitty could not do.
    pub fn fail(&self, actor: &Actor, seen: &Task, why: &str) -> Result<Task> {
        let why = self.board.secrets.redact(why);
        self.update(actor, |update| {
            let task = update.conclude(seen, false)?;
            let task = update.note_step(task, |step| step.answer = Some(why.to_string()))?;
            update.go_back(task, &why)
        })
    }

    /// Every approval, rejection and review of the task, oldest first.
    pub fn verdicts(&self, id: TaskId) -> Result<Vec<Run>> {
        self.read(|rows| rows.verdicts(id))
    }

    /// Records the rerun of a finished task's check.
    pub fn witness(&self, actor: &Actor, seen: &Task, evidence: Evidence) -> Result<Task> {
        self.commit(actor, |db| {
            let task = self.update_in(db, actor, |update| update.witness(seen, evidence.run.passed()))?;
            self.add_evidence(db, actor, &task, evidence).map(|()| task)
        })
    }

    /// Fills in the run's `content`.
    pub fn add_run(&self, run: &mut Run, seen: &Contents) -> Result<RunId> {
        self.board.store.write(|db| {
            run.content = format!("{:016x}", manifest::save(db, seen)?);
            self.rows(db).add_run(run)
        })
    }

    /// Puts a denial in the history, and hands it on.
    pub fn deny(&self, actor: &Actor, error: anyhow::Error) -> anyhow::Error {
        if let Some(denial) = error.downcast_ref::<Denial>() {
            let detail = text::headline(denial.to_string().lines().next().unwrap_or_default(), 300);
            // The denial is what the caller needs to hear, whether or not this can be saved.
            self.board.write(|db| self.note(db, actor, denial.task, "denied", detail)).ok();
        }
        error
    }

    /// Frees a task for an agent, unless it is someone else's, and returns the prompt for it.
    pub fn hand_over(&self, actor: &Actor, id: TaskId) -> Result<String> {
        let task = self.update(actor, |update| match update.graph.task(id)? {
            task if update.graph.holder(&task).is_some() => update.release(task),
            task => Ok(task),
        })?;
        Ok(format!("{}\n\n{}", task.subject, task.description).trim_end().into())
    }

    /// Reopens the tasks whose work, by that session and at that time, `is_undone`.
    pub fn take_back(&self, actor: &Actor, is_undone: impl Fn(&SessionId, Timestamp) -> bool) -> Result<Vec<Task>> {
        let is_later = |task: &Task| match &task.claim {
            Some(Claim { lease: Some(session), since, .. }) => is_undone(session, task.finished_at().unwrap_or(*since)),
            _ => false,
        };
        let actor = &Actor { is_forcing: true, ..actor.clone() };
        self.board.write(|db| {
            // Dependents first, so that none is flagged only to be reopened.
            let later = self.rows(db).all()?.into_iter().rev().filter(is_later);
            let reopened: Vec<_> =
                self.apply(db, actor, |update| later.map(|task| update.reopen(task, "by a rewind")).collect())?;
            if !reopened.is_empty() && Heading::read(db, self.heading.id)?.state == State::Completed {
                self.set_state(db, actor, State::Active)?;
            }
            Ok(reopened)
        })
    }

    pub fn task(&self, name: &str) -> Result<Task> {
        self.read(|rows| rows.graph().task(rows.graph().resolve(name)?))
    }

    /// In dependency order.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.read(|rows| rows.all())
    }

    /// Whether the files have any bearing on its statuses. If not, nobody need look at them.
    pub fn has_evidence(&self) -> Result<bool> {
        self.read(|rows| rows.has_evidence())
    }

    pub fn has_work(&self) -> Result<bool> {
        Ok(self.heading.state == State::Active && self.tasks()?.iter().any(|task| !task.is_settled()))
    }

    pub fn size(&self) -> Result<usize> {
        self.read(|rows| rows.count())
    }

    /// The task's prerequisites at any distance that have a check, in dependency order.
    pub fn checked_before(&self, id: TaskId) -> Result<Vec<Task>> {
        self.read(|rows| {
            if rows.has_evidence()? { rows.graph().ancestors(id, Task::rests_on_evidence) } else { Ok(Vec::new()) }
        })
    }

    /// Those of them that the person has approved.
    pub fn approved_before(&self, id: TaskId) -> Result<Vec<Task>> {
        let is_approved = |task: &Task| task.rests_on_evidence() && task.judge() == Judge::Person;
        self.read(|rows| if rows.has_approvals()? { rows.graph().ancestors(id, is_approved) } else { Ok(Vec::new()) })
    }

    /// What the task's check last said of these files, if it has seen them.
    pub fn passed(&self, task: &Task, files: &Snapshot) -> Result<Option<bool>> {
        self.read(|rows| rows.passed(task.id, files.basis(task)))
    }

    /// How many of these, from the first on, have passed on these files.
    pub fn count_passed(&self, tasks: &[Task], files: &Snapshot) -> Result<usize> {
        self.read(|rows| {
            for (count, task) in tasks.iter().enumerate() {
                if rows.passed(task.id, files.basis(task))? != Some(true) {
                    return Ok(count);
                }
            }
            Ok(tasks.len())
        })
    }

    pub fn view(&self, files: Option<&Snapshot>) -> Result<View> {
        self.read(|rows| self.view_in(rows.db, files))
    }

    /// For each card, the run that its status rests on, or else its latest.
    pub fn runs_of(&self, cards: &[Card]) -> Result<Vec<Option<Arc<Run>>>> {
        let mut known = HashMap::new();
        self.read(|rows| {
            let run_of = |Card { task, run, .. }: &Card| {
                let may_have_one = run.is_none() && (task.rests_on_evidence() || task.has_failed);
                let Some(id) = (if may_have_one { rows.latest_run(task.id)? } else { *run }) else { return Ok(None) };
                remembered(&mut known, id, || Ok(rows.run(id)?.map(Arc::new))).cloned()
            };
            cards.iter().map(run_of).collect()
        })
    }

    pub fn detail(&self, card: &Card, files: Option<&Snapshot>) -> Result<Detail> {
        let (run, scope) = (self.runs_of(std::slice::from_ref(card))?.pop().flatten(), Scope::of(&card.task));
        let files = files.filter(|_| card.task.rests_on_evidence());
        let mut changed = Vec::new();
        if let Some((run, files)) = run.as_ref().zip(files) {
            let seen = self.board.store.read(|db| manifest::load(db, u64::from_str_radix(&run.content, 16)?))?;
            changed.extend(scope.changed(&seen.into(), files).iter().map(|name| path_of(name).display().to_string()));
        }
        let unmatched = files.map(|files| scope.unmatched(files)).unwrap_or_default();
        let dependents = self.read(|rows| rows.dependents(card.task.id))?;
        Ok(Detail { run, changed, unmatched, dependents })
    }

    /// The latest, newest first.
    pub fn history(&self, task: Option<TaskId>, most: Option<u32>) -> Result<Vec<Happening>> {
        self.read(|rows| rows.history(task, most))
    }

    /// When the work on it was done. Whoever never claimed it is taken to have begun after their last move here.
    pub fn span_of(&self, task: &Task) -> Result<Option<Range<Timestamp>>> {
        let Some(claim) = &task.claim else { return Ok(None) };
        let start = match claim.is_late {
            true => self.read(|rows| rows.last_active(&claim.owner, claim.since))?.unwrap_or(Timestamp::MIN),
            false => claim.since,
        };
        Ok(Some(start..task.finished_at().unwrap_or(Timestamp::MAX)))
    }

    pub(super) fn view_in(&self, db: &Connection, files: Option<&Snapshot>) -> Result<View> {
        let (rows, mut known) = (self.rows(db), HashMap::new());
        let finding = |task: &Task| {
            let Some(basis) = files.map(|files| files.basis(task)) else { return Ok(None) };
            Ok(remembered(&mut known, basis, || rows.findings(basis))?.get(&task.id).copied())
        };
        View::new(Some(Heading::read(db, self.heading.id)?), rows.all()?, finding, |session| rows.is_live(session))
    }

    /// It releases every claim.
    pub(super) fn set_state(&self, db: &Connection, actor: &Actor, state: State) -> Result<()> {
        db.execute("UPDATE plans SET state = ? WHERE id = ?", (state.name(), self.heading.id.0))?;
        self.note(db, actor, None, "plan", state.name().into())?;
        let mut open = self.rows(db).all()?.into_iter().filter(|task| !task.is_finished());
        let actor = &Actor { is_forcing: true, ..actor.clone() };
        self.apply(db, actor, |update| open.try_for_each(|task| update.release(task).map(drop)))
    }

    pub(super) fn note(
        &self,
        db: &Connection,
        actor: &Actor,
        task: Option<TaskId>,
        action: &str,
        detail: String,
    ) -> Result<()> {
        self.rows(db).note(&Happening {
            task,
            at: Timestamp::now(),
            actor: actor.name.clone(),
            action: action.into(),
            detail,
        })
    }

    fn commit<T>(&self, actor: &Actor, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.board.write(change).map_err(|error| self.deny(actor, error))
    }

    fn update_in<T>(&self, db: &Connection, actor: &Actor, work: impl FnOnce(&mut Update) -> Result<T>) -> Result<T> {
        Heading::read(db, self.heading.id)?.ensure_active()?;
        if self.board.chosen.is_none() {
            self.board.keep_to(db, self.heading.id)?;
        }
        self.apply(db, actor, work)
    }

    pub(super) fn apply<T>(
        &self,
        db: &Connection,
        actor: &Actor,
        work: impl FnOnce(&mut Update) -> Result<T>,
    ) -> Result<T> {
        let (graph, dice) = (&mut self.rows(db), fastrand::Rng::new());
        let mut update = Update { graph, actor, now: Timestamp::now(), dice, notes: Vec::new() };
        let value = work(&mut update)?;
        update
            .notes
            .into_iter()
            .try_for_each(|(id, action, detail)| self.note(db, actor, Some(id), action, detail))
            .map(|()| value)
    }

    fn add_evidence(
        &self,
        db: &Connection,
        actor: &Actor,
        task: &Task,
        Evidence { id, run, basis }: Evidence,
    ) -> Result<()> {
        self.rows(db).add_evidence(task.id, basis, id, run.passed())?;
        let detail = match task.judge() {
            Judge::Shell => format!("`{}`: {}", text::headline(&run.command, 200), run.ending()),
            _ => text::headline(&run.output, 200),
        };
        self.rows(db).file_verdict(task, id)?;
        let action = if !run.passed() {
            "failed"
        } else if task.is_finished() {
            "verified"
        } else {
            "passed"
        };
        self.note(db, actor, Some(task.id), action, detail)
    }

    /// In one transaction, or SQLite would take its locks again for each task.
    fn read<T>(&self, query: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
        self.board.store.read(|db| query(&self.rows(&*db.unchecked_transaction()?)))
    }

    fn rows<'a>(&'a self, db: &'a Connection) -> Rows<'a> {
        Rows { db, plan: self.heading.id, board: &self.board }
    }
}

fn remembered<K: Eq + Hash, V>(known: &mut HashMap<K, V>, key: K, read: impl FnOnce() -> Result<V>) -> Result<&V> {
    Ok(match known.entry(key) {
        Entry::Occupied(found) => found.into_mut(),
        Entry::Vacant(unknown) => unknown.insert(read()?),
    })
}

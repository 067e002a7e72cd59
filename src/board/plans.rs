//! A board's plans: which one is current, and their life from new to archived.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use rusqlite::{Connection, Params, params};
use serde::Serialize;

use super::denial::Code;
use super::plan::Plan;
use super::rules::list;
use super::scope::Snapshot;
use super::task::Actor;
use super::{Board, View};
use crate::protocol::PlanId;
use crate::store::bodies;
use crate::util::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Heading {
    pub id: PlanId,
    pub name: String,
    pub state: State,
}

/// Only an active plan can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Active,
    Suspended,
    Completed,
    Abandoned,
    Archived,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Use,
    Suspend,
    Complete,
    Abandon,
    Archive,
    Reopen,
}

impl State {
    const ALL: [Self; 5] = [Self::Active, Self::Suspended, Self::Completed, Self::Abandoned, Self::Archived];

    pub fn name(self) -> &'static str {
        ["active", "suspended", "completed", "abandoned", "archived"][self as usize]
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Active | Self::Suspended)
    }
}

impl Heading {
    pub fn ensure_active(&self) -> Result<()> {
        let (Self { id, name, state }, verb) = (self, if self.state.has_ended() { "reopen" } else { "use" });
        let message =
            || format!("the plan \"{name}\" is {}; `kitty lkb plan {verb} {id}` takes it up again", state.name());
        ensure!(*state == State::Active, Code::PlanNotActive.deny(None, message()));
        Ok(())
    }

    pub(super) fn read(db: &Connection, id: PlanId) -> Result<Self> {
        headings(db, "id = ?", [id.0])?.pop().ok_or_else(no_plan)
    }
}

impl Board {
    /// Oldest first.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        let found = self.store.read(|db| headings(db, "project = ? ORDER BY id", [self.project.0]))?;
        Ok(found.into_iter().map(|heading| self.open(heading)).collect())
    }

    pub fn current(&self) -> Result<Option<Plan>> {
        Ok(self.store.read(|db| self.current_in(db))?.map(|heading| self.open(heading)))
    }

    /// For work on tasks that should be there already.
    pub fn current_with_tasks(&self) -> Result<Plan> {
        self.current()?.ok_or_else(no_tasks)
    }

    pub fn plan(&self, id: PlanId) -> Result<Plan> {
        self.store.read(|db| Heading::read(db, id)).map(|heading| self.open(heading))
    }

    /// By its name or number, or else the current one.
    pub fn plan_named(&self, name: Option<&str>) -> Result<Plan> {
        let Some(name) = name.map(str::trim) else { return self.current()?.ok_or_else(no_plan) };
        let condition = "project = ?1 AND (name = ?2 OR id = ?2) ORDER BY name = ?2";
        let found = self.store.read(|db| headings(db, condition, params![self.project.0, name]))?.pop();
        let message = || format!("there is no plan \"{}\"; `lkb plan list` shows them", text::headline(name, 60));
        found.map(|heading| self.open(heading)).ok_or_else(|| Code::PlanNotFound.deny(None, message()))
    }

    /// It becomes the current one.
    pub fn new_plan(&self, actor: &Actor, name: Option<&str>) -> Result<Plan> {
        let name = name.map(|name| text::headline(&self.secrets.redact(name), 100)).filter(|name| !name.is_empty());
        self.write(|db| self.create(db, actor, name))
    }

    /// `files` is needed only to complete a plan that has evidence.
    pub fn move_plan(&self, actor: &Actor, plan: &Plan, step: Move, files: Option<&Snapshot>) -> Result<Plan> {
        self.write(|db| {
            let mut heading = Heading::read(db, plan.heading.id)?;
            let state = match step {
                Move::Use | Move::Reopen => State::Active,
                Move::Suspend => State::Suspended,
                Move::Complete => State::Completed,
                Move::Abandon => State::Abandoned,
                Move::Archive => State::Archived,
            };
            if heading.state.has_ended() && heading.state != state && !matches!(step, Move::Reopen | Move::Archive) {
                heading.ensure_active()?;
            }
            if state == State::Completed {
                ensure_all_good(&plan.view_in(db, files)?)?;
            }
            if state == State::Active {
                self.choose(db, heading.id)?;
            }
            if state != std::mem::replace(&mut heading.state, state) {
                plan.set_state(db, actor, state)?;
            }
            Ok(self.open(heading))
        })
    }

    pub(super) fn plan_to_add_to(&self, actor: &Actor) -> Result<Plan> {
        self.store.write(|db| match self.current_in(db)?.filter(|heading| !heading.state.has_ended()) {
            Some(heading) => Ok(self.open(heading)),
            None => self.create(db, actor, None),
        })
    }

    /// A session and a workspace keep to the plan that they first wrote to, until they are given another. Answering a
    /// flow is no such choice.
    pub(super) fn keep_to(&self, db: &Connection, plan: PlanId) -> Result<()> {
        if db.prepare_cached("SELECT 1 FROM plans WHERE id = ? AND course IS NOT NULL")?.exists([plan.0])? {
            return Ok(());
        }
        let session = self.session.as_ref().map(|session| &session.0);
        db.prepare_cached("UPDATE sessions SET plan = ? WHERE id = ? AND plan IS NULL")?
            .execute(params![plan.0, session])?;
        db.prepare_cached("UPDATE workspaces SET plan = ? WHERE id = ? AND plan IS NULL")?
            .execute([plan.0, self.workspace.0])?;
        Ok(())
    }

    /// Makes it the session's current plan, and leaves the workspace's.
    pub fn follow(&self, plan: PlanId) -> Result<()> {
        self.write(|db| self.bind(db, plan))
    }

    fn bind(&self, db: &Connection, plan: PlanId) -> Result<()> {
        let session = self.session.as_ref().map(|session| &session.0);
        Ok(_ = db.execute("UPDATE sessions SET plan = ? WHERE id = ?", params![plan.0, session])?)
    }

    fn choose(&self, db: &Connection, plan: PlanId) -> Result<()> {
        self.bind(db, plan)?;
        db.execute("UPDATE workspaces SET plan = ? WHERE id = ?", [plan.0, self.workspace.0])?;
        Ok(())
    }

    /// From now on this workspace has only the plans that are made in it, and no other takes those up by itself.
    pub fn set_apart(&self) -> Result<()> {
        self.write(|db| Ok(_ = db.execute("UPDATE workspaces SET is_apart = 1 WHERE id = ?", [self.workspace.0])?))
    }

    /// The session's unless that has ended, else the workspace's, else the main worktree's, else the newest.
    fn current_in(&self, db: &Connection) -> Result<Option<Heading>> {
        let condition = "id = coalesce(?4,
            (SELECT plan FROM sessions s JOIN plans p ON p.id = plan
             WHERE s.id = ?1 AND project = ?3 AND state IN ('active', 'suspended')),
            (SELECT plan FROM workspaces w JOIN plans p ON p.id = plan
             WHERE w.id IN (?2, ?3) AND project = ?3 AND (w.id = ?2 OR NOT (SELECT is_apart FROM workspaces WHERE id = ?2))
             ORDER BY w.id = ?2 DESC),
            (SELECT 0 FROM workspaces WHERE id = ?2 AND is_apart),
            (SELECT max(id) FROM plans WHERE project = ?3 AND course IS NULL AND NOT is_apart))";
        let session = self.session.as_ref().map(|session| &session.0);
        Ok(headings(db, condition, params![session, self.workspace.0, self.project.0, self.chosen.map(|plan| plan.0)])?
            .pop())
    }

    fn create(&self, db: &Connection, actor: &Actor, name: Option<String>) -> Result<Plan> {
        let taken = headings(db, "project = ?", [self.project.0])?;
        let is_free = |name: &String| !taken.iter().any(|other| other.name.eq_ignore_ascii_case(name));
        let name =
            name.or((taken.len() + 1..).map(|number| format!("Plan {number}")).find(is_free)).unwrap_or_default();
        let message =
            || format!("there is a plan \"{name}\" already; choose another name, or take it up with `lkb plan use`");
        ensure!(is_free(&name), Code::DuplicatePlan.deny(None, message()));
        let plan = self.insert(db, actor, name)?;
        self.choose(db, plan.heading.id).map(|()| plan)
    }

    /// With a number after it, if need be.
    pub(super) fn free_name(&self, db: &Connection, wanted: &str) -> Result<String> {
        let sql = "SELECT json_quote(lower(name)) FROM plans WHERE project = ?";
        let taken = HashSet::<String>::from_iter(bodies(db, sql, [self.project.0])?);
        let mut names = [wanted.to_owned()].into_iter().chain((2..).map(|number| format!("{wanted} ({number})")));
        Ok(names.find(|name| !taken.contains(&name.to_ascii_lowercase())).unwrap_or_default())
    }

    pub(super) fn insert(&self, db: &Connection, actor: &Actor, name: String) -> Result<Plan> {
        let sql = "INSERT INTO plans (project, name, state, is_apart)
                   VALUES (?, ?, ?, (SELECT is_apart FROM workspaces WHERE id = ?)) RETURNING id";
        let id = PlanId(db.query_row(
            sql,
            params![self.project.0, name, State::Active.name(), self.workspace.0],
            |row| row.get(0),
        )?);
        let plan = self.open(Heading { id, name, state: State::Active });
        plan.note(db, actor, None, "plan", "made".into()).map(|()| plan)
    }

    fn open(&self, heading: Heading) -> Plan {
        Plan { board: self.clone(), heading }
    }
}

fn headings(db: &Connection, condition: &str, values: impl Params) -> Result<Vec<Heading>> {
    let mut query = db.prepare_cached(&format!("SELECT id, name, state FROM plans WHERE {condition}"))?;
    let found = query.query_map(values, |row| {
        let name = row.get_ref(2)?.as_str()?;
        let state = State::ALL.into_iter().find(|state| state.name() == name).unwrap_or(State::Suspended);
        Ok(Heading { id: PlanId(row.get(0)?), name: row.get(1)?, state })
    })?;
    Ok(found.collect::<Result<_, _>>()?)
}

fn ensure_all_good(view: &View) -> Result<()> {
    let wanting = Vec::from_iter(view.cards.iter().filter(|card| !card.status.is_good()).map(|card| card.task.id));
    let message = || {
        format!("not done or verified: {}; complete, revalidate or delete those, or abandon the plan", list(&wanting))
    };
    ensure!(wanting.is_empty(), Code::OpenTasks.deny(None, message()));
    Ok(())
}

pub fn no_tasks() -> anyhow::Error {
    Code::TaskNotFound.deny(None, "the board has no tasks yet; add one")
}

fn no_plan() -> anyhow::Error {
    Code::PlanNotFound.deny(None, "there is no plan yet; adding a task makes one")
}

//! What a flow leaves on the board besides plain tasks. All of these are stored formats.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::fields::NewTask;
use super::plan::Plan;
use super::plans::State;
use super::task::Actor;
use super::{Board, Scope};
use crate::protocol::{PlanId, TaskId, any_path};
use crate::store::bodies;
use crate::store::workspaces::WorkspaceId;
use crate::util::text;

/// What makes a task a step of a flow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub act: Act,
    pub model: Option<String>,
    /// A command whose output its agent is given.
    pub input: Option<String>,
    /// The commit that its reviewer compares the files with.
    pub against: Option<String>,
    pub back: Option<Back>,
    /// It needs an agent only when a failure has come back to it.
    pub is_on_demand: bool,
    /// How often it has been opened again by a failure further on.
    pub returns: u8,
    /// Why it is to be done again.
    pub feedback: Option<String>,
    /// What its agent said, for the steps that follow. Or why kitty could not do it.
    pub answer: Option<String>,
}

/// All but the first are kitty's own to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    #[default]
    Work,
    /// Nothing but its check, if it has one.
    Check,
    Run(String),
    Gate,
    /// The gate, and then a commit.
    Commit,
    /// Makes cards of the tasks and the requirements in this folder's documents.
    Cards(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Back {
    /// A label.
    pub to: String,
    pub times_left: u8,
}

/// One run of a flow, which is one plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    pub flow: String,
    /// Of its documents' folder, and of its worktree.
    pub name: String,
    pub goal: String,
    /// A digest of all that was asked for.
    pub order: u64,
    pub workspace: WorkspaceId,
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    /// It has a worktree of its own, and stays on the board when it is done.
    pub is_lasting: bool,
    /// With more than one, each that writes has a worktree.
    pub workers: usize,
    /// For a review that an outside author answers: how many it may have.
    pub rounds: Option<u8>,
    /// The folder of any roles that came with its file.
    pub roles: Option<String>,
    pub fence: Option<Fence>,
    pub variant: Option<VariantId>,
    pub cycle: Option<Cycle>,
    pub began: Timestamp,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VariantId(pub i64);

/// The only files that agents may change. With no paths, it only keeps them from Git.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fence {
    pub paths: Vec<String>,
    /// The label of the task that lifts it. Until then it holds the lead too, and no command can write.
    pub until: Option<String>,
    /// What the person has approved, and so is not for a later step to change.
    #[serde(skip)]
    pub closed: Vec<String>,
}

/// Where a loop has got to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cycle {
    pub terms: Terms,
    /// A digest of the order that began the loop.
    pub order: u64,
    pub number: u32,
    pub follows: Option<PlanId>,
    /// The plan that it takes its tasks from, and the one in hand.
    pub backlog: PlanId,
    pub task: TaskId,
    /// HEAD when it began, and at the last deeper review.
    pub head: String,
    pub reviewed: String,
    /// A task for each cycle that has failed.
    pub failures: Vec<TaskId>,
    /// How many in a row have.
    pub barren: u8,
    pub loop_began: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Terms {
    /// Stop after this many cycles [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub cycles: Option<u32>,
    /// Begin no cycle after this long
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub minutes: Option<u32>,
    /// A file, folder or glob that may be changed; can be repeated [default: all]
    #[arg(long = "path", value_name = "GLOB")]
    pub paths: Vec<String>,
    /// A command whose output each cycle's first step is given
    #[arg(long, value_name = "CMD")]
    pub input: Option<String>,
    /// Cycles from one deeper review to the next; 0 is never [default: 5]
    #[arg(long, value_name = "N")]
    pub review_every: Option<u32>,
    /// A command to run after each cycle that succeeds; can be repeated
    #[arg(long, value_name = "CMD")]
    pub after: Vec<String>,
    /// Push each commit, and open or update the pull request
    #[arg(long)]
    pub push: bool,
    /// Try the flow's variants
    #[arg(long)]
    pub evolve: bool,
    /// Another flow to repeat, by its name or its file
    #[arg(long, value_name = "FLOW")]
    pub flow: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub is_complete: bool,
    /// Of all the times that its checks were run.
    pub passed: u32,
    pub failed: u32,
    pub dollars: f64,
    pub seconds: f64,
}

impl Fence {
    pub fn admits(&self) -> impl Fn(&std::path::Path) -> bool + use<> {
        let (open, closed) =
            (Scope::new(&self.paths).ok(), Scope::new(&self.closed).ok().filter(|_| !self.closed.is_empty()));
        move |path| {
            open.as_ref().is_some_and(|open| open.covers(path))
                && !closed.as_ref().is_some_and(|closed| closed.covers(path))
        }
    }

    pub fn explain(&self) -> String {
        let until = if self.until.is_some() { " until the user has approved them" } else { "" };
        let open =
            (!self.paths.is_empty()).then(|| format!("only {} may be changed{until}", text::some_of(&self.paths, 10)));
        let closed = (!self.closed.is_empty())
            .then(|| format!("what the user has approved must stay as it is: {}", text::some_of(&self.closed, 10)));
        Vec::from_iter(open.into_iter().chain(closed)).join(", and ")
    }
}

impl Board {
    /// It becomes the workspace's current plan, unless that is one of the person's own.
    pub fn launch(&self, title: &str, course: &Course, tasks: Vec<NewTask>) -> Result<Plan> {
        let (actor, title) = (Actor::user(), text::headline(&self.secrets.redact(title), 80));
        let own = self.current()?.filter(|plan| plan.heading.state == State::Active && !course.is_lasting);
        let own = own.filter(|plan| plan.course().is_ok_and(|course| course.is_none())).map(|plan| plan.heading.id);
        self.write(|db| {
            let plan = self.insert(db, &actor, self.free_name(db, &title)?)?;
            plan.save_course(db, course)?;
            let current = own.or(course.cycle.as_ref().map(|cycle| cycle.backlog)).unwrap_or(plan.heading.id);
            db.execute("UPDATE workspaces SET plan = ? WHERE id = ?", [current.0, self.workspace.0])?;
            plan.apply(db, &actor, |update| update.add(tasks)).map(|_| plan)
        })
    }

    /// Oldest first.
    pub fn courses(&self) -> Result<Vec<(PlanId, Course)>> {
        let sql = "SELECT json_array(id, json(course)) FROM plans WHERE project = ? AND course IS NOT NULL ORDER BY id";
        self.store.read(|db| bodies(db, sql, [self.project.0]))
    }

    /// Of this workspace's flows, and the plans that belong to no flow.
    pub fn last_reviewed(&self) -> Result<Option<Plan>> {
        let sql = "SELECT json_quote(plan) FROM verdicts JOIN plans ON plans.id = plan JOIN runs ON runs.id = run
                   WHERE project = ?1 AND coalesce(course ->> 'workspace', ?2) = ?2 AND body ->> 'review' IS NOT NULL
                   ORDER BY run DESC LIMIT 1";
        self.store
            .read(|db| bodies(db, sql, [self.project.0, self.workspace.0]))?
            .pop()
            .map(|id| self.plan(id))
            .transpose()
    }

    /// Those of this workspace's flows, lifted or not.
    pub fn fences(&self) -> Result<Vec<(PlanId, Fence)>> {
        let sql = "SELECT json_array(id, course -> 'fence') FROM plans
                   WHERE course ->> 'workspace' = ? AND state = 'active' AND course ->> 'fence' IS NOT NULL";
        self.store.read(|db| bodies(db, sql, [self.workspace.0]))
    }
}

impl Plan {
    pub fn board(&self) -> &Board {
        &self.board
    }

    pub fn course(&self) -> Result<Option<Course>> {
        let sql = "SELECT course FROM plans WHERE id = ? AND course IS NOT NULL";
        Ok(self.board.store.read(|db| bodies(db, sql, [self.heading.id.0]))?.pop())
    }

    pub fn set_course(&self, course: &Course) -> Result<()> {
        self.board.write(|db| self.save_course(db, course))
    }

    fn save_course(&self, db: &rusqlite::Connection, course: &Course) -> Result<()> {
        let values = params![serde_json::to_string(course)?, self.heading.id.0];
        Ok(_ = db.execute("UPDATE plans SET course = ? WHERE id = ?", values)?)
    }
}

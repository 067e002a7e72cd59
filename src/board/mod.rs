//! LKB, the task board: rules and rows. It runs nothing; `check` does that.
//!
//! A project has one [`Board`], which holds [`Plan`]s. A task's status is never stored. It follows from the task, its
//! prerequisites, who is alive, and whether there is evidence for the files as they are in the workspace that asks.

mod course;
mod denial;
mod exchange;
mod fields;
mod manifest;
mod names;
mod outline;
mod plan;
mod plans;
mod review;
mod rows;
mod rules;
mod scope;
mod task;
mod view;
pub mod words;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
pub use course::{Act, Back, Course, Cycle, Ending, Fence, Step, Terms, VariantId};
pub use denial::{Code, Denial};
pub use exchange::{Exported, LARGEST_IMPORT, export, import};
pub use fields::{Fields, NewTask, Origin, Patch};
pub use plan::{Evidence, Happening, Plan, Ruling, Run, RunId};
pub use plans::{Heading, Move, State, no_tasks};
pub use review::{Concern, Review};
pub use rules::{Update, already_resolved, list};
pub use scope::{Basis, Scope, Snapshot};
pub use task::{Actor, Author, Check, Judge, Stage, Status, Task};
pub use view::{Card, Detail, View};

use crate::config::{Config, Paths, Secrets};
use crate::protocol::{PlanId, SessionId, TaskRef};
use crate::store::lock::SessionLock;
use crate::store::workspaces::WorkspaceId;
use crate::store::{Connection, Store, sessions};
use crate::util::{fs, text};

/// A project's board, as one workspace and perhaps one session see it.
#[derive(Clone)]
pub struct Board {
    store: Store,
    paths: Paths,
    secrets: Arc<Secrets>,
    pub project: WorkspaceId,
    pub workspace: WorkspaceId,
    session: Option<SessionId>,
    /// In place of whichever is current.
    chosen: Option<PlanId>,
}

impl Board {
    pub fn new(
        config: &Config,
        store: Store,
        [project, workspace]: [WorkspaceId; 2],
        session: Option<SessionId>,
    ) -> Self {
        Self {
            store,
            paths: config.paths.clone(),
            secrets: config.secrets.clone(),
            project,
            workspace,
            session,
            chosen: None,
        }
    }

    pub fn origin(&self, author: Author) -> Origin<'_> {
        Origin { author, paths: &self.paths, secrets: &self.secrets }
    }

    /// The same board, with paths and checks taken from the workspace's root.
    pub fn at_root(&self) -> Self {
        self.moved_to(Paths { folder: self.paths.workspace.clone(), ..self.paths.clone() })
    }

    /// The same board and the same current plan, from other files.
    pub fn moved_to(&self, paths: Paths) -> Self {
        Self { paths, ..self.clone() }
    }

    pub fn in_workspace(self, workspace: WorkspaceId) -> Self {
        Self { workspace, session: None, chosen: None, ..self }
    }

    pub fn on_plan(self, chosen: Option<PlanId>) -> Self {
        Self { chosen, ..self }
    }

    /// Something in this folder changes after every update, by any process.
    pub fn bell(&self) -> Result<PathBuf> {
        let folder = self.paths.home.join("boards").join(self.project.0.to_string());
        Ok(fs::create_private_dir(&folder).map(|()| folder)?)
    }

    pub fn is_live(&self, session: &SessionId) -> bool {
        SessionLock::is_held(&self.paths, session)
    }

    /// Adds them to the current plan, or to a new one if that has ended or there is none.
    pub fn add(&self, actor: &Actor, batch: Vec<NewTask>) -> Result<(Plan, Vec<Task>)> {
        let plan = self.plan_to_add_to(actor)?;
        plan.update(actor, |update| update.add(batch)).map(|tasks| (plan, tasks))
    }

    /// With no name, the best task that is ready.
    pub fn claim(&self, actor: &Actor, name: Option<&str>, revision: Option<u32>) -> Result<Task> {
        match (name, self.current()?) {
            (None, Some(plan)) => plan.update(actor, |update| update.claim_best()),
            (None, None) => Err(Code::NoReadyTask.deny(None, "the board has no tasks yet; add one")),
            (Some(name), _) => {
                self.current_with_tasks()?.update(actor, |update| update.claim(update.task_at(name, revision)?))
            }
        }
    }

    /// The task for a request and its check. The same request again takes up the same task, and so does
    /// the same check in a session whose goal is unmet.
    pub fn goal(&self, actor: &Actor, request: &str, check: String) -> Result<TaskRef> {
        let subject = text::headline(request, 100);
        let description = (subject != request.trim()).then(|| text::both_ends(request, 4000).into_owned());
        let new = Fields { subject: Some(subject), description, check: Some(check), ..Fields::default() }
            .into_task(self.origin(actor.kind))?;
        let plan = self.plan_to_add_to(actor)?;
        let unmet =
            self.session.as_ref().map_or(Ok(None), |session| self.store.read(|db| sessions::goal(db, session)))?;
        let task = plan.update(actor, |update| {
            let unmet = unmet.filter(|goal| goal.plan == plan.heading.id).map(|goal| goal.task);
            for id in unmet.into_iter().chain(update.graph.named(&new.task.subject)?) {
                let Some(task) = update.graph.find(id)? else { continue };
                let is_plain = task.after.is_empty()
                    && task.paths.is_empty()
                    && update.graph.holder(&task).is_none_or(|claim| claim.lease == self.session);
                if is_plain
                    && task.check == new.task.check
                    && (unmet == Some(id) || task.description == new.task.description)
                {
                    return Ok(id);
                }
            }
            Ok(update.add(vec![new])?[0].id)
        })?;
        Ok(TaskRef { plan: plan.heading.id, task })
    }

    /// A card for each numbered step of a plan that has been accepted, each after the one before.
    pub fn add_outline(&self, actor: &Actor, markdown: &str) -> Result<Vec<Task>> {
        let steps = outline::steps(markdown).into_iter().map(|step| step.into_task(self.origin(actor.kind)));
        let steps = steps.collect::<Result<Vec<_>>>()?;
        if steps.is_empty() { Ok(Vec::new()) } else { Ok(self.add(actor, steps)?.1) }
    }

    fn write<T>(&self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let value = self.store.write(change)?;
        // Only live views depend on this, so the update stands without it.
        self.bell().map(|folder| std::fs::write(folder.join("changed"), "")).ok();
        Ok(value)
    }
}

//! The life of plans.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};

use super::Lkb;
use crate::board::{Move, Plan};
use crate::commands::{Invocation, table};
use crate::util::text;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the plan that commands and agents here work on
    Current,
    /// List the project's plans
    List,
    /// Start an empty plan, and make it the current one
    New { name: Vec<String> },
    /// Make a plan the current one, and resume it if it is suspended
    Use { name: String },
    /// Set a plan aside, which releases its claims
    Suspend(Which),
    /// End a plan whose tasks are all done or verified
    Complete(Which),
    /// End a plan unfinished
    Abandon(Which),
    /// End a plan, and leave it out of the workbench's list
    Archive(Which),
    /// Take up a plan that has ended
    Reopen(Which),
}

#[derive(Debug, clap::Args)]
pub struct Which {
    /// A plan's name or number [default: the current one]
    name: Option<String>,
}

impl Lkb {
    pub(super) fn change_plan(&self, command: Command, call: &mut Invocation) -> Result<()> {
        let (step, name) = match command {
            Command::List => return self.list_plans(call),
            Command::Current => return show(self.board.current()?.as_ref(), call),
            Command::New { name } => {
                return show(Some(&self.board.new_plan(&self.actor, Some(&name.join(" ")))?), call);
            }
            Command::Use { name } => (Move::Use, Some(name)),
            Command::Suspend(which) => (Move::Suspend, which.name),
            Command::Complete(which) => (Move::Complete, which.name),
            Command::Abandon(which) => (Move::Abandon, which.name),
            Command::Archive(which) => (Move::Archive, which.name),
            Command::Reopen(which) => (Move::Reopen, which.name),
        };
        let plan = self.board.plan_named(name.as_deref())?;
        let files = if step == Move::Complete { self.runtime.files_for(&plan)? } else { None };
        show(Some(&self.board.move_plan(&self.actor, &plan, step, files.as_ref())?), call)
    }

    fn list_plans(&self, call: &mut Invocation) -> Result<()> {
        let (current, mut listed, mut rows) =
            (self.board.current()?.map(|plan| plan.heading.id), Vec::<Value>::new(), Vec::new());
        for plan in self.board.plans()? {
            let (heading, count) = (&plan.heading, plan.size()?);
            let (id, is_current) = (heading.id, Some(heading.id) == current);
            listed.push(json!({ "id": id, "name": heading.name, "state": heading.state, "tasks": count, "current": is_current }));
            let mark = if is_current { "*" } else { " " };
            rows.push([
                format!("{mark} {id}"),
                heading.name.clone(),
                heading.state.name().into(),
                text::count(count, "task"),
            ]);
        }
        call.report(&listed, || if rows.is_empty() { NO_PLAN.into() } else { table(rows) })
    }
}

const NO_PLAN: &str = "There is no plan yet. Adding a task makes one.";

fn show(plan: Option<&Plan>, call: &mut Invocation) -> Result<()> {
    let heading = plan.map(|plan| &plan.heading);
    call.report(&heading, || {
        heading.map_or(NO_PLAN.into(), |plan| format!("{}  {}  {}", plan.id, plan.name, plan.state.name()))
    })
}

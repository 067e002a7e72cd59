//! Flows, and the commands that are built on one.

mod agents;
mod evolve;
mod files;
pub mod review;
mod sop;
pub mod spec;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::json;

use super::Invocation;
use crate::board::{Judge, Terms};
use crate::flow::{Flow, Launched, Order};
use crate::protocol::{self, PlanId};
use crate::runtime::Runtime;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List, check or run flows: fixed steps with roles and checks
    Flow(files::Args),
    /// Agree on requirements, a design and tasks, and then have them carried out
    Spec(spec::Args),
    /// Have a second agent review changes or a plan, and an author answer it
    Review(review::Args),
    /// Work through the board unattended, one reviewed commit at a time
    #[command(visible_alias = "ralph")]
    Loop(LoopArgs),
    /// Make, compare and promote variants of a flow's models and prompts
    Evolve(evolve::Args),
    /// Turn a written procedure into roles, a flow and a skill
    #[command(subcommand)]
    Sop(sop::Command),
    /// List the other agents that can do a role's work
    Agents,
}

#[derive(Debug, clap::Args)]
pub struct LoopArgs {
    /// A task to add to the board first
    #[arg(value_name = "GOAL")]
    task: Vec<String>,
    /// Show what a cycle would be, and call no model
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    terms: Terms,
}

/// A plan that is on the board, and needs a session to run it.
pub struct Due {
    pub plan: PlanId,
    /// It has questions for the person.
    pub wants_screen: bool,
    /// Where its reviews are to be saved afterwards.
    pub history: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, call: &mut Invocation<'_>) -> Result<Option<Due>> {
        match self {
            Self::Flow(args) => files::run(args, call).await,
            Self::Spec(args) => spec::run(args, call).await,
            Self::Review(args) => review::run(args, call).await,
            Self::Loop(LoopArgs { task, dry_run, terms }) => {
                let mut flow = Flow::load(&call.paths, terms.flow.as_deref().unwrap_or("loop"))?;
                ensure!(
                    flow.steps().iter().any(|step| step.commit),
                    "{} has no step with commit = true, which a loop needs",
                    flow.name
                );
                flow.body.repeats = true;
                let order = Order { goal: task.join(" "), terms, ..Order::default() };
                if dry_run {
                    files::rehearse(&flow, &order, call).map(|()| None)
                } else {
                    launch(&flow, &order, call).await
                }
            }
            Self::Evolve(args) => evolve::run(args, call).await.map(|()| None),
            Self::Sop(command) => sop::run(command, call).await.map(|()| None),
            Self::Agents => agents::run(call).map(|()| None),
        }
    }

    /// In the session that it was typed in.
    pub(super) async fn run_here(self, call: &mut Invocation<'_>) -> Result<()> {
        let (Some(due), Some(live)) = (self.run(call).await?, call.live.clone()) else { return Ok(()) };
        let course = call.runtime()?.board(None)?.plan(due.plan)?.course()?.unwrap_or_default();
        if course.folder != call.paths.workspace {
            let how = if course.flow == spec::FLOW {
                format!("spec open {}", course.name)
            } else {
                format!("lkb run --plan {}", due.plan)
            };
            return call.say(&format!("A session keeps to its own folder, so run `kitty {how}` in a shell."));
        }
        due.history.iter().try_for_each(|_| call.say("When it has ended, `/review history --save FILE` saves it."))?;
        live.send(protocol::Command::RunPlan { plan: Some(due.plan), workers: None }).await
    }
}

async fn launch(flow: &Flow, order: &Order, call: &mut Invocation<'_>) -> Result<Option<Due>> {
    let runtime = call.runtime()?;
    let missing = files::missing(flow, order, &runtime)?;
    ensure!(missing.agents.is_empty(), "{}", missing.agents.join("\n"));
    let Some(Launched { plan, notes, .. }) = runtime.launch(flow, order, &call.cancel).await? else {
        let words = "The board has no task that is ready. Add some with `kitty lkb add`, or give the loop a goal.";
        return call.report(&json!({ "plan": null }), || words.into()).map(|()| None);
    };
    notes.iter().try_for_each(|note| call.remark(note))?;
    due(&runtime, plan).map(Some)
}

fn due(runtime: &Runtime, plan: PlanId) -> Result<Due> {
    let wants_screen = runtime.board(None)?.plan(plan)?.tasks()?.iter().any(|task| task.judge() == Judge::Person);
    Ok(Due { plan, wants_screen, history: None })
}

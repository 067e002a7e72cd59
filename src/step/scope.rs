//! Where an agent's calls take place.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::sync::{broadcast, watch};

use super::{Gate, Protector, Shell};
use crate::board::{Actor, Board, Course, Fence, Heading, Judge, Plan};
use crate::config::{Config, Hook, Paths, Secrets};
use crate::crew::{Crew, Member};
use crate::mcp::Hub;
use crate::memory::Memory;
use crate::net::Web;
use crate::protocol::{Delivery, Event, Mode, PlanId, Protection, SessionId, Status};
use crate::store::Store;

/// The tool that hands a turn to another agent's program. No model is offered it.
pub const DELEGATE: &str = "delegate";

/// A session's agents share one shell, and those in one workspace share its gate and its checkpoints too.
#[derive(Clone)]
pub struct Scope {
    pub session: SessionId,
    /// For a child agent: itself, as it was when its spell of work began.
    pub member: Option<Arc<Member>>,
    pub config: Arc<Config>,
    pub store: Store,
    pub paths: Paths,
    pub secrets: Arc<Secrets>,
    pub gate: Arc<Gate>,
    pub shell: Arc<Shell>,
    pub protector: Protector,
    pub board: Board,
    pub crew: Crew,
    pub hub: Arc<Hub>,
    pub web: Arc<Web>,
    pub hooks: Vec<Hook>,
    pub events: broadcast::Sender<Event>,
    pub status: watch::Sender<Status>,
}

impl Scope {
    /// Read at each call, since the person can change the lead's in mid-turn.
    pub fn mode(&self) -> Mode {
        let lead = self.crew.status.borrow().mode;
        self.member.as_ref().and_then(|member| member.role.mode).map_or(lead, |most| most.min(lead))
    }

    pub fn has_board(&self) -> bool {
        self.crew.status.borrow().has_board
    }

    /// Whether its agent has this tool. A teammate can always write to others, and a worker always has the board.
    pub fn offers(&self, tool: &str) -> bool {
        let is_in_role = |member: &Arc<Member>| {
            let is_needed = tool == "agent" && member.is_teammate || tool == "task" && member.is_dispatched;
            is_needed || member.role.tools.as_ref().is_none_or(|tools| tools.iter().any(|name| name == tool))
        };
        self.member.as_ref().is_none_or(is_in_role) && tool != DELEGATE && (tool != "task" || self.has_board())
    }

    /// If it is awaited, its report wakes the lead.
    pub fn start_run(&self, plan: Option<PlanId>, workers: Option<usize>, is_awaited: bool) -> Result<()> {
        ensure!(self.mode() != Mode::ReadOnly, "nothing can be changed in read-only mode, so choose another first");
        let plan = self.board.clone().on_plan(plan).current_with_tasks()?;
        let (Heading { id, name, .. }, course) = (&plan.heading, plan.course()?);
        plan.heading.ensure_active()?;
        if let Some(Course { workspace, folder, .. }) = &course {
            ensure!(*workspace == self.board.workspace, "that flow was begun in {}; run it there", folder.display());
        }
        // A flow's steps may share their files, so it says how many can work at once.
        self.crew.start_run(
            *id,
            &format!("Run {name}"),
            course.as_ref().map(|course| course.workers).or(workers),
            is_awaited,
        )?;
        course.map_or(Ok(()), |_| self.board.follow(*id))
    }

    /// What a flow holds its agent to.
    pub async fn fence(&self) -> Result<Option<Fence>> {
        let mut found = None;
        for (plan, fence) in self.board.fences()? {
            let stands = match &fence.until {
                Some(label) => !self.is_past(&self.board.plan(plan)?, label).await?,
                None => self.member.is_some() && self.crew.run()?.is_some_and(|run| run.plan == plan),
            };
            found = found.or(stands.then_some(fence));
        }
        let Some(step) = self.member.as_ref().and_then(|member| member.step) else { return Ok(found) };
        let approvals = self.board.plan(step.plan)?.approved_before(step.task)?;
        let closed = Vec::from_iter(BTreeSet::from_iter(approvals.into_iter().flat_map(|task| task.paths)));
        Ok(if closed.is_empty() { found } else { Some(Fence { closed, ..found.unwrap_or_default() }) })
    }

    /// A step's agent is never set to work while an approval before it has lapsed, so only the lead needs the files.
    async fn is_past(&self, plan: &Plan, label: &str) -> Result<bool> {
        let Ok(task) = plan.task(label) else { return Ok(true) };
        if !task.is_settled()
            || task.judge() != Judge::Person
            || task.paths.is_empty()
            || self.member.iter().any(|member| member.step.is_some())
        {
            return Ok(task.is_settled());
        }
        Ok(plan.passed(&task, &self.protector.contents().await?.into())? == Some(true))
    }

    pub fn memory(&self) -> Memory {
        Memory::new(&self.config, self.store.clone(), self.board.project)
    }

    /// Its claims last while its lead's session is open.
    pub fn actor(&self) -> Actor {
        let lead = Actor::agent(&self.crew.lead);
        Actor { name: self.member.as_ref().map_or(lead.name.clone(), |member| member.name.clone()), ..lead }
    }

    pub async fn protection(&self) -> Result<Protection> {
        let protection = self.shell.protection(&self.gate.policy.places).await?;
        self.crew.status.send_if_modified(|status| status.protection.replace(protection).is_none());
        Ok(protection)
    }

    /// Returns when the person has said something to the running turn.
    pub async fn until_steered(&self) {
        let is_steered = |status: &Status| status.queue.iter().any(|queued| queued.delivery == Delivery::Steer);
        self.status.subscribe().wait_for(is_steered).await.ok();
    }
}

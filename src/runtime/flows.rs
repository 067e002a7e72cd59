//! Flows, for front ends and commands.

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::{Attendance, Runtime};
use crate::agent::aside;
use crate::board::{Actor, Concern, Course, Judge, NewTask, Plan, Ruling, Run, Snapshot, Task};
use crate::config::{Config, Flags, Paths};
use crate::flow::{Flow, Launched, Order, evolve};
use crate::git::Repo;
use crate::protocol::{Command, Entry, Event, PlanId};
use crate::provider::Endpoint;

impl Runtime {
    /// Puts it on the board. Nothing runs until a session runs the plan.
    pub async fn launch(&self, flow: &Flow, order: &Order, cancel: &CancellationToken) -> Result<Option<Launched>> {
        Endpoint::resolve(&self.config)?;
        let bench = self.bench(None)?;
        let launched = flow.launch(&bench.steps, order, cancel).await;
        bench.close().await;
        launched
    }

    /// The cards that that would make.
    pub fn preview(&self, flow: &Flow, order: &Order) -> Result<Vec<NewTask>> {
        let board = self.board(None)?;
        flow.preview(&self.config, &board, order, evolve::promoted(&self.store, &board, &flow.name)?)
    }

    /// In the workspace where the plan's flow was begun, if it has one.
    pub fn at_home_of(&self, plan: &Plan, flags: &Flags) -> Result<Self> {
        match plan.course()?.filter(|course| course.folder != self.config.paths.workspace) {
            None => Ok(self.clone()),
            Some(Course { folder, .. }) => {
                ensure!(folder.is_dir(), "that flow was begun in {}, which is gone", folder.display());
                Ok(Self {
                    config: Config::load(Paths::new(self.config.paths.home.clone(), folder), flags)?,
                    ..self.clone()
                })
            }
        }
    }

    /// The person's approval or rejection of the files as they are now.
    pub fn rule(&self, plan: &Plan, name: &str, actor: &Actor, ruling: Ruling) -> Result<Task> {
        let (task, files): (_, Snapshot) = (plan.task(name)?, self.history()?.checkpoints.contents()?.into());
        plan.pronounce(actor, &task, &files, ruling)
    }

    /// With nobody watching. Returns whether the plan is done, and the report.
    pub async fn work_through(&self, plan: PlanId) -> Result<(bool, String)> {
        let session = match self.session_for(&self.board(None)?.plan(plan)?)? {
            Some(stored) => self.resume(&stored, &Flags::default(), Attendance::Unattended)?,
            None => self.start(Attendance::Unattended)?,
        };
        let (mut events, mut notices) = (session.subscribe(session.opened_at), String::new());
        session.begin(Command::RunPlan { plan: Some(plan), workers: None }).await?;
        let outcome = loop {
            match events.next().await {
                Event::Fault { message } => break Err(anyhow!(message)),
                Event::Entry(record) => match &record.entry {
                    Entry::Notice { text } => notices.clone_from(text),
                    Entry::RunEnded { is_complete, report } => {
                        break Ok((*is_complete, format!("{notices}\n{report}")));
                    }
                    _ => {}
                },
                _ => {}
            }
        };
        session.close().await.and(outcome)
    }

    /// The newest plan in this workspace that has had a review, with every round of its last.
    pub fn latest_review(&self) -> Result<Option<(Plan, Task, Vec<Run>)>> {
        let board = self.board(None)?;
        let Some(plan) = board.last_reviewed()? else { return Ok(None) };
        Ok(reviews_of(&plan)?.map(|(task, rounds)| (plan, task, rounds)))
    }

    /// Those of the latest review, unless that is from before the last commit.
    pub fn open_concerns(&self) -> Result<Vec<Concern>> {
        let last = self.latest_review()?.and_then(|(_, _, mut rounds)| rounds.pop());
        let committed = || Repo::open(&self.config.paths.workspace)?.head_time();
        Ok(last
            .filter(|run| Some(run.at.as_second()) >= committed())
            .and_then(|run| run.review)
            .map(|review| review.concerns)
            .unwrap_or_default())
    }

    /// One question, outside any session. `role` chooses the model, and names the cost.
    pub async fn consult(&self, role: &str, system: &str, question: &str) -> Result<String> {
        let routed = self.config.route_for(role).map(|route| self.config.routed(route)).transpose()?;
        let mut client = aside::connect(routed.as_ref().unwrap_or(&self.config), &self.store, role).await?;
        match client.ask(system, &self.config.secrets.redact(question), |_| {}).await {
            Ok(reply) => Some(reply.text()).filter(|text| !text.trim().is_empty()).context("the model gave no answer"),
            Err(failure) => bail!(self.config.secrets.redact(&failure.message).into_owned()),
        }
    }
}

/// The plan's review that spoke last, with its rounds.
pub fn reviews_of(plan: &Plan) -> Result<Option<(Task, Vec<Run>)>> {
    let reviews = plan.tasks()?.into_iter().filter(|task| task.judge() == Judge::Reviewer);
    let all = reviews.map(|task| plan.verdicts(task.id).map(|rounds| (task, rounds))).collect::<Result<Vec<_>>>()?;
    Ok(all
        .into_iter()
        .filter(|(_, rounds)| !rounds.is_empty())
        .max_by_key(|(_, rounds)| rounds.last().map(|run| run.at)))
}

//! The dispatcher: hands ready tasks to free agents until the plan is done or nothing can move.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::Host;
use crate::board::{Actor, Card, Plan, State, Status, View, words};
use crate::check::{self, Pass};
use crate::config::Key;
use crate::crew::{Member, Place, Roles, Run};
use crate::protocol::{CallId, Entry, Standing, TaskRef};
use crate::step::{Caller, Limits};
use crate::store::crash;
use crate::worktree;

/// How many agents a task is given to before it is left for the person.
const MOST_ATTEMPTS: u8 = 2;
/// Other processes add, finish and drop tasks too.
const BOARD_CHECK: Duration = Duration::from_secs(1);
const MOST_LISTED: usize = 20;

impl Host {
    /// The error here is only that its end could not be saved.
    pub(super) async fn dispatch(&self, stop: &CancellationToken) -> Result<()> {
        let (is_complete, report) = match crash::caught(self.work_through(stop)).await.flatten() {
            _ if stop.is_cancelled() => return Ok(()),
            Ok(view) => report(&view),
            Err(error) => (false, format!("The run has stopped: {error:#}")),
        };
        let crew = &self.steps.scope.crew;
        self.journal
            .record_with(Entry::RunEnded { is_complete, report: report.clone() }, |db| crew.end_run(db, &report))?;
        crew.stir();
        Ok(())
    }

    /// Returns the plan as it is left.
    async fn work_through(&self, stop: &CancellationToken) -> Result<View> {
        let (scope, mut stirrings) = (&self.steps.scope, self.steps.scope.crew.stirrings());
        while let Some(run) = scope.crew.run()?.filter(|_| !stop.is_cancelled()) {
            let plan = scope.board.plan(run.plan)?;
            let is_busy = || anyhow::Ok(scope.crew.working()?.iter().any(|member| member.is_dispatched));
            let limit = scope.config.value::<f64>(Key::MaxCost).filter(|limit| scope.crew.cost_of_request() >= *limit);
            let view = plan.view(None)?;
            if limit.is_none() && plan.heading.state == State::Active {
                self.hand_out(&run, &view)?;
            }
            let lease = |card: &Card| card.task.claim.as_ref().and_then(|claim| claim.lease.clone());
            let is_elsewhere = |card: &Card| {
                card.status == Status::Running && lease(card).is_some_and(|lease| lease != scope.crew.lead)
            };
            if !is_busy()? && !view.cards.iter().any(is_elsewhere) {
                ensure!(
                    limit.is_none(),
                    "it has cost ${:.2}, which is past the limit (--max-cost)",
                    scope.crew.cost_of_request()
                );
                ensure!(plan.heading.state == State::Active, "the plan is {}", plan.heading.state.name());
                let view = self.recheck(&plan, stop).await?;
                self.hand_out(&scope.crew.run()?.unwrap_or(run), &view)?;
                if !is_busy()? {
                    return Ok(view);
                }
            }
            stop.run_until_cancelled(tokio::time::timeout(BOARD_CHECK, stirrings.changed())).await;
        }
        Ok(View::default())
    }

    /// An agent that waits for the person holds no place, so only its own task waits with it.
    fn hand_out(&self, run: &Run, view: &View) -> Result<()> {
        let crew = &self.steps.scope.crew;
        let working = crew.working()?;
        let active =
            working.iter().filter(|member| member.is_dispatched && member.standing() != Standing::Waiting).count();
        let is_due = |card: &&Card| {
            let is_free = card.owner.is_none() || card.task.is_finished();
            let is_taken = working.iter().any(|member| member.tasks.iter().any(|task| task.task == card.task.id));
            matches!(card.status, Status::Ready | Status::Failed) && is_free && !is_taken
        };
        let attempts = |card: &Card| run.attempts.get(&card.task.id).copied().unwrap_or_default();
        let (mut due, mut room) =
            (Vec::from_iter(view.cards.iter().filter(is_due)), run.workers.saturating_sub(active));
        due.sort_by_key(|card| (card.status == Status::Failed, Reverse(card.task.priority)));
        let mut members = if room > 0 && !due.is_empty() { crew.members()? } else { Vec::new() };
        for card in due {
            if room == 0 {
                break;
            }
            let (task, role) =
                (TaskRef { plan: run.plan, task: card.task.id }, card.task.role.as_deref().unwrap_or("worker"));
            let mut take =
                |fits: &dyn Fn(&Member) -> bool| members.iter().position(fits).map(|at| members.swap_remove(at));
            let member = if let Some(stopped) = take(&|member| member.was_interrupted && member.tasks == [task]) {
                crew.assign(stopped, task, None)?
            } else if attempts(card) >= MOST_ATTEMPTS {
                continue;
            } else {
                let idle = take(&|member| {
                    member.standing() == Standing::Idle && member.role.name == role && member.home.is_none()
                });
                match idle.map_or_else(|| self.new_worker(role), Ok) {
                    Ok(member) => crew.assign(member, task, Some(&brief(card, view)))?,
                    Err(error) => {
                        self.journal.notice(format!("{} cannot be handed out: {error:#}", card.task.id))?;
                        crew.give_up_on(card.task.id)?;
                        continue;
                    }
                }
            };
            self.journal.notice(format!("{} takes {}: {}", member.name, card.task.id, card.task.subject))?;
            room -= 1;
        }
        Ok(())
    }

    fn new_worker(&self, role: &str) -> Result<Member> {
        let scope = &self.steps.scope;
        let role = Roles::load(&scope.paths).named(role)?;
        let place = if role.can_write() && worktree::can_be_made(&scope.paths) { Place::Own } else { Place::Shared };
        Ok(Member { parent: scope.crew.lead.clone(), depth: 1, role, place, ..Member::default() })
    }

    /// Later merges have made earlier tasks stale.
    async fn recheck(&self, plan: &Plan, cancel: &CancellationToken) -> Result<View> {
        let (actor, call) = (Actor { name: "kitty".into(), ..self.steps.scope.actor() }, CallId("checks".into()));
        let limits =
            Limits { result_bytes: 4000, seen: &HashMap::new(), cancel, caller: Caller::Model, is_errand: true };
        let _alone = self.merging.lock().await;
        Pass::new(plan, &actor, &self.steps, &call, &limits).recheck().await?;
        Ok(check::view(plan, &self.steps.scope).await?.0)
    }
}

fn brief(Card { task, status, .. }: &Card, view: &View) -> String {
    let check = task
        .command()
        .map(|command| format!("kitty runs its check when you stop, and sends you back if that fails: {command}"));
    let before = Vec::from_iter(
        task.after.iter().filter_map(|id| view.card(*id)).take(MOST_LISTED).map(|card| card.task.id.to_string()),
    );
    let parts = [
        Some(format!("Task {}: {}", task.id, task.subject)),
        Some(task.description.clone()).filter(|description| !description.is_empty()),
        (!before.is_empty()).then(|| format!("It builds on {}, whose work is in your files.", before.join(", "))),
        (*status == Status::Failed)
            .then(|| "Its check has failed before. The task tool's explain has the output.".into()),
        check,
        Some("The task is claimed for you. If you cannot do it, release it and say why.".into()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

fn report(view: &View) -> (bool, String) {
    let mut wanting = Vec::from_iter(view.cards.iter().filter(|card| !card.status.is_good()));
    wanting.sort_by_key(|card| card.status == Status::Blocked);
    match wanting.is_empty() {
        true => (true, format!("The plan is done. {}", words::tally(view))),
        false => (
            false,
            format!(
                "Nothing more can move. {}\n{}",
                words::tally(view),
                words::lines(wanting.into_iter(), MOST_LISTED)
            ),
        ),
    }
}

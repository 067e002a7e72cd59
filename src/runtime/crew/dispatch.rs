//! The dispatcher: hands ready tasks to free agents until the plan is done or nothing can move.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Host, brief};
use crate::board::{Act, Actor, Card, Judge, Plan, Snapshot, State, Status, Task, View, words};
use crate::check::{self, Pass};
use crate::config::Key;
use crate::crew::{Member, Place, Role, Roles, Run};
use crate::flow::{self, Sequel};
use crate::protocol::{CallId, Entry, Standing, TaskRef};
use crate::step::Limits;
use crate::store::crash;
use crate::worktree;

/// How many agents a task is given to before it is left for the person.
const MOST_ATTEMPTS: u8 = 2;
/// Other processes add, finish and drop tasks too.
pub(super) const BOARD_CHECK: Duration = Duration::from_secs(1);
const MOST_LISTED: usize = 20;
const USUAL_REVIEW_SECONDS: u64 = 600;

#[derive(Default)]
struct Report {
    is_complete: bool,
    /// For the person's approval.
    is_waiting: bool,
    words: String,
}

impl Host {
    /// The error here is only that its end could not be saved.
    pub(super) async fn dispatch(&self, stop: &CancellationToken) -> Result<()> {
        let Report { is_complete, is_waiting, words } = match crash::caught(self.work_through(stop)).await.flatten() {
            _ if stop.is_cancelled() => return Ok(()),
            Ok(report) => report,
            Err(error) => Report { words: format!("The run has stopped: {error:#}"), ..Report::default() },
        };
        let crew = &self.steps.scope.crew;
        self.journal.record_with(Entry::RunEnded { is_complete, report: words.clone() }, |db| {
            crew.end_run(db, &words, is_waiting)
        })?;
        crew.stir();
        Ok(())
    }

    async fn work_through(&self, stop: &CancellationToken) -> Result<Report> {
        let (scope, mut stirrings) = (&self.steps.scope, self.steps.scope.crew.stirrings());
        // Who is at work is read first. Whatever is read next then shows all that the others have done.
        while let (working, Some(run)) = (scope.crew.working()?, scope.crew.run()?.filter(|_| !stop.is_cancelled())) {
            if room(&working, &run) == 0 {
                wait(stop, &mut stirrings).await;
                continue;
            }
            let plan = scope.board.plan(run.plan)?;
            let is_busy = || anyhow::Ok(scope.crew.working()?.iter().any(|member| member.is_dispatched));
            let limit = scope.config.value::<f64>(Key::MaxCost).filter(|limit| scope.crew.cost_of_request() >= *limit);
            let is_idle = !working.iter().any(|member| member.is_dispatched);
            let (is_active, mut view) = (plan.heading.state == State::Active, plan.view(None)?);
            // While anyone is at work, the files say nothing of what has lapsed.
            let knows_files = is_idle && view.cards.iter().any(has_verdict);
            if knows_files {
                if view.cards.iter().any(|card| flow::cards::has_made_cards(&card.task)) {
                    let is_approved = !flow::awaiting_approval(&check::view(&plan, scope).await?.0).any(has_verdict);
                    flow::cards::follow_documents(&plan, is_approved)?;
                }
                view = check::view(&plan, scope).await?.0;
            }
            if limit.is_none() && is_active {
                self.hand_out(&working, &run, &plan, &view, knows_files)?;
            }
            let lease = |card: &Card| card.task.claim.as_ref().and_then(|claim| claim.lease.clone());
            let is_elsewhere = |card: &Card| {
                card.status == Status::Running && lease(card).is_some_and(|lease| lease != scope.crew.lead)
            };
            if is_idle && !is_busy()? && !view.cards.iter().any(is_elsewhere) {
                ensure!(
                    limit.is_none(),
                    "it has cost ${:.2}, which is past the limit (--max-cost)",
                    scope.crew.cost_of_request()
                );
                let has_concluded = plan.course()?.is_some_and(|course| course.ending.is_some());
                ensure!(is_active || has_concluded, "the plan is {}", plan.heading.state.name());
                let (view, files) =
                    if is_active { self.recheck(&plan, stop).await? } else { check::view(&plan, scope).await? };
                if is_active {
                    self.hand_out(&working, &scope.crew.run()?.unwrap_or(run), &plan, &view, true)?;
                }
                if !is_busy()? && !stop.is_cancelled() {
                    match flow::conclude(scope, &plan, &view, files.as_ref()).await? {
                        Sequel::None => return report(&plan, &view),
                        Sequel::LoopEnds { is_complete, report } => {
                            return Ok(Report { is_complete, is_waiting: false, words: report });
                        }
                        Sequel::Plan(next, remark) => {
                            scope.board.follow(next).and_then(|()| scope.crew.move_run(next))?;
                            self.journal.notice(remark + &scope.board.plan(next)?.heading.name)?;
                        }
                    }
                }
            }
            wait(stop, &mut stirrings).await;
        }
        Ok(Report::default())
    }

    fn hand_out(&self, working: &[Member], run: &Run, plan: &Plan, view: &View, knows_files: bool) -> Result<()> {
        let crew = &self.steps.scope.crew;
        if working
            .iter()
            .flat_map(|member| &member.tasks)
            .filter_map(|task| view.card(task.task))
            .any(|card| needs_quiet(&card.task))
        {
            return Ok(());
        }
        let is_free = |card: &&Card| {
            let is_taken = working.iter().any(|member| member.tasks.iter().any(|task| task.task == card.task.id));
            let can_be_judged =
                card.task.judge() != Judge::Person || self.steps.person.is_some() || card.task.flag().is_some();
            (card.owner.is_none() || card.task.is_finished()) && !is_taken && can_be_judged
        };
        let has_tries = |card: &Card| {
            let returns = card.task.step.as_ref().map_or(0, |step| step.returns);
            run.attempts.get(&card.task.id).copied().unwrap_or_default() < MOST_ATTEMPTS.saturating_add(returns)
        };
        let (due, mut room) = (Vec::from_iter(due(view, knows_files).into_iter().filter(is_free)), room(working, run));
        if room == 0 || due.is_empty() {
            return Ok(());
        }
        let mut members = crew.candidates_for(&Vec::from_iter(due.iter().map(|card| card.task.id)))?;
        for card in due {
            if room == 0 {
                break;
            } else if (has_verdict(card) || needs_quiet(&card.task)) && room < run.workers {
                continue;
            }
            let (task, is_plain) = (
                TaskRef { plan: run.plan, task: card.task.id },
                card.task.step.is_none() && card.task.judge() == Judge::Shell,
            );
            let mut take = |fits: &dyn Fn(&Member) -> bool| members.iter().rposition(fits).map(|at| members.remove(at));
            let member = if let Some(stopped) = take(&|member| member.was_interrupted && member.tasks == [task]) {
                crew.assign(stopped, task, None)?
            } else if !has_tries(card) && card.task.step.is_some() && run.workers == 1 {
                // Steps that take turns are in their order for a reason.
                break;
            } else if !has_tries(card) {
                continue;
            } else {
                let (role, is_kittys) = (card.task.role.as_deref().unwrap_or("worker"), is_kittys(&card.task));
                let known = take(&|member| match is_plain {
                    true => member.standing() == Standing::Idle && member.role.name == role && member.home.is_none(),
                    false => {
                        member.step == Some(task)
                            && member.standing() == Standing::Done
                            && member.role.is_kittys() == is_kittys
                    }
                });
                let brief = brief::of(&card.task, card.status, view, &self.steps.scope, known.is_some() && !is_plain)?;
                match known.map_or_else(|| self.new_member(plan, &card.task, (!is_plain).then_some(task)), Ok) {
                    Ok(member) => crew.assign(member, task, Some(&brief))?,
                    Err(error) => {
                        self.journal.notice(format!("{} cannot be handed out: {error:#}", card.task.id))?;
                        crew.give_up_on(card.task.id)?;
                        continue;
                    }
                }
            };
            if !member.role.is_kittys() {
                self.journal.notice(format!("{} takes {}: {}", member.name, card.task.id, card.task.subject))?;
            }
            room = if needs_quiet(&card.task) { 0 } else { room - 1 };
        }
        Ok(())
    }

    fn new_member(&self, plan: &Plan, task: &Task, step: Option<TaskRef>) -> Result<Member> {
        let (scope, course, is_review) = (&self.steps.scope, plan.course()?, task.judge() == Judge::Reviewer);
        let roles = || Roles::with(&scope.paths, course.as_ref().and_then(|course| course.roles.as_deref()));
        let role = match task.role.as_deref() {
            _ if is_kittys(task) => Role::kittys(),
            // A reviewer that could change the work would be judging its own.
            name if is_review => roles().named(name.unwrap_or("reviewer"))?.read_only(),
            name => roles().named(name.unwrap_or("worker"))?,
        };
        let is_apart = role.can_write() && !role.is_kittys() && course.is_none_or(|course| course.workers > 1);
        Ok(Member {
            parent: scope.crew.lead.clone(),
            depth: 1,
            place: if is_apart && worktree::can_be_made(&scope.paths) { Place::Own } else { Place::Shared },
            model: task.step.as_ref().and_then(|step| step.model.clone()),
            most_millis: is_review
                .then(|| 1000 * scope.config.value(Key::ReviewTimeout).unwrap_or(USUAL_REVIEW_SECONDS)),
            role,
            step,
            ..Member::default()
        })
    }

    /// Later merges have made earlier tasks stale.
    async fn recheck(&self, plan: &Plan, cancel: &CancellationToken) -> Result<(View, Option<Snapshot>)> {
        let (actor, call) = (Actor { name: "kitty".into(), ..self.steps.scope.actor() }, CallId("checks".into()));
        let limits = Limits::of_errand(4000, cancel);
        let _alone = self.merging.lock().await;
        Pass::new(plan, &actor, &self.steps, &call, &limits).recheck().await?;
        check::view(plan, &self.steps.scope).await
    }
}

async fn wait(stop: &CancellationToken, stirrings: &mut watch::Receiver<()>) {
    stop.run_until_cancelled(tokio::time::timeout(BOARD_CHECK, stirrings.changed())).await;
}

/// An agent that waits for the person holds no place, so only its own task waits with it.
fn room(working: &[Member], run: &Run) -> usize {
    let active = working.iter().filter(|member| member.is_dispatched && member.standing() != Standing::Waiting);
    run.workers.saturating_sub(active.count())
}

/// It needs no model.
fn is_kittys(task: &Task) -> bool {
    let is_uncalled_for = task.step.as_ref().is_some_and(|step| step.is_on_demand && step.feedback.is_none());
    task.judge() == Judge::Person || task.judge() == Judge::Shell && (*task.act() != Act::Work || is_uncalled_for)
}

fn has_verdict(card: &Card) -> bool {
    card.task.judge() != Judge::Shell && card.task.is_settled()
}

/// Any other work would void it.
fn needs_quiet(task: &Task) -> bool {
    task.judge() == Judge::Reviewer && task.paths.is_empty()
}

/// The tasks that could be worked on, best first. Nothing that follows a lapsed verdict is among them.
fn due(view: &View, knows_files: bool) -> Vec<&Card> {
    let (mut held_up, mut due) = (HashSet::new(), Vec::new());
    let wanting = if knows_files && !flow::is_committed(view) { flow::wanting(view) } else { Vec::new() };
    let lapsed = HashSet::<_>::from_iter(wanting.into_iter().filter(|card| has_verdict(card)).map(|card| card.task.id));
    for card @ Card { task, status, blockers, .. } in &view.cards {
        let has_lapsed = lapsed.contains(&task.id);
        let is_flagged =
            task.flag().is_some() && blockers.is_empty() && (task.step.is_some() || task.judge() != Judge::Shell);
        let is_open = matches!(status, Status::Ready | Status::Failed) && !has_verdict(card);
        if task.after.iter().any(|id| held_up.contains(id)) {
            held_up.insert(task.id);
        } else if has_lapsed || is_flagged || is_open {
            held_up.extend(has_lapsed.then_some(task.id));
            due.push(card);
        }
    }
    due.sort_by_key(|card| {
        (has_verdict(card), card.status == Status::Failed && card.task.step.is_none(), Reverse(card.task.priority))
    });
    due
}

fn report(plan: &Plan, view: &View) -> Result<Report> {
    let (tally, mut wanting) = (words::tally(view), flow::wanting(view));
    wanting.sort_by_key(|card| card.status == Status::Blocked);
    let runs = plan.runs_of(&view.cards)?;
    // What a flow has to show is in its last steps.
    let mut last_words =
        view.cards.iter().zip(runs).filter_map(|(Card { task, status, .. }, run)| match (status, run) {
            (Status::Failed, Some(run)) if task.step.is_some() => Some(run.output.clone()),
            (Status::Verified, Some(run)) if task.judge() == Judge::Reviewer => Some(run.output.clone()),
            (Status::Failed | Status::Done, _) => task.step.as_ref()?.answer.clone(),
            _ => None,
        });
    let last_words = last_words.next_back().map_or_default(|words| format!("\n\n{words}"));
    Ok(match flow::awaiting_approval(view).next() {
        _ if wanting.is_empty() => {
            Report { is_complete: true, is_waiting: false, words: format!("The plan is done. {tally}{last_words}") }
        }
        Some(Card { task, .. }) => {
            let (id, plan, paths) =
                (task.id, plan.heading.id, String::from_iter(task.paths.iter().map(|path| format!("\n  {path}"))));
            let words = format!(
                "This waits for you. {}{paths}\nAnswer with `kitty lkb approve {id} --plan {plan}`, or `kitty lkb reject {id} --plan {plan} WHY`. \
                 Then `kitty lkb run --plan {plan}` goes on.",
                task.subject
            );
            Report { is_complete: false, is_waiting: true, words }
        }
        None => {
            let lines = words::lines(wanting.into_iter(), MOST_LISTED);
            Report { words: format!("Nothing more can move. {tally}\n{lines}{last_words}"), ..Report::default() }
        }
    })
}

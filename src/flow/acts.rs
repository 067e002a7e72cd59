//! The steps that kitty does itself. All but a command can be done again after a crash.

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::cards;
use crate::board::{Act, Code, Course, Cycle, Plan, Task};
use crate::check::{self, Pass};
use crate::protocol::{CallId, CallStatus, ToolResult};
use crate::ship::{self, Onlooker, Options};
use crate::step::{Caller, Limits, Steps};
use crate::util::text;

const OUTPUT_BYTES: usize = 12_000;
const BEGUN: &str = "Its command has been started.";

/// Returns why it failed, if more work can mend that.
pub async fn perform(steps: &Steps, plan: &Plan, task: &Task, cancel: &CancellationToken) -> Result<Option<String>> {
    match task.act() {
        Act::Work | Act::Check => Ok(None),
        Act::Run(command) => {
            if task.step.as_ref().is_some_and(|step| step.answer.as_deref() == Some(BEGUN)) {
                return Ok(Some(format!(
                    "kitty stopped while `{command}` ran. To run it again all the same, run the plan again"
                )));
            }
            plan.update(&steps.scope.actor(), |update| {
                update.note_step(task.clone(), |step| step.answer = Some(BEGUN.into()))
            })?;
            let result = run(steps, command, cancel).await?;
            Ok((result.status != CallStatus::Ok).then(|| format!("$ {command}\n{}", result.text)))
        }
        Act::Cards(_) => Ok(cards::make(plan, task).err().map(|error| format!("{error:#}"))),
        act @ (Act::Gate | Act::Commit) => {
            pass_gate(steps, &plan.course()?.unwrap_or_default(), *act == Act::Commit, cancel).await
        }
    }
}

/// A command of the flow's own, at the workspace's root.
pub async fn run(steps: &Steps, command: &str, cancel: &CancellationToken) -> Result<ToolResult> {
    let call = check::call(&steps.scope, CallId("flow".into()), command, "".as_ref(), None);
    let result =
        steps.take(&call, &Limits { caller: Caller::Standing, ..Limits::of_errand(OUTPUT_BYTES, cancel) }).await.result;
    ensure!(result.status != CallStatus::Cancelled, "it was interrupted");
    Ok(result)
}

async fn pass_gate(
    steps: &Steps,
    course: &Course,
    commits: bool,
    cancel: &CancellationToken,
) -> Result<Option<String>> {
    let pushes = commits && course.cycle.as_ref().is_some_and(|cycle| cycle.terms.push);
    let options =
        Options { message: course.goal.lines().next().map(|line| text::headline(line, 72)), ..Options::default() };
    // Before the gate, which then judges whatever its check has changed.
    if let Some(cycle) = course.cycle.as_ref().filter(|_| commits) {
        match complete_task(steps, cycle, cancel).await? {
            Completion::Made => {}
            Completion::Failed(why) => return Ok(Some(why)),
            // Nothing has proven what was done for it.
            Completion::Deferred => {
                return super::take_back(&steps.scope, course.began, |_| true, "undo of a task that was split".into())
                    .await
                    .map(|_| None);
            }
        }
    }
    let (mut branch, mut checked, delivery) =
        ship::prepare(steps, &options, !pushes, Onlooker { has_terminal: false, cancel, tell: &|_| {} }).await?;
    checked.blockers.retain(|blocker| blocker.code != "no_changes" && (pushes || blocker.code != "base_branch"));
    if !checked.blockers.is_empty() {
        return Ok(Some(
            checked.blockers.iter().map(|blocker| format!("[{}] {}\n", blocker.code, blocker.message)).collect(),
        ));
    }
    if let Some(cycle) = &course.cycle {
        let changed = branch.git.diff(&cycle.head, &checked.tree, &["--name-only", "-z"], &[]).await?;
        let (fence, subjects) = (
            course.fence.clone().unwrap_or_default(),
            branch.git.run(&["log", "--format=%s", &format!("{}..", cycle.head)]).await?,
        );
        let (admits, mut changed) = (fence.admits(), changed.split_terminator('\0'));
        if let Some(path) = changed.find(|path| !admits(path.as_ref())) {
            return Ok(Some(format!("{path} has changed, and {}", fence.explain())));
        } else if !subjects.is_empty() && Some(&subjects) != options.message.as_ref() {
            return Ok(Some("there are commits that kitty did not make, and that nobody has reviewed".into()));
        }
    }
    match delivery {
        Some(delivery) => drop(branch.deliver(&checked, delivery, &options).await?),
        None if commits => branch.commit_checked(&checked).await?,
        None => {}
    }
    Ok(None)
}

enum Completion {
    Made,
    Failed(String),
    /// It has been broken into pieces, which come first, or it has been dropped.
    Deferred,
}

async fn complete_task(steps: &Steps, cycle: &Cycle, cancel: &CancellationToken) -> Result<Completion> {
    let (backlog, actor) = (steps.scope.board.plan(cycle.backlog)?, steps.scope.actor());
    let (call, limits) = (CallId("checks".into()), Limits::of_errand(OUTPUT_BYTES, cancel));
    // One of the cycle's own agents may have claimed it.
    let actor = crate::board::Actor { directs: actor.lease.clone(), ..actor };
    let mut pass = Pass::new(&backlog, &actor, steps, &call, &limits);
    let outcome = pass.pursue(cycle.task).await;
    backlog.update(&actor, |update| update.release(update.graph.task(cycle.task)?)).ok();
    match outcome.as_ref().err().map(Code::of) {
        Some(Some(Code::Blocked | Code::TaskNotFound)) => Ok(Completion::Deferred),
        Some(Some(code)) if code.calls_for_work() => Ok(Completion::Failed(pass.report())),
        _ => outcome.map(|()| Completion::Made),
    }
}

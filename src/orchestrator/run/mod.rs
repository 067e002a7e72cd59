//! One run of one ticket: its workspace, its agent, the gate, and the pull request.
//!
//! A run keeps no record of how far it has got. It asks Git, its session's log and the forge, so any run can carry on from another.

mod converse;
mod deliver;
mod office;
mod workspace;

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
pub use office::{Assignment, Lease, Office, Orders};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use workspace::Workplace;
pub use workspace::remove as remove_workspace;

use super::Station;
use super::station::at_bench;
use super::ticket::{Ending, News, Report};
use super::workflow::{Facts, Hook, Workflow};
use crate::config::REDACTED;
use crate::protocol::{CallId, CallStatus, ToolCall};
use crate::runtime::{Runtime, crash, transcript};
use crate::sandbox::hints;
use crate::ship::ci;
use crate::step::{Caller, Limits, Steps};

/// For what is under way to notice that it is to stop.
const TIME_TO_STOP: Duration = Duration::from_secs(20);
const HOOK_OUTPUT: usize = 8000;

struct Run<'a> {
    station: &'a Station,
    office: &'a Office,
    lease: &'a Lease,
    job: Assignment,
    workflow: Rc<Workflow>,
    cancel: CancellationToken,
    news: watch::Sender<Vec<News>>,
}

/// How a run ends before it has shipped. Any other error is an [`Ending::Outage`].
#[derive(Debug, thiserror::Error)]
#[error("the run has ended")]
struct Early(Ending);

/// Returns once the office has heard how it ended, and says whether it has shipped.
pub async fn run(station: &Station, office: &Office, lease: &Lease, job: Assignment, stop: &CancellationToken) -> bool {
    let news = watch::Sender::new(job.ticket.news.clone());
    let run = Run { station, office, lease, job, workflow: station.workflow(), cancel: stop.child_token(), news };
    let limit = run.workflow.agent.run_timeout_ms.time();
    let mut is_overdue = false;
    let overrun = async {
        is_overdue = tokio::time::timeout(limit, run.follow_orders()).await.is_err();
        run.cancel.cancel();
        tokio::time::sleep(TIME_TO_STOP).await;
    };
    let outcome = tokio::select! {
        outcome = Box::pin(crash::caught(run.work())) => Some(outcome),
        () = overrun => None,
    };
    let ending = match outcome {
        Some(Ok(Ok(ending))) => ending,
        _ if is_overdue => Ending::Failed(format!(
            "It ran out of time, after {}.",
            transcript::describe_millis(limit.as_millis() as u64)
        )),
        Some(Ok(Err(error))) if !run.cancel.is_cancelled() => match error.downcast() {
            Ok(Early(ending)) => ending,
            Err(error) => Ending::Outage(station.redacted(&error)),
        },
        Some(Err(panic)) => Ending::Failed(station.redacted(&panic)),
        _ => Ending::Interrupted,
    };
    let has_shipped = matches!(ending, Ending::Shipped(_));
    office.report(station, lease, Report::Ended(ending), stop).await;
    has_shipped
}

impl Run<'_> {
    async fn work(&self) -> Result<Ending> {
        let known =
            self.job.ticket.site.as_ref().and_then(|site| self.station.runtime.session(Some(&site.session.0)).ok());
        let mut session = known.map(|stored| stored.id);
        let Workplace { runtime, rules, mut upset } = self.prepare_workspace(session.is_some()).await?;
        self.hook_alone(&runtime, Hook::BeforeRun).await?.map_or(Ok(()), |why| Err(Early(Ending::Failed(why))))?;
        let mut complaint = String::new();
        for _ in 0..=self.workflow.agent.max_gate_retries {
            let answer = self.converse(&runtime, &mut session, &rules, upset.take()).await;
            if !self.cancel.is_cancelled()
                && let Some(why) = self.hook_alone(&runtime, Hook::AfterRun).await?
            {
                self.report(Report::Note(why)).await;
            }
            let answer = answer?;
            match at_bench(&runtime, session.as_ref(), async |steps| self.deliver(steps, &answer).await).await? {
                Ok(shipment) => return Ok(Ending::Shipped(shipment)),
                Err(why) => {
                    self.report(Report::Note(format!("The gate is not passed: {why}"))).await;
                    upset = Some(format!(
                        "The work has not passed kitty's gate. Mend it. {}\n{}",
                        ci::UNTRUSTED,
                        ci::untrusted(&why)
                    ));
                    complaint = format!("{why}\nThe agent's last words: {answer}");
                }
            }
        }
        Ok(Ending::GateFailed(complaint))
    }

    /// Returns once it is to stop.
    async fn follow_orders(&self) {
        let mut stirrings = self.office.stirrings();
        while self.report(Report::Alive).await {
            self.cancel.run_until_cancelled(self.office.until_stirred(&mut stirrings)).await;
        }
    }

    /// Says whether it is to go on.
    async fn report(&self, report: Report) -> bool {
        match self.office.report(self.station, self.lease, report, &self.cancel).await {
            Orders::GoOn(news) => _ = self.news.send_if_modified(|known| std::mem::replace(known, news) != *known),
            Orders::Stop => self.cancel.cancel(),
        }
        !self.cancel.is_cancelled()
    }

    fn facts<'a>(&'a self, summary: &'a str) -> Facts<'a> {
        let Assignment { ticket, text } = &self.job;
        Facts {
            issue: &ticket.issue,
            description: text,
            branch: &ticket.branch,
            attempt: ticket.counts.attempts,
            summary,
        }
    }

    async fn hook_alone(&self, runtime: &Runtime, which: Hook) -> Result<Option<String>> {
        match self.workflow.hook(which) {
            None => Ok(None),
            Some(_) => at_bench(runtime, None, async |steps| self.hook(steps, which, None).await).await,
        }
    }

    async fn hook(&self, steps: &Steps, which: Hook, pull: Option<&str>) -> Result<Option<String>> {
        let failure = hook(steps, &self.workflow, which, &self.job.ticket, pull, &self.cancel).await?;
        anyhow::ensure!(!self.cancel.is_cancelled() || matches!(which, Hook::PostSync), "it was interrupted");
        Ok(failure)
    }
}

/// Returns why it failed. It is sandboxed, since it runs what the agent has written.
async fn hook(
    steps: &Steps,
    workflow: &Workflow,
    which: Hook,
    ticket: &super::Ticket,
    pull: Option<&str>,
    cancel: &CancellationToken,
) -> Result<Option<String>> {
    let Some((name, script)) = workflow.hook(which) else { return Ok(None) };
    let variables = [
        ("ISSUE_ID", &*ticket.issue.id.0),
        ("ISSUE_TITLE", &ticket.issue.title),
        ("ISSUE_URL", &ticket.issue.url),
        ("ISSUE_BRANCH", &ticket.branch),
        ("PULL_REQUEST_URL", pull.or(ticket.pull.as_ref().map(|pull| &*pull.url)).unwrap_or_default()),
    ];
    // Policy refuses a command that has the stand-in for a secret in it.
    let quoted =
        variables.map(|(name, value)| format!(" {name}='{}'", value.replace(REDACTED, "…").replace('\'', r"'\''")));
    let arguments = serde_json::json!({
        "command": format!("export{}\nset -e\n{script}", quoted.concat()),
        "cwd": steps.scope.paths.workspace.to_string_lossy(),
        "timeout_ms": workflow.hooks.timeout_ms.time().as_millis(),
    });
    let call = ToolCall {
        id: CallId(name.into()),
        name: "bash".into(),
        arguments: arguments.to_string(),
        ..ToolCall::default()
    };
    let result =
        steps.take(&call, &Limits { caller: Caller::Standing, ..Limits::of_errand(HOOK_OUTPUT, cancel) }).await.result;
    let has_passed = result.status == CallStatus::Ok && result.exit == Some(0);
    Ok((!has_passed).then(|| {
        format!("The {name} hook failed:\n{}{}", hints::without_advice(&result.text), lacking(&result.lacked))
    }))
}

fn lacking(grants: &[crate::protocol::Grant]) -> String {
    match grants {
        [] => String::new(),
        _ => format!("\nThe workflow's sandbox.allow lacks {}.", transcript::describe_grants(grants)),
    }
}

//! From the agent's last word to the pull request, through Ship's gate.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::workspace::with_identity;
use super::{Early, Run, lacking};
use crate::git::Git;
use crate::orchestrator::station::quietly;
use crate::orchestrator::ticket::{Ending, Pull, Report, Shipment, inert};
use crate::orchestrator::tracker::Issue;
use crate::orchestrator::workflow::{Facts, Hook};
use crate::ship::{self, Branch, Disorder, Options, Plan};
use crate::step::Steps;
use crate::util::text;

/// Other runs wait for this one's push.
const LONGEST_PUSH: Duration = Duration::from_mins(5);
/// No work of the agent's could remove these blockers.
const BEYOND_THE_AGENT: [&str; 4] = ["project_not_allowed", "missing_program", "pull_closed", "pull_target"];

impl Run<'_> {
    /// The inner error is for the agent to mend.
    pub(super) async fn deliver(&self, steps: &Steps, summary: &str) -> Result<Result<Shipment, String>> {
        let (options, onlooker) = (self.options(summary)?, quietly(&self.cancel));
        if let Some(why) = self.hook(steps, Hook::PreCommit, None).await? {
            return Ok(Err(why));
        }
        finish_merge(steps).await?;
        let (mut branch, mut plan, delivery) = match ship::prepare(steps, &options, false, onlooker).await {
            Err(fault) if fault.is::<Disorder>() => return Ok(Err(fault.to_string())),
            prepared => prepared?,
        };
        if branch.name != self.job.ticket.branch {
            return Ok(Err(format!("the work must be on the branch {}", self.job.ticket.branch)));
        }
        self.check_paths(&mut plan)?;
        if let Some(why) = complaint(&plan)? {
            return Ok(Err(why));
        } else if let Some(why) = self.commit(&mut branch, &mut plan, steps).await? {
            return Ok(Err(why));
        }
        let _alone = self.station.repository.lock().await;
        // Only the ticket's present holder is told to go on. From here it is not stopped, so that no pull request goes unrecorded.
        ensure!(self.report(Report::Alive).await, "it was interrupted");
        let shipped =
            tokio::time::timeout(LONGEST_PUSH, branch.deliver(&plan, delivery.unwrap_or_default(), &options)).await;
        let shipped = shipped.context("the push or the forge took too long")??;
        drop(_alone);
        if let Some(why) = self.hook(steps, Hook::PostSync, shipped.url.as_deref()).await? {
            self.report(Report::Note(why)).await;
        }
        self.report(Report::Note(format!("The report is in {}", shipped.report.display()))).await;
        let pull =
            shipped.pull.zip(shipped.url).map(|(number, url)| Pull { number, url, is_open: true, is_merged: false });
        Ok(Ok(Shipment { commit: shipped.commit, pull, summary: summary.into() }))
    }

    fn options(&self, summary: &str) -> Result<Options> {
        let (ticket, workflow) = (&self.job.ticket, &self.workflow);
        let (issue, description, summary) = (
            Issue { title: inert(&ticket.issue.title), ..ticket.issue.clone() },
            inert(&self.job.text),
            inert(summary),
        );
        let facts = Facts { issue: &issue, description: &description, ..self.facts(&summary) };
        let fill =
            |template| facts.fill(template).map_err(|error| Early(Ending::Stuck(format!("pr_template: {error:#}"))));
        let link = match workflow.tracker.kind.as_str() {
            "local" => format!("For issue {}.", issue.id),
            "linear" => format!("Closes {}.", issue.id),
            _ => format!("Closes #{}.", issue.id),
        };
        let (title, is_first) = (fill(&workflow.pr_template.title)?, ticket.commit.is_none());
        let subject = text::headline(&if is_first { title.clone() } else { format!("Follow up: {title}") }, 72);
        Ok(Options {
            message: Some(format!("{subject}\n\n{link}")),
            // What people have made of an open one's words stays.
            body: is_first
                .then(|| fill(&workflow.pr_template.body))
                .transpose()?
                .map(|body| format!("{link}\n\n{body}")),
            title: is_first.then_some(title),
            is_local: self.station.place.is_none(),
            validations: workflow.validations(),
            ..Options::default()
        })
    }

    fn check_paths(&self, plan: &mut Plan) -> Result<()> {
        let Some(allowed) = self.workflow.allowed_files()? else { return Ok(()) };
        let others = Vec::from_iter(plan.paths.iter().filter(|path| !allowed.is_match(path)).cloned());
        if !others.is_empty() {
            plan.block(
                "not_allowed",
                format!("the workflow does not let these change: {}. Put them back", text::some_of(&others, 20)),
            );
        }
        Ok(())
    }

    /// Returns what the project's Git hooks, or the workflow's `pre_push`, have against it.
    async fn commit(&self, branch: &mut Branch<'_>, plan: &mut Plan, steps: &Steps) -> Result<Option<String>> {
        branch.git = with_identity(branch.git.clone()).await?;
        if let Err(fault) = branch.commit_checked(plan).await {
            return Ok(Some(format!("{fault:#}")));
        }
        plan.message = None;
        let failure = self.hook(steps, Hook::PrePush, None).await?;
        if failure.is_none() && self.workflow.hook(Hook::PrePush).is_some() && branch.present_tree().await? != plan.tree
        {
            bail!(Early(Ending::Stuck(
                "The pre_push hook changed files after they had been checked; do that in pre_commit.".into()
            )));
        }
        Ok(failure)
    }
}

/// One that the agent has begun and resolved, as it must when the base has moved into conflict. The gate comes after.
async fn finish_merge(steps: &Steps) -> Result<()> {
    let git = Git::at(&steps.scope.paths.workspace);
    if git.commit_of("MERGE_HEAD").await?.is_some() && git.status().await?.conflicted.is_empty() {
        with_identity(git).await?.run(&["commit", "--quiet", "--no-edit"]).await?;
    }
    Ok(())
}

fn complaint(plan: &Plan) -> Result<Option<String>> {
    let words = |blocker: &ship::Blocker| {
        // The advice about options is for a person at `kitty finish`.
        let message = [", or add --allow", ". If none is real, add --allow", "; add --base"]
            .iter()
            .fold(&*blocker.message, |message, advice| message.split(advice).next().unwrap_or(message));
        format!("[{}] {message}", blocker.code)
    };
    if let Some(blocker) = plan.blockers.iter().find(|blocker| BEYOND_THE_AGENT.contains(&blocker.code)) {
        bail!(Early(Ending::Stuck(words(blocker))));
    }
    // The next run begins by taking those in.
    ensure!(
        plan.blockers.iter().all(|blocker| blocker.code != "remote_ahead"),
        "someone has pushed to its branch meanwhile"
    );
    let all = Vec::from_iter(plan.blockers.iter().map(words)).join("\n");
    Ok((!all.is_empty()).then(|| all + &lacking(&plan.lacked)))
}

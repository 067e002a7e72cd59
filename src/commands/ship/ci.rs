//! `kitty ci`.

use anyhow::{Result, bail};

use crate::commands::{Invocation, Reported, table};
use crate::forge::Outcome;
use crate::ship::ci::Bounds;
use crate::ship::{Branch, Onlooker};
use crate::step::Steps;

pub async fn run(bounds: Bounds, steps: &Steps, onlooker: Onlooker<'_>, call: &mut Invocation<'_>) -> Result<()> {
    let branch = Branch::open(steps, onlooker).await?;
    let ci = branch.ci(bounds).await?;
    call.report_redacted(&steps.scope.secrets, &ci, || {
        let Some(ci) = &ci else { return format!("CI has not run on {}.", branch.name) };
        let stale = if ci.is_stale { format!(" This is stale: HEAD is {:.10}.", branch.head) } else { String::new() };
        let jobs = table(ci.jobs.iter().map(|job| [job.status.name().into(), job.name.clone(), job.url.clone()]));
        let logs = ci
            .jobs
            .iter()
            .filter(|job| !job.log.is_empty())
            .map(|job| format!("\nThe end of {}:\n{}\n", job.name, job.log));
        format!("CI on {:.10}: {}.{stale}\n{jobs}{}", ci.commit, ci.status.name(), String::from_iter(logs))
    })?;
    if ci.is_some_and(|ci| ci.status == Outcome::Failed && !ci.is_stale) && call.live.is_none() {
        bail!(Reported)
    } else {
        Ok(())
    }
}

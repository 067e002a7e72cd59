//! Ship: from a task to a pull request, through one gate.
//!
//! Each stage reads its state from Git and the forge, and does only what is still to be done. So after a failure at any
//! point, running it all again carries on.

mod branch;
pub mod ci;
mod contract;
mod gate;
mod publish;
mod record;
mod report;
pub mod scan;
pub mod workspace;

pub use branch::{Base, Branch, Remote};
pub use contract::{Contract, Validation};
pub use gate::{Blocker, Disorder, Options, Plan};
pub use publish::{Delivery, Shipped};
pub use record::Record;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use crate::step::Steps;

/// Who is waiting for the work.
#[derive(Clone, Copy)]
pub struct Onlooker<'a> {
    /// Git may ask them for a password.
    pub has_terminal: bool,
    pub cancel: &'a CancellationToken,
    pub tell: &'a (dyn Fn(&str) + Sync),
}

/// The gate, and then, unless it has blockers or `is_dry`, what the remote and the forge have to say. Nothing is changed.
pub async fn prepare<'a>(
    steps: &'a Steps,
    options: &Options,
    is_dry: bool,
    onlooker: Onlooker<'a>,
) -> Result<(Branch<'a>, Plan, Option<Delivery>)> {
    let open = || Branch::open_for(steps, options, onlooker);
    let mut branch = match open().await {
        // The base may be missing here, or its contract may have been mended since it was fetched.
        Err(_) if !is_dry && !options.is_local && fetch(steps, options, onlooker).await.is_ok() => open().await?,
        opened => opened?,
    };
    let mut plan = branch.check(options).await?;
    if is_dry || !plan.blockers.is_empty() {
        return Ok((branch, plan, None));
    }
    // An agent can move any ref here, so only the remote can say what the base really is.
    if branch.fetch_base().await? {
        let fresh = open().await?;
        let is_same = (&fresh.base.branch, &fresh.base.fork, &fresh.base.contract)
            == (&branch.base.branch, &branch.base.fork, &branch.base.contract);
        branch = fresh;
        if !is_same {
            (onlooker.tell)("The base has changed on the remote, so the work is checked against that.");
            plan = branch.check(options).await?;
        }
    }
    let delivery = if plan.blockers.is_empty() {
        Some(branch.consult(&mut plan).await.context("nothing was pushed")?)
    } else {
        None
    };
    Ok((branch, plan, delivery))
}

async fn fetch(steps: &Steps, options: &Options, onlooker: Onlooker<'_>) -> Result<bool> {
    let git = branch::git_in(&steps.scope, onlooker)?;
    let remote = Remote::find(&git, &steps.scope.config, None, options.into.as_deref()).await?;
    remote.context("there is no remote")?.refresh(options.base.as_deref().as_slice()).await
}

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::policy::Effect;
use crate::protocol::ToolResult;
use crate::step::{Action, Call, Scope, Site, ToolError};
use crate::worktree::{self, Worktree};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Create,
    List,
    Merge,
    Keep,
    Remove,
}

#[derive(Deserialize)]
struct Request {
    action: Verb,
    name: Option<String>,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    Ok(Box::new(serde_json::from_value::<Request>(arguments)?))
}

impl Action for Request {
    fn effect(&self) -> Effect {
        if self.action == Verb::List { Effect::Internal } else { Effect::Managed(self.words()) }
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(self.words())
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move { self.carry_out(call).await.map_err(ToolError::failed) })
    }
}

impl Request {
    fn words(&self) -> String {
        format!("worktree {} {}", format!("{:?}", self.action).to_lowercase(), self.name.as_deref().unwrap_or_default())
    }

    async fn carry_out(self, call: &Call<'_>) -> Result<ToolResult> {
        let (scope, mut result) = (call.scope, ToolResult::default());
        let named = || worktree::named(scope, self.name.as_deref().context("give the worktree's name")?);
        result.text = match self.action {
            Verb::Create => {
                let (worktree, failure) = worktree::create_ready(
                    call.steps,
                    self.name.as_deref(),
                    worktree::Start::Branch,
                    call.limits.cancel,
                )
                .await?;
                format!("Created {}\n{}", describe(&[worktree], scope).await, failure.unwrap_or_default())
                    .trim_end()
                    .into()
            }
            Verb::List => match &worktree::list(scope)?[..] {
                [] => "There are none.".into(),
                all => describe(all, scope).await,
            },
            Verb::Merge => {
                let (change, said) = named()?.merge_now(scope, Some(scope.session.clone()), call.limits.cancel).await?;
                result.change = change;
                said
            }
            Verb::Keep => named()?.keep(scope, true).map(|()| "It is kept.".into())?,
            Verb::Remove => named()?.remove(scope, false).await.map(|()| "It is removed.".into())?,
        };
        Ok(result)
    }
}

/// A line for each: its name, where it is, and what would keep it from being removed.
async fn describe(worktrees: &[Worktree], scope: &Scope) -> String {
    let line = |(worktree, holds): (&Worktree, Option<String>)| {
        let branch = worktree.branch.as_ref().map_or_default(|branch| format!(" on {branch}"));
        let holds = holds.as_deref().unwrap_or("nothing in it would be lost");
        format!("{} in {}{branch}: {holds}", worktree.name, worktree.path.display())
    };
    Vec::from_iter(worktrees.iter().zip(worktree::holdings(worktrees, scope).await).map(line)).join("\n")
}

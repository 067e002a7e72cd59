use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use crate::flow::{Flow, Order};
use crate::policy::Effect;
use crate::protocol::ToolResult;
use crate::step::{Action, Call, Site, ToolError};

#[derive(Deserialize)]
struct Request {
    name: String,
    #[serde(default)]
    goal: String,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    Ok(Box::new(serde_json::from_value::<Request>(arguments)?))
}

impl Action for Request {
    fn effect(&self) -> Effect {
        Effect::Managed(format!("run the flow {}", self.name))
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("run the flow {}: {}", self.name, self.goal))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move { self.begin(call).await.map_err(ToolError::failed) })
    }
}

impl Request {
    async fn begin(self, call: &Call<'_>) -> Result<ToolResult> {
        let (scope, name) = (call.scope, self.name.trim().to_lowercase());
        ensure!(
            scope.member.is_none() && scope.crew.run()?.is_none(),
            "only the lead can begin a flow, and one at a time"
        );
        // A flow's commands count as the person's own, so it must not be a file that an agent could have written.
        let names = Vec::from_iter(Flow::names(&scope.paths));
        ensure!(
            names.contains(&name) && !name.ends_with(".toml"),
            "there is no such flow; there are {}",
            names.join(", ")
        );
        let flow = Flow::load(&scope.paths, &name)?;
        ensure!(
            !flow.body.worktree && !flow.body.repeats,
            "that one is for the user to begin, with `kitty flow run {name}`"
        );
        let launched =
            flow.launch(call.steps, &Order { goal: self.goal, ..Order::default() }, call.limits.cancel).await?;
        scope.start_run(Some(launched.context("it has nothing to do")?.plan), None, true)?;
        Ok(ToolResult::saying("It has begun. End your turn, and its report will wake you."))
    }
}

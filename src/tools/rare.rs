//! `use`: the way to tools that are not worth a place in every request.

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::{Parse, worktree};
use crate::config::{Asset, asset};
use crate::policy::Effect;
use crate::protocol::ToolResult;
use crate::step::{Action, Call, Site, ToolError};

const RARE: [(&str, Asset, Parse); 1] = [("worktree", asset!("tools/worktree.json"), worktree::parse)];

#[derive(Deserialize)]
struct Request {
    name: String,
    #[serde(default)]
    arguments: Value,
}

struct Description(&'static str);

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let Request { name, arguments } = serde_json::from_value(arguments)?;
    // No input is known to cause a panic, and the tests need one. Release builds do not have this.
    debug_assert!(name != "a panic", "a test asked for this");
    let Some((_, spec, parse)) = RARE.iter().find(|(known, ..)| *known == name) else {
        return Err(ToolError::new(format!(
            "There is nothing called that. There is: {}.",
            RARE.map(|(name, ..)| name).join(", ")
        )));
    };
    match arguments {
        Value::Object(fields) if !fields.is_empty() => parse(fields.into(), site),
        Value::String(json) if !json.trim().is_empty() => parse(serde_json::from_str(&json)?, site),
        _ => Ok(Box::new(Description(spec.embedded))),
    }
}

impl Action for Description {
    fn effect(&self) -> Effect {
        Effect::Internal
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok("read a tool's description".into())
    }

    fn run<'a>(self: Box<Self>, _: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move { Ok(ToolResult { text: self.0.into(), ..ToolResult::default() }) })
    }
}

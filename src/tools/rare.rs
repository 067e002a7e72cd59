//! `use`: the way to tools that are not worth a place in every request, and to MCP servers.

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Parse, cron, fetch, flow, http, mcp, memory, skill, worktree};
use crate::config::{Asset, Config, Key, asset};
use crate::policy::Effect;
use crate::protocol::{ToolResult, ToolSpec};
use crate::step::{Action, Call, Site, Tool, ToolError};
use crate::util::text;

/// Each with the switch of its extension.
const RARE: [(&str, Key, Asset, Parse); 9] = [
    ("fetch", Key::Network, asset!("tools/fetch.json"), fetch::parse_page),
    ("web_search", Key::Network, asset!("tools/web_search.json"), fetch::parse_search),
    ("http", Key::Network, asset!("tools/http.json"), http::parse),
    ("openapi", Key::Network, asset!("tools/openapi.json"), fetch::parse_openapi),
    ("memory", Key::Memory, asset!("tools/memory.json"), memory::parse),
    ("skill", Key::Skills, asset!("tools/skill.json"), skill::parse),
    ("worktree", Key::Worktree, asset!("tools/worktree.json"), worktree::parse),
    ("flow", Key::Flows, asset!("tools/flow.json"), flow::parse),
    ("cron", Key::Cron, asset!("tools/cron.json"), cron::parse),
];

pub struct Use(pub ToolSpec);

#[derive(Deserialize)]
struct Request {
    name: String,
    #[serde(default)]
    arguments: Value,
}

struct Description(String);

fn available(config: &Config) -> impl Iterator<Item = &(&'static str, Key, Asset, Parse)> {
    RARE.iter()
        .filter(|(name, key, ..)| config.is_on(*key) && (*name != "web_search" || config.get(Key::SearchUrl).is_some()))
}

fn names(config: &Config) -> String {
    Vec::from_iter(available(config).map(|(name, ..)| *name)).join(", ")
}

impl Tool for Use {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn spec_in(&self, config: &Config) -> ToolSpec {
        ToolSpec { description: text::fill(&self.0.description, &[("names", &names(config))]), ..self.0.clone() }
    }

    fn only_reads(&self) -> bool {
        false
    }

    fn parse(&self, arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
        let (Request { name, arguments }, config) = (serde_json::from_value(arguments)?, &site.scope.config);
        // No input is known to cause a panic, and the tests need one. Release builds do not have this.
        debug_assert!(name != "a panic", "a test asked for this");
        let arguments: Option<Map<_, _>> = match arguments {
            Value::String(json) if json.trim().is_empty() => None,
            Value::String(json) => serde_json::from_str(&json)?,
            other => serde_json::from_value(other)?,
        };
        let ensure_in_role =
            |name: &str| match site.scope.member.as_ref().is_none_or(|member| member.role.may_use(name)) {
                true => Ok(()),
                false => Err(ToolError::refused("Your role does not have that.")),
            };
        if let Some((name, _, spec, parse)) =
            available(config).find(|(known, ..)| known.eq_ignore_ascii_case(name.trim()))
        {
            ensure_in_role(name)?;
            let described = || {
                let namesake =
                    site.scope.hub.server(name).map(|_| format!("\nThe MCP server of the same name is mcp:{name}."));
                Ok(Box::new(Description(
                    serde_json::from_str::<Value>(spec.embedded)?.to_string() + &namesake.unwrap_or_default(),
                )) as _)
            };
            return arguments
                .filter(|fields| !fields.is_empty())
                .map_or_else(described, |fields| parse(fields.into(), site));
        }
        let mut servers = Vec::new();
        if config.is_on(Key::Mcp) {
            if let Some((server, tool)) = site.scope.hub.split(name.trim())? {
                ensure_in_role(format!("mcp__{}__{tool}", server.name).trim_end_matches("__"))?;
                return Ok(mcp::action(server, tool, arguments));
            }
            servers.extend(site.scope.hub.servers()?.into_iter().map(|server| format!(", {}", server.name)));
        }
        Err(ToolError::new(format!("There is nothing called that. There is: {}{}.", names(config), servers.concat())))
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
        Box::pin(async move { Ok(ToolResult::saying(self.0)) })
    }
}

//! Where Codex keeps things, and what its servers and rules are in kitty's terms.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::{Plan, read, read_json};
use crate::config::mcp::{Scope, Spec};
use crate::util::fs;

const DECISION: &str = r#"decision\s*=\s*["'](\w+)"#;
const PATTERN: &str = r"(?s)pattern\s*=\s*(\[.*?\])\s*(?:,\s*\w+\s*=|,?\s*\))";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    bearer_token_env_var: Option<String>,
    http_headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    enabled: Option<bool>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

pub fn plan(plan: &mut Plan, folder: &Path) -> Result<()> {
    let (file, home) = (folder.join("config.toml"), &plan.paths.home);
    let overriding = Some(folder.join("AGENTS.override.md")).filter(|file| file.exists());
    plan.instructions(&overriding.unwrap_or(folder.join("AGENTS.md")))?;
    let config: Value = toml::from_str(&read(&file)?).with_context(|| format!("cannot read {}", file.display()))?;
    for (name, server) in config["mcp_servers"].as_object().into_iter().flatten() {
        let server = Server::deserialize(server);
        for tool in server.iter().flat_map(|server| &server.disabled_tools) {
            plan.rule(&file, tool, Ok(("deny", format!("mcp:{name}/{tool}"))), home);
        }
        plan.server(&file, Scope::User, name, server.map(Server::into_spec).map_err(Into::into));
    }
    plan.folder("skill", &folder.join("skills"));
    plan.folder("command", &folder.join("prompts"));
    plan.hooks(&folder.join("hooks.json"), &read_json(&folder.join("hooks.json"))?, home);
    let fields = [Regex::new(DECISION)?, Regex::new(PATTERN)?];
    for file in fs::sorted_entries(&folder.join("rules"))
        .iter()
        .filter(|file| file.extension().is_some_and(|ending| ending == "rules"))
    {
        let code = String::from_iter(
            read(file)?.lines().filter(|line| !line.trim_start().starts_with('#')).map(|line| format!("{line}\n")),
        );
        for rule in code.split("prefix_rule(").skip(1) {
            plan.rule(file, &format!("prefix_rule({rule}"), translate(rule, &fields), home);
        }
    }
    Ok(())
}

impl Server {
    fn into_spec(self) -> Spec {
        let bearer = self.bearer_token_env_var.map(|name| ("Authorization".into(), format!("Bearer ${{{name}}}")));
        let from_variables = self.env_http_headers.into_iter().map(|(header, name)| (header, format!("${{{name}}}")));
        Spec {
            kind: self.url.as_ref().map(|_| "http".into()),
            headers: self.http_headers.into_iter().chain(from_variables).chain(bearer).collect(),
            disabled: self.enabled == Some(false),
            command: self.command,
            args: self.args,
            env: self.env,
            cwd: self.cwd,
            url: self.url,
            enabled_tools: self.enabled_tools,
            oauth: None,
        }
    }
}

/// The arguments of one `prefix_rule`, which is Starlark. Its list of words reads as YAML.
fn translate(rule: &str, [decision, pattern]: &[Regex; 2]) -> Result<(&'static str, String)> {
    let field = |pattern: &Regex| pattern.captures(rule).map(|found| found[1].to_owned());
    let list = match field(decision).as_deref() {
        Some("allow") | None => "allow",
        Some("prompt") => "ask",
        Some("forbidden") => "deny",
        Some(other) => bail!("kitty does not know the decision {other}"),
    };
    let words = field(pattern).context("its pattern is not a plain list")?;
    let word = |value: &Value| {
        let choices = value.as_array().map_or(vec![value], |choices| choices.iter().collect());
        let plain =
            |word: &&str| !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "*?|!'\"".contains(c));
        choices
            .iter()
            .map(|choice| choice.as_str().filter(plain))
            .collect::<Option<Vec<_>>>()
            .map(|choices| choices.join("|"))
    };
    let words =
        serde_saphyr::from_str::<Vec<Value>>(&words.replace('\n', " "))?.iter().map(word).collect::<Option<Vec<_>>>();
    Ok((list, words.context("kitty's patterns cannot say that")?.join(" ")))
}

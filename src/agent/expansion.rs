//! What a prompt that starts with a slash stands for: a prompt file, a skill, or an MCP server's prompt.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::direct;
use crate::config::Key;
use crate::protocol::CallStatus;
use crate::skills::{prompts, scores};
use crate::step::{Caller, Limits, Scope, Steps};

const OUTPUT_BYTES: usize = 20_000;

/// `None` if it stands for nothing but itself.
pub async fn expand(text: &str, steps: &Steps, cancel: &CancellationToken) -> Result<Option<String>> {
    let (scope, Some((name, arguments))) =
        (&steps.scope, prompts::parse_line(text).filter(|_| steps.scope.member.is_none()))
    else {
        return Ok(None);
    };
    let Some(prompt) = prompts::find(prompts::all(&scope.paths, scope.config.is_on(Key::Skills)), name) else {
        return cancel.run_until_cancelled(from_server(name, arguments, scope)).await.unwrap_or(Ok(None));
    };
    prompt.skill().iter().try_for_each(|skill| scope.store.write(|db| scores::note_use(db, &scope.session, skill)))?;
    let mut expanded = String::new();
    for (is_command, piece) in prompt.filled(arguments)? {
        if !is_command {
            expanded += &piece;
            continue;
        }
        // The file may be a stranger's, so its commands get no more than the model's would.
        let limits = Limits {
            result_bytes: OUTPUT_BYTES,
            seen: &HashMap::new(),
            cancel,
            caller: Caller::Model,
            is_errand: true,
        };
        let result = steps.take(&direct::brief_shell(&piece), &limits).await.result;
        ensure!(matches!(result.status, CallStatus::Ok | CallStatus::Failed), "`{piece}` was not run. {}", result.text);
        expanded += result.text.trim_end();
    }
    ensure!(!expanded.trim().is_empty(), "/{name} is empty");
    Ok(Some(scope.secrets.redact(&expanded).into_owned()))
}

/// Its arguments go in order, or as `NAME=VALUE`. The last takes whatever is left.
async fn from_server(name: &str, arguments: &str, scope: &Scope) -> Result<Option<String>> {
    let found = scope.hub.split(name)?.filter(|(_, prompt)| !prompt.is_empty() && scope.config.is_on(Key::Mcp));
    let Some((server, name)) = found else { return Ok(None) };
    let link = scope.hub.link(&server).await?;
    let prompt = link.prompts().await?.into_iter().find(|prompt| prompt.name.eq_ignore_ascii_case(&name));
    let prompt =
        prompt.with_context(|| format!("{0} has no prompt {name}; `/mcp show {0}` lists them", server.name))?;
    let (mut words, mut given) = (prompts::words(arguments), serde_json::Map::new());
    let mut wanted = prompt.arguments.unwrap_or_default();
    wanted.retain(|argument| {
        let at = words.iter().position(|word| word.split_once('=').is_some_and(|(name, _)| name == argument.name));
        at.map(|at| given.insert(argument.name.clone(), words.remove(at)[argument.name.len() + 1..].into())).is_none()
    });
    for (at, argument) in wanted.iter().enumerate() {
        let value =
            if at + 1 == wanted.len() { words.get(at..).map(|rest| rest.join(" ")) } else { words.get(at).cloned() };
        match value.filter(|value| !value.is_empty()) {
            Some(value) => _ = given.insert(argument.name.clone(), value.into()),
            None => ensure!(argument.required != Some(true), "that prompt needs its {}", argument.name),
        }
    }
    Ok(Some(scope.secrets.redact(&link.prompt(&prompt.name, given).await?.text()).into_owned()))
}

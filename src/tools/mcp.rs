//! An MCP server's tools, resources and prompts.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};

use super::{image, interruptibly};
use crate::config::mcp::Server;
use crate::mcp::{Answer, Form, Link, Piece};
use crate::policy::{Effect, RemoteCall};
use crate::protocol::{self, CallStatus, Question, QuestionKind, ToolResult};
use crate::step::{Action, Call, Scope, ToolError};
use crate::util::text;

const MOST_LISTED: usize = 200;

struct Request {
    server: Server,
    /// Empty for the server itself.
    tool: String,
    arguments: Option<Map<String, Value>>,
    /// Once it is prepared.
    link: Option<Arc<Link>>,
    /// If that is all that is wanted.
    description: Option<String>,
    only_reads: bool,
}

pub fn action(server: Server, tool: String, arguments: Option<Map<String, Value>>) -> Box<dyn Action> {
    Box::new(Request { server, tool, arguments, link: None, description: None, only_reads: true })
}

impl Action for Request {
    fn prepare<'a>(&'a mut self, scope: &'a Scope) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async move { self.look_up(scope).await.map_err(ToolError::failed) })
    }

    fn own_name(&self) -> Option<String> {
        (self.description.is_none() && !self.tool.is_empty())
            .then(|| format!("mcp__{}__{}", self.server.name, self.tool))
    }

    fn effect(&self) -> Effect {
        let call = RemoteCall { tool: format!("{}/{}", self.server.name, self.tool), only_reads: self.only_reads };
        if self.description.is_some() { Effect::Internal } else { Effect::Remote(call) }
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("{}/{} {:#}", self.server.name, self.tool, json!(self.arguments)))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        interruptibly(call, self.carry_out(call))
    }
}

impl Request {
    async fn look_up(&mut self, scope: &Scope) -> Result<()> {
        let link = self.link.insert(scope.hub.link_in(&scope.paths.workspace, &self.server).await?);
        let (name, is_bare) = (&self.server.name, self.arguments.as_ref().is_none_or(Map::is_empty));
        if self.tool.is_empty() && is_bare {
            let how = format!(
                "Use {name}/TOOL with no arguments for its schema, then with them to call it. Use {name} with \
                 {{\"resource\": URI}} or {{\"prompt\": NAME, \"arguments\": {{...}}}} for those."
            );
            self.description = Some(format!("{}\n\n{how}", link.contents(MOST_LISTED).await?));
        } else if !self.tool.is_empty() {
            let tool = link.tool(&self.tool).await?;
            let needs_any =
                tool.input_schema.get("required").and_then(Value::as_array).is_some_and(|names| !names.is_empty());
            if self.arguments.is_none() || is_bare && needs_any {
                let how = if needs_any { "" } else { "\nTo call it with nothing, give arguments as {}." };
                self.description = Some(format!(
                    "{}\nArguments: {}{how}",
                    tool.description.unwrap_or_default(),
                    json!(tool.input_schema)
                ));
            }
            self.only_reads = tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true));
        }
        Ok(())
    }

    async fn carry_out(self: Box<Self>, call: &Call<'_>) -> Result<ToolResult> {
        let (link, mut arguments) = (self.link.context("it is not connected")?, self.arguments.unwrap_or_default());
        let answer = if let Some(description) = self.description {
            Answer { pieces: vec![Piece::Text(description)], is_error: false }
        } else if !self.tool.is_empty() {
            link.call(&self.tool, arguments, |form| fill_in(form, &self.server.name, call)).await?
        } else if let Some(prompt) = arguments.remove("prompt") {
            let given = arguments.get("arguments").and_then(Value::as_object).into_iter().flatten();
            link.prompt(
                &text::of_json(&prompt),
                given.map(|(name, value)| (name.clone(), text::of_json(value).into())).collect(),
            )
            .await?
        } else {
            let uri = arguments.remove("resource").or(arguments.remove("uri"));
            link.read(&text::of_json(&uri.context("give a resource or a prompt, or use SERVER/TOOL to call a tool")?))
                .await?
        };
        let (mut result, mut parts) = (ToolResult::default(), Vec::new());
        for piece in answer.pieces {
            parts.push(match piece {
                Piece::Text(text) => text,
                Piece::Image(_) if result.image.is_some() => "[a further image, left out]".into(),
                Piece::Image(encoded) => {
                    let decode = move || image::of_bytes(STANDARD.decode(encoded).map_err(std::io::Error::other)?);
                    let shown = tokio::task::spawn_blocking(decode)
                        .await?
                        .unwrap_or_else(|error| ToolResult::saying(format!("[a broken image: {error}]")));
                    result.image = shown.image;
                    shown.text
                }
            });
        }
        result.status = if answer.is_error { CallStatus::Failed } else { CallStatus::Ok };
        Ok(call.bounded(ToolResult { text: text::printable(&parts.join("\n")).into_owned(), ..result }))
    }
}

/// Puts each field to the person. `None` if they decline, or there is nobody.
async fn fill_in(form: Form, server: &str, call: &Call<'_>) -> Option<Map<String, Value>> {
    let ask = async |action: String, choices: Vec<String>| {
        let question = Question { kind: QuestionKind::Choice, action, choices, ..Question::default() };
        if let protocol::Answer::Words(words) = call.ask(question).await.ok()?? { Some(words) } else { None }
    };
    const LEAVE_OUT: &str = "Leave it out";
    let (heading, mut filled) = (format!("The MCP server {server} asks: {}", form.message), Map::new());
    ask(heading.clone(), vec!["Go on".into(), "Decline".into()]).await.filter(|answer| answer == "Go on")?;
    for (name, field) in form.fields() {
        let titled = field["oneOf"].as_array().into_iter().flatten().map(|choice| &choice["const"]);
        let yes_or_no = [json!(true), json!(false)].into_iter().filter(|_| field["type"] == "boolean");
        let mut values = Vec::from_iter(
            field
                .get("default")
                .into_iter()
                .chain(field["enum"].as_array().into_iter().flatten())
                .chain(titled)
                .cloned()
                .chain(yes_or_no),
        );
        values = values
            .iter()
            .enumerate()
            .filter(|(at, value)| !values[..*at].contains(value))
            .map(|(_, value)| value.clone())
            .collect();
        let choices = values.iter().map(text::of_json);
        let choices = choices.chain((!form.requires(name)).then(|| LEAVE_OUT.into())).collect();
        let about = [&field["title"], &field["description"]]
            .iter()
            .filter_map(|words| words.as_str())
            .collect::<Vec<_>>()
            .join(": ");
        let answer = ask(format!("{heading}\n{name}. {about}"), choices).await?;
        let value = match field["type"].as_str() {
            _ if answer == LEAVE_OUT => continue,
            Some("array") if !answer.starts_with('[') => answer.split(',').map(str::trim).collect(),
            Some("string") | None => answer.into(),
            _ => serde_json::from_str(&answer).unwrap_or(answer.into()),
        };
        filled.insert(name.clone(), value);
    }
    Some(filled)
}

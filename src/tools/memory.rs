use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::interruptibly;
use crate::memory::Kind;
use crate::policy::Effect;
use crate::protocol::ToolResult;
use crate::step::{Action, Call, Site, ToolError};

const MOST_FOUND: usize = 10;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    #[default]
    Search,
    Add,
    Show,
    Delete,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    action: Verb,
    #[serde(alias = "query")]
    text: String,
    id: String,
    kind: Kind,
    global: bool,
}

pub fn parse(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    Ok(Box::new(serde_json::from_value::<Request>(arguments)?))
}

impl Request {
    fn words(&self) -> String {
        let scope = if self.global { " for all projects" } else { "" };
        format!("memory {}{scope}: {}{}", format!("{:?}", self.action).to_lowercase(), self.id, self.text)
    }
}

impl Action for Request {
    fn effect(&self) -> Effect {
        if matches!(self.action, Verb::Add | Verb::Delete) { Effect::Managed(self.words()) } else { Effect::Internal }
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(self.words())
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        interruptibly(call, async move {
            let memory = call.scope.memory();
            Ok(ToolResult::saying(match self.action {
                Verb::Add => format!("Remembered as {}.", memory.add(&self.text, self.kind, self.global)?),
                Verb::Show => memory.get(&self.id)?.text,
                Verb::Delete => {
                    let note = memory.get(&self.id)?;
                    // Its words stay in the log, since no checkpoint covers them.
                    memory.delete(&note).map(|()| format!("Deleted: {}", note.text))?
                }
                Verb::Search => {
                    let (mut found, remark) = memory.search(&self.text, 3 * MOST_FOUND, true).await?;
                    found.retain(|note| note.session.as_ref() != Some(&call.scope.session));
                    let lines = Vec::from_iter(found.iter().take(MOST_FOUND).map(|note| note.line(400)).chain(remark));
                    if lines.is_empty() { "Nothing was found.".into() } else { lines.join("\n") }
                }
            }))
        })
    }
}

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{bash, interruptibly, read};
use crate::config::is_credential_name;
use crate::policy::Effect;
use crate::protocol::ToolResult;
use crate::skills::{Skill, Skills, scores};
use crate::step::{Action, Call, Scope, Site, ToolError};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    #[default]
    Load,
    #[serde(alias = "read_resource")]
    Read,
    #[serde(alias = "run_script")]
    Run,
    Check,
    List,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    action: Verb,
    #[serde(alias = "skill")]
    name: String,
    path: String,
    args: Vec<String>,
    query: String,
    offset: Option<u64>,
    timeout_ms: Option<u64>,
}

/// Reading a skill's file is a `read`, and running its script a `bash`, with all the same rules.
pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let request: Request = serde_json::from_value(arguments)?;
    let skill = || request.skill(&Skills::load(&site.scope.paths), site.scope).cloned().map_err(ToolError::failed);
    match request.action {
        Verb::Read => {
            let path = skill()?.resource(&request.path).map_err(ToolError::failed)?;
            read::parse(json!({ "path": path.to_string_lossy(), "offset": request.offset }), site)
        }
        Verb::Run => bash::parse(request.command(&skill()?).map_err(ToolError::failed)?, site),
        _ => Ok(Box::new(request)),
    }
}

impl Action for Request {
    fn effect(&self) -> Effect {
        Effect::Internal
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("skill {}", self.name))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        interruptibly(call, async move {
            let (scope, skills) = (call.scope, Skills::load(&call.scope.paths));
            let text = match self.action {
                Verb::List => {
                    let lines = skills.all.iter().filter(|skill| !skill.is_manual).map(Skill::line);
                    let found = String::from_iter(
                        lines.filter(|line| line.to_lowercase().contains(&self.query.to_lowercase())),
                    );
                    if found.is_empty() { "There are none.".into() } else { found }
                }
                Verb::Check => self.skill(&skills, scope)?.check().map(|()| "It has all that it requires.".into())?,
                _ => {
                    let skill = self.skill(&skills, scope)?;
                    scope.store.write(|db| scores::note_use(db, &scope.session, &skill.name))?;
                    let words = skill.instructions()?;
                    let has_slots = words.contains("!`") || words.contains("$ARGUMENTS");
                    words
                        + if has_slots {
                            "\n[!`COMMAND` stands for that command's output, and $ARGUMENTS for the task.]"
                        } else {
                            ""
                        }
                }
            };
            Ok(call.bounded(ToolResult::saying(text)))
        })
    }
}

impl Request {
    fn skill<'a>(&self, skills: &'a Skills, scope: &Scope) -> Result<&'a Skill> {
        let skill = skills.named(&self.name)?;
        anyhow::ensure!(
            !skill.is_manual || scope.store.read(|db| scores::is_in_use(db, &scope.session, &skill.name))?,
            "only the user can call on that one, as /{}",
            skill.name
        );
        Ok(skill)
    }

    fn command(&self, skill: &Skill) -> Result<Value> {
        let script = skill.script(&self.path)?;
        let interpreter = match script.extension().and_then(|ending| ending.to_str()) {
            _ if script.metadata()?.permissions().mode() & 0o100 != 0 => None,
            Some("py") => Some("python3"),
            Some("js" | "mjs" | "cjs" | "ts") => Some("node"),
            Some("rb") => Some("ruby"),
            _ => Some("bash"),
        };
        let words = interpreter.into_iter().chain(script.to_str()).chain(self.args.iter().map(String::as_str));
        let access = Vec::from_iter(
            skill.variables.iter().filter(|name| is_credential_name(name)).map(|name| format!("env:{name}")),
        );
        let (command, reason) = (
            shlex::try_join(words).context("an argument holds a NUL")?,
            format!("the skill {} requires it", skill.name),
        );
        Ok(json!({ "command": command, "timeout_ms": self.timeout_ms, "access": access, "reason": reason }))
    }
}

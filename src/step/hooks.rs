//! Running the person's hooks, by Claude Code's contract: JSON in, and an exit status or JSON out.

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Scope;
use super::shell::Ran;
use crate::config::{Hook, HookEvent};
use crate::job::{End, Fate, Finished, Spec};
use crate::policy::{Placement, Verdict};
use crate::protocol::{Mode, ToolResult};
use crate::util::text;

/// Claude Code's exit status for "do not go on".
const BLOCKS: i32 = 2;
const LONGEST_CONTEXT: usize = 10_000;

/// What an event's hooks had to say, all together.
#[derive(Default)]
pub struct Said {
    /// The strictest of their verdicts, with its reason.
    pub verdict: Option<(Verdict, String)>,
    /// The turn is to end, for this reason.
    pub halt: Option<String>,
    /// For the model.
    pub context: Vec<String>,
    /// For the person.
    pub notices: Vec<String>,
    pub updated_input: Option<Value>,
}

impl Said {
    pub fn blocked(&self) -> Option<&str> {
        self.verdict.as_ref().filter(|(verdict, _)| *verdict == Verdict::Deny).map(|(_, reason)| reason.as_str())
    }

    fn judge(&mut self, verdict: Verdict, reason: &str) {
        if self.verdict.as_ref().is_none_or(|(earlier, _)| (*earlier as u8) < verdict as u8) {
            let reason = if reason.trim().is_empty() { "it gave no reason" } else { reason.trim() };
            self.verdict = Some((verdict, text::both_ends(reason, LONGEST_CONTEXT).into_owned()));
        }
    }

    fn hear(&mut self, hook: &Hook, Finished { end, output, errors, .. }: &Finished) {
        let why = match end {
            End::Exited(0) => return self.read_output(hook.event, output),
            End::Exited(BLOCKS) => return self.judge(Verdict::Deny, errors),
            End::Stopped | End::Kept => return,
            End::Exited(code) => format!("exit status {code}: {}", text::headline(errors, 300)),
            End::Signalled(signal) => format!("signal {signal}"),
            End::TimedOut => "it timed out".into(),
            End::Failed(why) => why.clone(),
        };
        self.notices.push(format!("The {:?} hook `{}` failed ({why}).", hook.event, text::headline(&hook.command, 80)));
    }

    fn read_output(&mut self, event: HookEvent, output: &str) {
        let Ok(answer @ Value::Object(_)) = serde_json::from_str(output) else {
            if matches!(event, HookEvent::SessionStart | HookEvent::UserPromptSubmit) && !output.trim().is_empty() {
                self.context.push(text::both_ends(output.trim(), LONGEST_CONTEXT).into_owned());
            }
            return;
        };
        let specific = &answer["hookSpecificOutput"];
        let reason = specific["permissionDecisionReason"].as_str().or(answer["reason"].as_str()).unwrap_or_default();
        match specific["permissionDecision"].as_str().or(answer["decision"].as_str()) {
            Some("deny" | "block") => self.judge(Verdict::Deny, reason),
            Some("ask") => self.judge(Verdict::Ask, reason),
            Some("allow" | "approve") => self.judge(Verdict::Allow, reason),
            _ => {}
        }
        if answer["continue"] == false {
            self.halt = Some(answer["stopReason"].as_str().unwrap_or("it gave no reason").into());
        }
        self.context.extend(
            specific["additionalContext"]
                .as_str()
                .map(|context| text::both_ends(context, LONGEST_CONTEXT).into_owned()),
        );
        self.notices.extend(answer["systemMessage"].as_str().map(String::from));
        self.updated_input =
            specific.get("updatedInput").filter(|input| input.is_object()).cloned().or(self.updated_input.take());
    }
}

impl Scope {
    /// Runs the hooks for `event` whose matcher fits `subject`, side by side. `fields` is called only if there are any.
    pub async fn run_hooks(
        &self,
        event: HookEvent,
        subject: Option<&str>,
        fields: impl FnOnce() -> Value,
        cancel: &CancellationToken,
    ) -> Result<Said> {
        let fits = |hook: &&Hook| {
            hook.event == event
                && hook.matcher.as_ref().zip(subject).is_none_or(|(matcher, subject)| matcher.is_match(subject))
        };
        let hooks: Vec<_> = self.hooks.iter().filter(fits).collect();
        let mut said = Said::default();
        if hooks.is_empty() {
            return Ok(said);
        }
        let (places, mode) = (&self.gate.policy.places, self.mode());
        let mut input = fields();
        input["hook_event_name"] = json!(event);
        input["session_id"] = json!(self.session);
        input["transcript_path"] = "/dev/null".into();
        input["cwd"] = self.paths.folder.to_string_lossy().into();
        input["permission_mode"] = match mode {
            Mode::ReadOnly => "plan",
            Mode::Ask => "default",
            Mode::Auto => "acceptEdits",
            Mode::Full => "bypassPermissions",
        }
        .into();
        let standing = self.gate.standing_permit(mode, self.protection().await?)?;
        let workspace = self.paths.workspace.to_string_lossy();
        let run = async |hook: &Hook| {
            let spec = Spec {
                command: hook.command.clone(),
                cwd: self.paths.folder.clone(),
                timeout_millis: Some(hook.timeout_millis),
                inline_bytes: 1 << 20,
                log: self.paths.session(&self.crew.lead).join("hook.log"),
                variables: ["CLAUDE_PROJECT_DIR", "KITTY_PROJECT_DIR"]
                    .map(|name| (name.into(), workspace.to_string()))
                    .into(),
                input: Some(format!("{input}\n")),
                ..Spec::default()
            };
            let mut permit = standing.clone();
            if !hook.sandboxed {
                permit.placement = Placement::Unconfined;
            }
            self.shell.run(spec, (places, &permit), cancel.cancelled().map(|()| Fate::Stop), |_| {}).await
        };
        for (hook, ran) in hooks.iter().zip(join_all(hooks.iter().map(|hook| run(hook))).await) {
            let Ran { mut finished, notes, .. } = ran?;
            said.notices.extend(notes);
            if hook.sandboxed && finished.end != End::Exited(0) && finished.errors.contains("Read-only file system") {
                said.notices.push("Hooks run in the sandbox. To let this one out, give it \"sandbox\": false.".into());
            }
            for text in [&mut finished.output, &mut finished.errors] {
                *text = self.secrets.redact(text).into_owned();
            }
            said.hear(hook, &finished);
        }
        Ok(said)
    }
}

/// `Bash` for `bash`: hooks know the tools by Claude Code's names.
pub fn tool_name(name: &str) -> String {
    // Hooks that were written for Claude Code mean its subagents by `Task`.
    let mut letters = if name == "task" { "lkb" } else { name }.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

/// A call's arguments, with Claude Code's names for them beside kitty's own.
pub fn tool_input(arguments: &Value, path: Option<&std::path::Path>) -> Value {
    let mut input = arguments.clone();
    if let Some(path) = path {
        input["file_path"] = path.to_string_lossy().into();
    }
    if let Some(edits) = arguments["edits"].as_array() {
        let joined = |field: &str| edits.iter().filter_map(|edit| edit[field].as_str()).collect::<Vec<_>>().join("\n");
        input["old_string"] = joined("old_text").into();
        input["new_string"] = joined("new_text").into();
    }
    input
}

/// The arguments after a hook has changed some of [`tool_input`]'s fields.
pub fn updated_arguments(input: &Value, updated: &Value) -> Value {
    let mut arguments = input.clone();
    for (field, value) in updated.as_object().into_iter().flatten().filter(|(field, value)| input[field] != **value) {
        let only_edit =
            arguments.get_mut("edits").and_then(Value::as_array_mut).and_then(|edits| match &mut edits[..] {
                [edit @ Value::Object(_)] => Some(edit),
                _ => None,
            });
        match (field.as_str(), only_edit) {
            ("old_string", Some(edit)) => edit["old_text"] = value.clone(),
            ("new_string", Some(edit)) => edit["new_text"] = value.clone(),
            ("file_path", _) => arguments["path"] = value.clone(),
            ("timeout", _) => arguments["timeout_ms"] = value.clone(),
            _ => arguments[field] = value.clone(),
        }
    }
    arguments
}

pub fn tool_response(input: &Value, result: &ToolResult) -> Value {
    json!({ "stdout": result.text, "stderr": "", "interrupted": false, "success": true, "filePath": input["file_path"] })
}

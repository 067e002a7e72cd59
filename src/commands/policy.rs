use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Subcommand, ValueEnum};
use serde_json::{Value, json};

use super::{Input, Invocation, table, transcript};
use crate::config::{self, Paths};
use crate::git::Repo;
use crate::policy::{self, CommandLine, Decision, Effect, Finding, Placement, Verdict};
use crate::protocol::{Grant, Mode, Protection};
use crate::step::Outcome;
use crate::util::text;

/// These are about what kitty's sandbox can reach, and another agent does not run in it.
const SANDBOX_RULES: [&str; 3] = ["package-installs", "outside-workspace", "git-by-itself"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Explain what would happen to a command, without running it; exits 1 unless it is allowed
    Check {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// List what you have allowed for this project
    Grants,
    /// Take back a grant, from this project and its sessions
    Revoke {
        #[arg(required_unless_present = "all")]
        grant: Option<Grant>,
        #[arg(long, conflicts_with = "grant")]
        all: bool,
    },
    /// Refuse a commit that would add a credential; `kitty harden` installs this
    Scan,
    /// Answer another agent's hook, from standard input; `kitty harden` installs this
    Hook { agent: OtherAgent },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum OtherAgent {
    Claude,
    Cursor,
    Cline,
    Opencode,
}

pub async fn run(Args { action }: Args, call: &mut Invocation<'_>) -> Result<()> {
    match action {
        Action::Check { command } => check(&command, call).await,
        Action::Grants => {
            let grants = call.runtime()?.gate()?.grants()?;
            let lines = || grants.iter().map(|grant| format!("{}\n", text::escaped(&grant.to_string()))).collect();
            call.report(&grants, || {
                if grants.is_empty() { "Nothing is granted for this project.".into() } else { lines() }
            })
        }
        Action::Revoke { grant, all } => {
            let grant = grant.map(|grant| policy::located(grant, &call.paths.folder));
            let count = call.runtime()?.gate()?.revoke(grant.as_ref())?;
            ensure!(count > 0 || all, "there is no such grant; `kitty policy grants` lists them");
            call.report(&json!({ "revoked": count }), || format!("Revoked {}.", text::count(count, "grant")))
        }
        Action::Scan => scan(),
        Action::Hook { agent } => answer_hook(agent, call),
    }
}

async fn check(words: &[String], call: &mut Invocation<'_>) -> Result<()> {
    // After the command's first word, clap takes everything as part of it.
    let (words, json) = words
        .strip_suffix(&["--json".to_owned()])
        .filter(|rest| rest.len() == 1)
        .map_or((words, call.json), |rest| (rest, true));
    call.json = json;
    let line = if let [line] = words { line.clone() } else { shlex::try_join(words.iter().map(String::as_str))? };
    let runtime = call.runtime()?;
    let (booth, mode) = (runtime.booth()?, runtime.config.mode());
    let effect = Effect::Command(CommandLine { line, cwd: call.paths.folder.clone(), ..CommandLine::default() });
    let decision = booth.protection().await.and_then(|protection| booth.gate.decide(&effect, mode, protection));
    booth.close().await;
    let decision = decision?;
    call.report(&decision, || {
        let place = match decision.permit.placement {
            Placement::Sandbox => "in the sandbox",
            Placement::ReadOnlySandbox => "in a read-only sandbox",
            Placement::Outside | Placement::Unconfined => "with no sandbox",
        };
        match decision.verdict {
            Verdict::Allow => format!("allow: {} It runs {place}.", decision.explain()),
            Verdict::Ask => format!("ask: {}{}", decision.explain(), transcript::how_to_allow(&decision.grants())),
            Verdict::Deny => format!("deny: {}", decision.explain()),
        }
    })?;
    if decision.verdict == Verdict::Allow { Ok(()) } else { Err(super::Reported.into()) }
}

/// Needs neither settings nor stored state, since a sandboxed `git commit` can reach neither.
fn scan() -> Result<()> {
    let mut found = Vec::new();
    Repo::staged_additions(|path, first_line, added| {
        if let Some(kind) = config::find_credential(added) {
            let line = added.lines().position(|line| config::find_credential(line).is_some()).unwrap_or_default();
            found.push([format!("  {}:{}", path.display(), first_line as usize + line), kind.into()]);
        }
    })
    .context("cannot read what is staged")?;
    ensure!(
        found.is_empty(),
        "this commit would add credentials:\n{}Take them out, or use --no-verify if they are not real.",
        table(found)
    );
    Ok(())
}

fn answer_hook(agent: OtherAgent, call: &mut Invocation) -> Result<()> {
    ensure!(call.input == Input::Piped, "this reads a hook's JSON from standard input");
    let mut text = String::new();
    std::io::stdin().take(64 << 20).read_to_string(&mut text)?;
    // Every one of these agents goes ahead when its hook merely fails, so a failure has to be a refusal.
    let (verdict, reason) =
        judge_hook(agent, &text, call).unwrap_or_else(|error| (Verdict::Deny, format!("{error:#}")));
    let reason = format!("kitty policy: {reason}");
    let answer = match (agent, verdict) {
        // Saying "allow" would skip that agent's own questions.
        (OtherAgent::Claude, Verdict::Allow) => json!({}),
        (OtherAgent::Claude, _) => json!({
            "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": verdict, "permissionDecisionReason": reason }
        }),
        (OtherAgent::Cursor, Verdict::Allow) => json!({ "permission": verdict }),
        (OtherAgent::Cursor, _) => json!({ "permission": verdict, "user_message": reason, "agent_message": reason }),
        // Their hooks cannot ask.
        (OtherAgent::Cline | OtherAgent::Opencode, Verdict::Allow) => json!({ "cancel": false }),
        (OtherAgent::Cline | OtherAgent::Opencode, _) => json!({ "cancel": true, "errorMessage": reason }),
    };
    Ok(writeln!(call.out, "{}", text::json(&answer)?)?)
}

fn judge_hook(agent: OtherAgent, text: &str, call: &mut Invocation) -> Result<(Verdict, String)> {
    let input: Value = serde_json::from_str(text).context("the hook's input is not JSON")?;
    let (tool, arguments) = match agent {
        OtherAgent::Claude => (&input["tool_name"], &input["tool_input"]),
        OtherAgent::Cursor => (&input["hook_event_name"], &input),
        OtherAgent::Cline => (&input["preToolUse"]["toolName"], &input["preToolUse"]["parameters"]),
        OtherAgent::Opencode => (&input["tool"], &input["args"]),
    };
    let folder = [&input["cwd"], &input["workspaceRoots"][0], &input["workspace_roots"][0]]
        .into_iter()
        .filter_map(Value::as_str);
    if let Some(folder) = folder.filter_map(|folder| Path::new(folder).canonicalize().ok()).next() {
        call.paths = Paths::new(call.paths.home.clone(), folder);
    }
    let (tool, cwd) = (tool.as_str().unwrap_or_default().to_lowercase(), call.paths.folder.clone());
    let path =
        ["file_path", "filePath", "path", "notebook_path"].into_iter().find_map(|field| arguments[field].as_str());
    let path = path.map(|path| policy::resolve_loosely(&config::expand(Path::new(path), &cwd)));
    let effect = match (arguments["command"].as_str(), path) {
        (Some(line), _) => Effect::Command(CommandLine { line: line.into(), cwd, ..CommandLine::default() }),
        (None, Some(path)) if ["write", "edit", "replace"].iter().any(|verb| tool.contains(verb)) => {
            Effect::Write(path)
        }
        (None, Some(path)) => Effect::Read(path),
        (None, None) => return Ok((Verdict::Allow, String::new())),
    };
    // Only the rules apply. How much runs unasked is that agent's own setting.
    let gate = call.runtime()?.gate()?;
    let mut decision = gate.decide(&effect, Mode::Auto, Protection::Full)?;
    let (verdict, is_about_the_sandbox) =
        (decision.verdict, |finding: &Finding| SANDBOX_RULES.contains(&finding.rule.as_str()));
    if matches!(&effect, Effect::Write(path) if super::harden::FILES.iter().any(|file| path.ends_with(file))) {
        decision = Decision::deny(Finding::new("hardening", "that file holds the hook that applies these rules"));
    } else if verdict != Verdict::Allow && decision.findings.iter().all(is_about_the_sandbox) {
        (decision.verdict, decision.findings) =
            (Verdict::Allow, vec![Finding::new("default", "no rule is against it")]);
    }
    let outcome = [Outcome::Allowed, Outcome::PassedOn, Outcome::Denied][decision.verdict as usize];
    gate.settle(&format!("{agent:?}").to_lowercase(), &effect, &decision, outcome)?;
    Ok((decision.verdict, decision.explain()))
}

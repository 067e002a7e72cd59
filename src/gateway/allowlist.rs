//! Which slash commands a chat may use.

use anyhow::{Context, Result, bail, ensure};

use crate::commands::Line;
use crate::messaging::Commands;
use crate::util::text;

/// They could widen what an agent may do, or let someone else in. No list can allow them.
const NEVER: [&str; 14] = [
    "config",
    "trust",
    "login",
    "import",
    "init",
    "harden",
    "policy",
    "gateway",
    "mcp add",
    "cron add",
    "cron serve",
    "orchestrator init",
    "orchestrator dashboard",
    "orchestrator issue takeover",
];
/// Those that the gateway does itself.
const OWN: [(&str, Own); 11] = [
    ("stop", Own::Stop),
    ("clear", Own::New),
    ("reset", Own::New),
    ("new", Own::New),
    ("goal", Own::Goal),
    ("help", Own::Help),
    ("cost", Own::Cost),
    ("context", Own::Cost),
    ("history", Own::History),
    ("tools", Own::Tools),
    ("idle", Own::Idle),
];

#[derive(Clone, Copy)]
pub enum Own {
    Stop,
    New,
    Goal,
    Help,
    Cost,
    History,
    Tools,
    Idle,
}

pub enum Allowed<'a> {
    /// With the rest of the line.
    Own(Own, &'a str),
    InSession(Line),
    InOrchestrator(Line),
}

fn covers(entry: &str, path: &[String]) -> bool {
    let words = Vec::from_iter(entry.split_whitespace());
    words.len() <= path.len() && words.iter().zip(path).all(|(word, own)| word.eq_ignore_ascii_case(own))
}

pub fn judge<'a>(name: &str, rest: &'a str, lists: &Commands) -> Result<Allowed<'a>> {
    let refusal = || format!("/{} cannot be used from a chat.", text::headline(&format!("{name} {rest}"), 40));
    if let Some((_, own)) = OWN.iter().find(|(own, _)| *own == name) {
        ensure!(lists.session.iter().any(|entry| entry.eq_ignore_ascii_case(name)), refusal());
        return Ok(Allowed::Own(*own, rest));
    }
    let mut words = match name {
        "issue" | "issues" | "server" => vec!["orchestrator".into(), name.replace("issues", "issue")],
        "tasks" => vec!["status".into()],
        _ => vec![name.to_owned()],
    };
    let is_orchestrators = words[0] == "orchestrator";
    let (list, skipped) = if is_orchestrators { (&lists.orchestrator, 1) } else { (&lists.session, 0) };
    // What is on no list is not even explained.
    let first = if name == "orchestrator" {
        rest.split_whitespace().next().unwrap_or_default()
    } else {
        words.get(1).map_or(name, |own| own)
    };
    ensure!(
        list.iter().any(|entry| entry.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case(first))),
        refusal()
    );
    match name {
        "btw" => words.extend(["--".into(), rest.into()]),
        "mcp" | "cron" if rest.is_empty() => words.push("list".into()),
        // Prose has apostrophes.
        _ => words.extend(
            shlex::split(rest)
                .or_else(|| shlex::split(&rest.replace('\'', "\\'")))
                .context("A quote is not closed.")?,
        ),
    }
    let line = Line::parse(&words)?;
    let is_listed = name == "tasks" || list.iter().any(|entry| covers(entry, &line.path[skipped..]));
    if !is_listed
        || NEVER.iter().any(|entry| covers(entry, &line.path))
        || words.iter().any(|word| word.starts_with("--workflow"))
    {
        bail!(refusal());
    }
    Ok(if is_orchestrators { Allowed::InOrchestrator(line) } else { Allowed::InSession(line) })
}

//! Where Claude Code keeps things, and what its permission rules are in kitty's terms.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{Plan, read_json};
use crate::config::mcp::{Scope, Spec};

pub fn plan(plan: &mut Plan, home: &Path, own_folder: Option<PathBuf>) -> Result<()> {
    let (paths, state) = (plan.paths, own_folder.as_deref().unwrap_or(home).join(".claude.json"));
    let (folder, servers) = (own_folder.unwrap_or(home.join(".claude")), read_json(&state)?);
    plan.instructions(&folder.join("CLAUDE.md"))?;
    for scope in [Scope::User, Scope::Local] {
        for (name, spec) in
            scope.keys(paths).iter().fold(&servers, |value, key| &value[key]).as_object().into_iter().flatten()
        {
            plan.server(&state, scope, name, Spec::deserialize(spec).map_err(Into::into));
        }
    }
    plan.folder("skill", &folder.join("skills"));
    plan.folder("command", &folder.join("commands"));
    let in_project = paths.project_settings().into_iter().flat_map(|to| {
        ["settings.json", "settings.local.json"].map(|name| (paths.origin.join(".claude").join(name), to.clone()))
    });
    for (file, to) in [(folder.join("settings.json"), paths.home.clone())].into_iter().chain(in_project) {
        let settings = read_json(&file)?;
        plan.hooks(&file, &settings, &to);
        for list in ["deny", "ask", "allow"] {
            for rule in settings["permissions"][list].as_array().into_iter().flatten().filter_map(|rule| rule.as_str())
            {
                plan.rule(&file, &format!("{list} {rule}"), translate(list, rule.trim()), &to);
            }
        }
    }
    Ok(())
}

/// Nothing that allows comes out wider than it was.
fn translate(list: &'static str, rule: &str) -> Result<(&'static str, String)> {
    let (tool, inside) = rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or((rule, ""));
    Ok(match (tool, list) {
        (_, _) if let Some(name) = tool.strip_prefix("mcp__") => (list, format!("mcp:{}", name.replacen("__", "/", 1))),
        ("WebFetch", _) if let Some(host) = inside.strip_prefix("domain:") => (list, format!("host:{host}")),
        ("WebFetch", "deny" | "ask") => (list, "host:*".into()),
        ("Bash", _) if !matches!(inside, "" | "*") => {
            let start =
                inside.strip_suffix(":*").or(inside.strip_suffix(" *")).or(inside.ends_with('*').then_some(inside));
            ensure!(
                start.is_some() || list != "allow",
                "it allows one exact line, and kitty's rules allow a command with any more words"
            );
            ensure!(!inside.contains(['|', '&', ';', '>', '<']), "it is more than one command");
            (list, start.unwrap_or(inside).trim().into())
        }
        ("Read" | "Edit" | "Write", "deny") if !inside.is_empty() => {
            let path = inside.trim_end_matches("/**").trim_end_matches("/*");
            ensure!(
                !path.contains(['*', '?', '[']),
                "kitty protects whole files and folders, and not patterns; list them in rules.toml"
            );
            // There, one slash is the project's root, and two are the file system's.
            let path = path.strip_prefix('/').unwrap_or(path).trim_start_matches("./");
            (if tool == "Read" { "secret" } else { "read_only" }, path.into())
        }
        (_, "allow") => bail!("kitty's modes settle that"),
        _ => bail!("kitty has no rule of that kind"),
    })
}

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::Invocation;
use crate::config::{self, Scope, asset};
use crate::git::Repo;
use crate::util::fs;

/// Never replaces a file, so it is safe to run again. Settings given as flags are saved, and so trusted.
pub fn run(call: &mut Invocation) -> Result<()> {
    let (folder, _) = config::settings_folder(&call.paths, Scope::Project)?;
    let mut created = Vec::new();
    for (name, template, mode) in
        [("config.toml", asset!("templates/config.toml"), fs::SHARED), (".env", asset!("templates/env"), fs::PRIVATE)]
    {
        let (path, _turn) = (folder.join(name), fs::lock_folder(&folder)?);
        if !path.exists() {
            fs::replace(&path, template.embedded.as_bytes(), mode)
                .with_context(|| format!("cannot create {}", path.display()))?;
            created.push(call.paths.show(&path));
        }
    }
    for flag in &call.flags.settings {
        config::save(&call.paths, Scope::Project, &flag.name, &flag.value)?;
    }
    let mut prose = match created.is_empty() {
        true => format!("{} is already set up.", call.paths.show(&folder)),
        false => format!("Created {}.", created.join(" and ")),
    };
    if Repo::open(&call.paths.workspace).is_some_and(|repo| repo.tracks(Path::new(".kitty/.env"))) {
        prose.push_str("\nGit already tracks .kitty/.env. Before a key goes there, run `git rm --cached .kitty/.env`.");
    }
    call.report(&json!({ "created": created }), || prose)
}

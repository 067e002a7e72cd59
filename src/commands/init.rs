use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use super::Invocation;
use crate::config::{self, Paths, Scope, asset};
use crate::git::Repo;
use crate::util::{fs, text};

const INSTRUCTIONS: &str = "AGENTS.md";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Template {
    programs: Vec<String>,
    test: String,
    checks: Vec<String>,
}

impl Template {
    fn named(name: &str, paths: &Paths) -> Result<Self> {
        let all = asset!("templates/projects.toml").tables::<Self>(&paths.home)?;
        let names = Vec::from_iter(all.iter().map(|(name, _)| name.as_str())).join(", ");
        let found = all.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        Ok(found
            .with_context(|| format!("there is no template \"{}\"; there are {names}", text::headline(name, 40)))?
            .1)
    }

    fn files(self) -> Result<Vec<(&'static str, String)>> {
        let commands = || self.checks.iter().chain([&self.test]);
        let listed = Vec::from_iter(commands().map(|command| format!("- `{command}`"))).join("\n");
        let contract = json!({ "programs": self.programs, "validations": Vec::from_iter(commands().map(|command| json!({ "command": command }))) });
        Ok(vec![
            (INSTRUCTIONS, text::fill(asset!("templates/AGENTS.md").embedded, &[("commands", &listed)])),
            ("contract.toml", toml::to_string(&contract)?),
            (
                "flows/fix.toml",
                text::fill(asset!("templates/fix.toml").embedded, &[("test", &json!(self.test).to_string())]),
            ),
        ])
    }
}

/// Never replaces a file, so it is safe to run again. Settings given as flags are saved, and so trusted.
pub fn run(template: Option<&str>, call: &mut Invocation) -> Result<()> {
    let further = template.map(|name| Template::named(name, &call.paths)?.files()).transpose()?.unwrap_or_default();
    let ((folder, _), mut created) = (config::settings_folder(&call.paths, Scope::Project)?, Vec::new());
    let mut kept = Vec::new();
    let usual = [("config.toml", asset!("templates/config.toml").embedded), (".env", asset!("templates/env").embedded)];
    for (name, text) in usual.into_iter().chain(further.iter().map(|(name, text)| (*name, text.as_str()))) {
        let path = if name == INSTRUCTIONS { &call.paths.workspace } else { &folder }.join(name);
        let (_turn, mode) = (fs::lock_folder(&folder)?, if name == ".env" { fs::PRIVATE } else { fs::SHARED });
        if path.symlink_metadata().is_err() {
            let made = std::fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| fs::replace(&path, text.as_bytes(), mode));
            made.with_context(|| format!("cannot create {}", path.display()))?;
            created.push(call.paths.show(&path));
        } else if further.iter().any(|(own, _)| *own == name) {
            kept.push(call.paths.show(&path));
        }
    }
    for flag in &call.flags.settings {
        config::save(&call.paths, Scope::Project, &flag.name, &flag.value)?;
    }
    let mut prose = match created.is_empty() {
        true => format!("{} is already set up.", call.paths.show(&folder)),
        false => format!("Created {}.", created.join(", ")),
    };
    prose.extend((!kept.is_empty()).then(|| format!("\nThese were there, and stay as they are: {}.", kept.join(", "))));
    if Repo::open(&call.paths.workspace).is_some_and(|repo| repo.tracks(Path::new(".kitty/.env"))) {
        prose.push_str("\nGit already tracks .kitty/.env. Before a key goes there, run `git rm --cached .kitty/.env`.");
    }
    call.report(&json!({ "created": created }), || prose)
}

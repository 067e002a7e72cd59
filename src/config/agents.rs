//! Other agents' programs, which can be opened in a workspace or take a role's turns.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{Config, Key, asset};
use crate::util::{fs, text};

/// The fields are described at the top of `assets/agents.toml`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OtherAgent {
    pub open: Vec<String>,
    pub once: Vec<String>,
    pub turn: Vec<String>,
    pub reads: Vec<String>,
    pub edits: Vec<String>,
    pub resume: Vec<String>,
    pub session: String,
    pub says: Vec<String>,
    pub error: String,
}

impl Config {
    /// By the names of their programs.
    pub fn other_agents(&self) -> Result<Vec<(String, OtherAgent)>> {
        asset!("agents.toml").tables(&self.paths.home)
    }

    /// The provider for a role's `backend`. A project can write a role, so the person must have listed the program.
    pub fn provider_of_backend(&self, wanted: &str) -> Result<String> {
        let (allowed, setting) = (Vec::from_iter(self.list(Key::OtherAgents)), Key::OtherAgents.name());
        let program = match wanted.trim_end_matches("-cli") {
            "auto" => match allowed.iter().find(|program| fs::is_on_path(program)) {
                Some(program) => *program,
                None => bail!("no agent that {setting} lists is installed; `kitty agents` shows them"),
            },
            named => named,
        };
        let Some((provider, _)) = self.presets.iter().find(|(_, preset)| preset.program.as_deref() == Some(program))
        else {
            bail!("there is no agent \"{}\"; `kitty agents` lists them", text::headline(program, 40));
        };
        ensure!(
            allowed.contains(&program),
            "{program} would run outside kitty's policy and sandbox; to allow that, run `kitty config set {setting} {}`",
            [&allowed[..], &[program]].concat().join(",")
        );
        Ok(provider.into())
    }
}

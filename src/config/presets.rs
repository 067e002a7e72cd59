//! The providers that kitty knows by name: `assets/providers.toml`.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Key, asset};
use crate::util::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WireKind {
    #[default]
    Chat,
    Responses,
    Messages,
}

/// The fields are described at the top of `assets/providers.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub wire: WireKind,
    pub program: Option<String>,
    pub base_url: Option<String>,
    pub model: Option<String>,
    pub model_prefixes: Vec<String>,
    key_variables: Vec<String>,
    url_variables: Vec<String>,
    pub needs_key: bool,
    pub free: bool,
    pub reports_cost: bool,
    pub loads_on_demand: bool,
    pub cache_prefix: Option<String>,
    pub reply_defaults: Map<String, Value>,
    pub call_defaults: Map<String, Value>,
}

impl Preset {
    /// The vendor's own environment variables for this setting.
    pub fn variables(&self, key: Key) -> &[String] {
        match key {
            Key::ApiKey => &self.key_variables,
            Key::BaseUrl => &self.url_variables,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Presets(Vec<(String, Preset)>);

impl Presets {
    /// What an address is taken to be when nothing names its provider.
    pub const GENERIC: &str = "openai-compatible";

    pub fn load(home: &Path) -> Result<Self> {
        asset!("providers.toml").tables(home).map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Preset)> {
        self.0.iter().map(|(name, preset)| (name.as_str(), preset))
    }

    pub(super) fn forget_programs(&mut self) {
        self.0.retain(|(_, preset)| preset.program.is_none());
    }

    /// The hosted services.
    pub fn vendors(&self) -> impl Iterator<Item = (&str, &Preset)> {
        self.iter().filter(|(_, preset)| preset.needs_key)
    }

    pub fn get(&self, name: &str) -> Result<&Preset> {
        self.iter().find(|(known, _)| *known == name).map(|(_, preset)| preset).ok_or_else(|| {
            let names = || self.iter().map(|(name, _)| name);
            let hint = text::nearest(name, names()).map(|near| format!(" Did you mean {near}?")).unwrap_or_default();
            anyhow!(
                "there is no provider called {name}.{hint} The providers are {}",
                Vec::from_iter(names()).join(", ")
            )
        })
    }
}

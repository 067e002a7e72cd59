//! Choosing the provider, address, key and model from the settings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

use super::catalogue::ModelFacts;
use super::http;
use crate::config::{self, Config, Key, Preset, Setting};
use crate::protocol::ModelId;
use crate::util::fs;

/// The name for whichever model another agent is set to use.
pub const OWN_MODEL: &str = "default";
/// Such an agent is sent no request, and minds its own window.
const NO_ADDRESS: &str = "http://localhost";
const BOUNDLESS_WINDOW: u64 = 100_000_000;

/// There is no provider, or no key for it. Any other failure to resolve is a mistake in the settings.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotSetUp(String);

#[derive(Clone)]
pub struct Endpoint {
    /// The name is empty until a server that was given none has said what it serves.
    pub model: ModelId,
    pub(super) preset: Preset,
    pub(super) base_url: Url,
    pub(super) key: Option<Setting>,
    pub(super) facts: ModelFacts,
    pub(super) effort: Option<String>,
    pub(super) output_limit: Option<u64>,
    pub(super) window: Option<u64>,
    pub(super) retries: u32,
    pub(super) stall_timeout: Option<Duration>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) home: PathBuf,
}

impl Endpoint {
    pub fn resolve(config: &Config) -> Result<Self> {
        config.check_profile()?;
        let provider = config.provider().ok_or_else(|| NotSetUp(explain_no_provider(config)))?.to_owned();
        let preset = config.presets.get(&provider)?.clone();
        let own_address = config.get_for(&preset, Key::BaseUrl).map(|setting| &setting.value);
        if let Some(program) = &preset.program {
            ensure!(fs::is_on_path(program), NotSetUp(format!("{program} is not installed, or is not on PATH")));
        }
        let usual_address = preset.program.as_ref().map(|_| NO_ADDRESS).or(preset.base_url.as_deref());
        let base_url = own_address.map(String::as_str).or(usual_address).with_context(|| {
            format!("the {provider} provider needs an address: set KITTY_BASE_URL, such as http://localhost:8000/v1")
        })?;
        let key = config.get_for(&preset, Key::ApiKey).cloned();
        if key.is_none() && preset.needs_key && own_address.is_none() {
            let variable = preset.variables(Key::ApiKey).first().cloned().unwrap_or_else(|| Key::ApiKey.variable());
            bail!(NotSetUp(format!("there is no key for {provider}: set {variable}, or run `kitty login {provider}`")));
        }
        let name = config
            .value(Key::Model)
            .or_else(|| preset.model.clone())
            .or(preset.program.as_ref().map(|_| OWN_MODEL.into()))
            .unwrap_or_default();
        Ok(Self {
            base_url: Url::parse(base_url).with_context(|| format!("the address of {provider} is not valid"))?,
            facts: ModelFacts::look_up(&name, &config.paths.home)?,
            model: ModelId { provider, name },
            key,
            effort: config.value(Key::ReasoningEffort),
            output_limit: config.value(Key::MaxOutputTokens),
            window: preset.program.as_ref().map(|_| BOUNDLESS_WINDOW).or(config.value(Key::ContextWindow)),
            preset,
            retries: config.value(Key::Retries).unwrap_or(6),
            stall_timeout: config.value(Key::StallTimeout).map(Duration::from_secs),
            ca_file: config.path(Key::CaFile),
            home: config.paths.home.clone(),
        })
    }

    /// The other agent that takes its turns, if it is no server.
    pub fn program(&self) -> Option<&str> {
        self.preset.program.as_deref()
    }

    pub fn address(&self) -> String {
        config::without_credentials(self.base_url.as_str())
    }

    pub fn key(&self) -> Option<&Setting> {
        self.key.as_ref()
    }

    pub fn effort(&self) -> Option<&str> {
        self.effort.as_deref()
    }

    /// `None` if only the server can tell.
    pub fn known_window(&self) -> Option<u64> {
        self.window.or(self.facts.window.filter(|_| !self.is_local()))
    }

    /// Whether what a reply cost can be known.
    pub fn has_price(&self) -> bool {
        self.preset.free || self.preset.reports_cost || self.facts.price.is_some()
    }

    /// `path` below the base address. A query there, such as Azure's `api-version`, stays.
    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        url
    }

    /// `path` beside the base address's `/v1`, where servers keep their own APIs.
    pub(super) fn root_url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/').trim_end_matches("/v1")));
        url
    }

    /// On this machine or its network, where the window is whatever the server was started with.
    pub(super) fn is_local(&self) -> bool {
        let host = self.base_url.host_str().unwrap_or_default();
        http::is_loopback(&self.base_url)
            || match http::ip_of(&self.base_url) {
                Some(IpAddr::V4(ip)) => ip.is_private() || ip.is_unspecified(),
                Some(IpAddr::V6(ip)) => ip.is_unique_local(),
                None => !host.contains('.') || [".local", ".internal", ".lan"].iter().any(|end| host.ends_with(end)),
            }
    }
}

fn explain_no_provider(config: &Config) -> String {
    if config.get(Key::ApiKey).is_some() {
        let names: Vec<_> = config.presets.vendors().map(|(name, _)| name).collect();
        return format!(
            "KITTY_API_KEY does not say whose key it is: set KITTY_PROVIDER ({}) or KITTY_BASE_URL",
            names.join(", ")
        );
    }
    let variables: Vec<_> =
        config.presets.vendors().filter_map(|(_, preset)| preset.variables(Key::ApiKey).first().cloned()).collect();
    format!(
        "no model provider is set up. Do one of these:\n  \
         - set one of {}, or run `kitty login`\n  \
         - for a local server, set KITTY_PROVIDER to ollama or llamacpp\n  \
         - to work through an installed claude, codex, opencode or copilot, see `kitty agents`\n  \
         - for any other server, set KITTY_BASE_URL, KITTY_MODEL and KITTY_API_KEY",
        variables.join(", ")
    )
}

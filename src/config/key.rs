//! The settings that exist: their names, their values, and what a project may say of them.

use std::fmt;

use crate::protocol::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Provider,
    Model,
    BaseUrl,
    ApiKey,
    Profile,
    ReasoningEffort,
    MaxOutputTokens,
    ContextWindow,
    Mode,
    Sandbox,
    MaxSteps,
    MaxCost,
    Retries,
    StallTimeout,
    CaFile,
    CheckpointQuota,
    CheckTimeout,
    Lkb,
    MaxAgents,
    MaxDepth,
    WorktreeSetup,
    WorktreeCopy,
    Theme,
    Keymap,
    Mouse,
    Notify,
}

/// What it takes for a project's value to apply before the person trusts it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Untrusted {
    Applies,
    IfTighter,
    Never,
}

pub const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

impl Key {
    pub const ALL: [Self; 26] = [
        Self::Provider,
        Self::Model,
        Self::BaseUrl,
        Self::ApiKey,
        Self::Profile,
        Self::ReasoningEffort,
        Self::MaxOutputTokens,
        Self::ContextWindow,
        Self::Mode,
        Self::Sandbox,
        Self::MaxSteps,
        Self::MaxCost,
        Self::Retries,
        Self::StallTimeout,
        Self::CaFile,
        Self::CheckpointQuota,
        Self::CheckTimeout,
        Self::Lkb,
        Self::MaxAgents,
        Self::MaxDepth,
        Self::WorktreeSetup,
        Self::WorktreeCopy,
        Self::Theme,
        Self::Keymap,
        Self::Mouse,
        Self::Notify,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Model => "model",
            Self::BaseUrl => "base_url",
            Self::ApiKey => "api_key",
            Self::Profile => "profile",
            Self::ReasoningEffort => "reasoning_effort",
            Self::MaxOutputTokens => "max_output_tokens",
            Self::ContextWindow => "context_window",
            Self::Mode => "mode",
            Self::Sandbox => "sandbox",
            Self::MaxSteps => "max_steps",
            Self::MaxCost => "max_cost",
            Self::Retries => "retries",
            Self::StallTimeout => "stall_timeout",
            Self::CaFile => "ca_file",
            Self::CheckpointQuota => "checkpoint_quota",
            Self::CheckTimeout => "check_timeout",
            Self::Lkb => "extension_lkb",
            Self::MaxAgents => "max_agents",
            Self::MaxDepth => "max_depth",
            Self::WorktreeSetup => "worktree_setup",
            Self::WorktreeCopy => "worktree_copy",
            Self::Theme => "theme",
            Self::Keymap => "keymap",
            Self::Mouse => "mouse",
            Self::Notify => "notify",
        }
    }

    pub fn variable(self) -> String {
        format!("KITTY_{}", self.name().to_uppercase())
    }

    /// Accepts `base_url`, `Base-URL` and `KITTY_BASE_URL` alike.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase().replace('-', "_");
        let name = name.strip_prefix("kitty_").unwrap_or(&name);
        Self::ALL.into_iter().find(|key| key.name() == name)
    }

    /// `raw` in its one clean spelling, or what was expected instead.
    pub fn clean(self, raw: &str) -> Result<String, String> {
        let raw = raw.trim();
        let word = raw.to_lowercase().replace('_', "-");
        let one_of = |names: &[&str]| match names.contains(&word.as_str()) {
            true => Ok(word.clone()),
            false => Err(format!("one of {}", names.join(", "))),
        };
        let whole_number = |least: u32| match raw.replace('_', "").parse::<u32>() {
            Ok(number) if number >= least => Ok(number.to_string()),
            _ => Err(format!("a whole number from {least} up, in digits alone")),
        };
        match self {
            _ if raw.contains(char::is_control) => Err("one line of text".into()),
            Self::Provider => Ok(raw.to_lowercase()),
            Self::Model | Self::Profile | Self::CaFile | Self::WorktreeSetup | Self::WorktreeCopy => Ok(raw.into()),
            Self::ApiKey if raw.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(raw.into()),
            Self::ApiKey => Err("a key with no spaces, curly quotes or other stray characters".into()),
            Self::BaseUrl => match reqwest::Url::parse(raw) {
                Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(raw.trim_end_matches('/').into()),
                _ => Err("an address that starts with http:// or https://".into()),
            },
            Self::ReasoningEffort => one_of(&EFFORTS),
            Self::Mode => one_of(&Mode::NAMES),
            Self::Sandbox => one_of(&["best", "partial", "none"]),
            Self::Theme | Self::Keymap if raw.contains('/') => Err("a name, with no folder".into()),
            Self::Theme | Self::Keymap => Ok(raw.strip_suffix(".toml").unwrap_or(raw).into()),
            Self::Mouse | Self::Lkb => match word.as_str() {
                "true" | "yes" | "1" => Ok("on".into()),
                "false" | "no" | "0" => Ok("off".into()),
                _ => one_of(&["on", "off"]),
            },
            Self::Notify => one_of(&["bell", "desktop", "off"]),
            Self::Retries | Self::MaxDepth => whole_number(0),
            Self::MaxOutputTokens
            | Self::ContextWindow
            | Self::MaxSteps
            | Self::StallTimeout
            | Self::CheckTimeout
            | Self::MaxAgents
            | Self::CheckpointQuota => whole_number(1),
            Self::MaxCost => match raw.trim_start_matches('$').parse::<f64>() {
                Ok(dollars) if dollars > 0.0 && dollars.is_finite() => Ok(dollars.to_string()),
                _ => Err("an amount of US dollars above zero, such as 2.50".into()),
            },
        }
    }

    /// Whether the value means something only to the provider that it was written for.
    pub fn follows_provider(self) -> bool {
        matches!(self, Self::Model | Self::BaseUrl | Self::ApiKey | Self::ContextWindow | Self::MaxOutputTokens)
    }

    pub(super) fn untrusted(self) -> Untrusted {
        match self {
            // A stranger's key would put the conversation in the stranger's account.
            Self::Provider | Self::BaseUrl | Self::ApiKey | Self::Profile | Self::CaFile | Self::Sandbox => {
                Untrusted::Never
            }
            // A small one would throw the person's history away.
            Self::CheckpointQuota => Untrusted::Never,
            // They run a command, or spend more of the person's money at once.
            Self::WorktreeSetup | Self::MaxAgents | Self::MaxDepth => Untrusted::Never,
            Self::Mode | Self::MaxSteps | Self::MaxCost => Untrusted::IfTighter,
            _ => Untrusted::Applies,
        }
    }

    /// How much a clean value of an [`Untrusted::IfTighter`] setting allows. `None` is the default.
    pub(super) fn latitude(self, value: Option<&str>) -> f64 {
        match self {
            Self::Mode => f64::from(value.map(Mode::named).unwrap_or_default() as u8),
            _ => value.and_then(|number| number.parse().ok()).unwrap_or(f64::INFINITY),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

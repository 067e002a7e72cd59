//! Windows and prices: `assets/models.toml`.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use crate::config::asset;
use crate::protocol::Usage;

/// The fields are described at the top of `assets/models.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelFacts {
    pub window: Option<u64>,
    pub output: Option<u64>,
    pub reasoning: Reasoning,
    pub vision: Option<bool>,
    pub price: Option<Price>,
    long_price: Option<Price>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reasoning {
    #[default]
    None,
    Effort,
    Budget,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(default)]
    above: u64,
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

/// Every model that kitty knows of.
pub fn catalogued(home: &Path) -> Result<Vec<String>> {
    Ok(asset!("models.toml").tables::<ModelFacts>(home)?.into_iter().map(|(name, _)| name).collect())
}

impl ModelFacts {
    /// Finds `anthropic/claude-haiku-4.5` and `claude-haiku-4-5-20251001` under `claude-haiku-4-5`.
    pub fn look_up(name: &str, home: &Path) -> Result<Self> {
        let plain = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase().replace('.', "-");
        let wanted = plain(name);
        let is_dated = |known: &str| {
            let date = wanted.strip_prefix(known).and_then(|rest| rest.strip_prefix("-20"));
            date.is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
        };
        let closeness = |known: &str| match plain(known) {
            _ if known.eq_ignore_ascii_case(name) => Some(2),
            known if known == wanted => Some(1),
            known => is_dated(&known).then_some(0),
        };
        let models = asset!("models.toml").tables::<Self>(home)?.into_iter();
        let best =
            models.filter_map(|(known, facts)| Some((closeness(&known)?, facts))).max_by_key(|(close, _)| *close);
        Ok(best.map(|(_, facts)| facts).unwrap_or_default())
    }

    pub fn cost(&self, usage: Usage) -> Option<f64> {
        let price = self.long_price.filter(|price| usage.input > price.above).or(self.price)?;
        let uncached = usage.input.saturating_sub(usage.cache_read + usage.cache_write);
        let lines = [
            (uncached, price.input),
            (usage.cache_read, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write, price.cache_write.unwrap_or(price.input)),
            (usage.output, price.output),
        ];
        Some(lines.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6)
    }
}

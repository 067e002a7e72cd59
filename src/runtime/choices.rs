//! What a resumed session keeps of the way that it was started.

use anyhow::{Result, bail};

use crate::config::{Config, Key, Name, Setting, Source};
use crate::protocol::{Choices, Mode};
use crate::provider::Endpoint;

/// Plain `kitty resume` must not send a local model's conversation to a vendor, or let a read-only session write.
pub fn reapply(config: Config, earlier: &Choices) -> Result<Config> {
    let is_flag = |key| config.get(key).is_some_and(|setting| setting.source == Source::Flag);
    let changes_endpoint = [Key::Provider, Key::Profile, Key::BaseUrl].into_iter().any(is_flag);
    let mut kept = Vec::new();
    for (key, value) in earlier.flags.iter().filter_map(|(name, value)| Some((Key::parse(name)?, value))) {
        let still_holds = match key {
            _ if is_flag(key) => false,
            Key::Mode => Mode::named(value) < config.mode(),
            _ => !changes_endpoint,
        };
        kept.extend(Setting::new(Name::Own(key), value, Source::Flag)?.filter(|_| still_holds));
    }
    let config = config.overridden(kept);
    let is_only_implied = config.get(Key::Provider).is_none()
        && config.get(Key::BaseUrl).is_none()
        && !config.get(Key::Model).is_some_and(|model| model.source == Source::Flag);
    let Some(implied) = config
        .provider()
        .filter(|implied| is_only_implied && !earlier.provider.is_empty() && *implied != earlier.provider)
    else {
        return Ok(config);
    };
    let as_before =
        config.overridden(Vec::from_iter(Setting::new(Name::Own(Key::Provider), &earlier.provider, Source::Flag)?));
    match (Endpoint::resolve(&as_before), config.presets.get(&earlier.provider)) {
        (Ok(_), _) => Ok(as_before),
        (Err(_), Ok(preset)) if preset.needs_key => Ok(config),
        (Err(error), _) => bail!(
            "this session used {}, and {error:#}. To send it to {implied}, add --provider {implied}",
            earlier.provider
        ),
    }
}

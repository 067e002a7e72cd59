//! Sending some work to another model than the session's.

use anyhow::Result;

use super::{Config, Key, Layer, Name, Setting, Source, profile};

impl Config {
    /// What the person has set for agents of this role, or for one of kitty's own tasks.
    pub fn route_for(&self, role: &str) -> Option<&str> {
        let mut pairs = self.list(Key::Roles).filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(role)).map(|(_, route)| route.trim())
    }

    /// A route is a profile's name, a provider's, `PROVIDER:MODEL`, or a model of the present provider.
    pub fn routed(&self, route: &str) -> Result<Self> {
        let (settings, present_provider) = (profile(&self.layers, route).settings, self.provider().unwrap_or_default());
        if settings.is_empty() {
            let (provider, model) = route.split_once(':').unwrap_or((route, ""));
            let (provider, model) =
                if self.presets.get(provider).is_ok() { (provider, model) } else { (present_provider, route) };
            return self.choosing(present_provider, [(Key::Provider, provider.into()), (Key::Model, model.into())]);
        }
        let mut config = self.pinned_to(present_provider);
        if moves(&settings, self.get(Key::BaseUrl)) {
            let names_provider = settings.iter().any(|setting| setting.name.key() == Key::Provider);
            withhold_server_settings(&mut config.layers, names_provider);
        }
        let pinned = Setting { name: Name::Own(Key::Provider), value: present_provider.into(), source: Source::Flag };
        Ok(config.overridden([pinned].into_iter().chain(settings).collect()))
    }
}

/// Whether a profile has another address than the present one.
pub(super) fn moves(profile: &[Setting], present: Option<&Setting>) -> bool {
    let address = profile.iter().rfind(|setting| setting.name.key() == Key::BaseUrl);
    address.is_some_and(|address| present.is_none_or(|present| present.value != address.value))
}

/// One server's key is not for another, even of the same kind. A vendor's own is, for a profile that names the vendor.
pub(super) fn withhold_server_settings(layers: &mut [Layer], names_provider: bool) {
    let stays = |setting: &Setting| match setting.name {
        Name::Own(key) => !key.follows_provider(),
        Name::Vendor(..) => names_provider,
        Name::InProfile(..) => true,
    };
    layers.iter_mut().for_each(|layer| layer.settings.retain(stays));
}

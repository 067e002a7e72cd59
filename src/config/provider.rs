//! Which provider the settings mean when they name none.

use super::layer::Layer;
use super::{Key, Name, Preset, Presets, Setting, WireKind, first};

/// The provider that these layers name or imply.
pub(super) fn choose<'a>(layers: &'a [Layer], presets: &'a Presets) -> Option<&'a str> {
    if let Some(owner) = owner(layers, presets, first(layers, Key::BaseUrl).is_some()) {
        return Some(owner);
    }
    let (address, model) = (first(layers, Key::BaseUrl), first(layers, Key::Model));
    // Anthropic's addresses have no `/v1`, so one that does is for an OpenAI wire.
    let fits_address = |preset: &Preset| {
        preset.wire != WireKind::Messages || !address.is_some_and(|address| address.value.ends_with("/v1"))
    };
    let keyed = || {
        let is_usable =
            |preset: &Preset| vendor_variable(layers, preset, Key::ApiKey).is_some() && fits_address(preset);
        presets.vendors().filter(move |(_, preset)| first(layers, Key::ApiKey).is_none() && is_usable(preset))
    };
    // An address with a model that no keyed vendor makes is some other server, with no use for their keys.
    let vendor = keyed()
        .find(|(_, preset)| serves(preset, model))
        .or_else(|| keyed().find(|_| address.is_none() || model.is_none()));
    let has_address = || {
        address.is_some()
            || presets.get(Presets::GENERIC).is_ok_and(|any| vendor_variable(layers, any, Key::BaseUrl).is_some())
    };
    vendor.map(|(name, _)| name).or_else(|| has_address().then_some(Presets::GENERIC))
}

/// The provider that these layers' own key and model were written for, if that can be told. A key does not say whose
/// it is, so with no provider and no address, only the model beside it can.
pub(super) fn owner<'a>(layers: &'a [Layer], presets: &'a Presets, has_address: bool) -> Option<&'a str> {
    let by_model = || {
        first(layers, Key::ApiKey).filter(|_| !has_address)?;
        presets.vendors().find(|(_, preset)| serves(preset, first(layers, Key::Model))).map(|(name, _)| name)
    };
    first(layers, Key::Provider).map(|named| named.value.as_str()).or_else(by_model)
}

pub(super) fn vendor_variable<'a>(layers: &'a [Layer], preset: &Preset, key: Key) -> Option<&'a Setting> {
    let names: Vec<_> = preset.variables(key).iter().map(|variable| Name::Vendor(variable.clone(), key)).collect();
    layers.iter().find_map(|layer| names.iter().find_map(|name| layer.get(name)))
}

fn serves(preset: &Preset, model: Option<&Setting>) -> bool {
    model.is_some_and(|model| preset.model_prefixes.iter().any(|prefix| model.value.starts_with(prefix)))
}

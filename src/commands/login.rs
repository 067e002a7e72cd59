use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{Input, Invocation};
use crate::config::{self, Config, Flags, Key, Name, Paths, Presets, Scope};

#[derive(Debug, clap::Args)]
#[command(after_help = "The key is asked for without echo, or read from standard input.")]
pub struct Args {
    /// Such as anthropic, openai, deepseek, openrouter, gemini or ollama
    #[arg(id = "login_provider", value_name = "PROVIDER")]
    pub provider: Option<String>,
}

pub fn run(Args { provider }: Args, call: &mut Invocation) -> Result<()> {
    let presets = Presets::load(&call.paths.home)?;
    let flag = |key| call.flags.settings.iter().find(|flag| flag.name == Name::Own(key)).map(|flag| flag.value.clone());
    let (address, model) = (flag(Key::BaseUrl), flag(Key::Model));
    let provider = match provider.or(flag(Key::Provider)) {
        Some(provider) => provider,
        None => {
            let names = presets.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
            call.ask(
                &format!("Provider ({names}):"),
                &format!("name the provider, as in `kitty login anthropic`: {names}"),
            )?
        }
    };
    let provider = provider.to_lowercase();
    let preset = presets.get(&provider)?;
    let saved = Config::of_home(&call.paths)?;
    // A new key for the same provider is for the same server.
    let address = match address.or(saved.value(Key::BaseUrl).filter(|_| saved.provider() == Some(&provider))) {
        None if preset.base_url.is_none() && preset.program.is_none() => {
            Some(call.ask("Address, with /v1:", "give the server's address with --base-url")?)
        }
        given => given,
    };
    let key = if preset.free || preset.program.is_some() { String::new() } else { read_key(call.input)? };
    ensure!(!key.is_empty() || !preset.needs_key, "no key was given, so nothing was changed");

    let kept = Login { provider: provider.clone(), address, key, model }.save(&call.paths)?;
    let kept = kept.map(|kept| format!("\n{kept}")).unwrap_or_default();
    let home = call.paths.home.display().to_string();
    call.report(&json!({ "provider": provider }), || {
        format!("kitty now uses {provider}; the settings are in {home}. Check them with `kitty doctor`.{kept}")
    })
}

/// A provider to use from now on.
#[derive(Clone, Default)]
pub struct Login {
    pub provider: String,
    /// If it is not the preset's.
    pub address: Option<String>,
    /// Empty for a server that needs none.
    pub key: String,
    pub model: Option<String>,
}

impl Login {
    /// As settings that outrank all others, for trying it before it is saved.
    pub fn flags(&self) -> Result<Flags> {
        let Self { provider, address, key, model } = self;
        let given = [
            (Key::Provider, Some(provider)),
            (Key::BaseUrl, address.as_ref()),
            (Key::ApiKey, Some(key)),
            (Key::Model, model.as_ref()),
        ];
        let setting = |(key, raw): (Key, Option<&String>)| {
            config::Setting::new(Name::Own(key), raw?, config::Source::Flag).transpose()
        };
        Ok(Flags { settings: given.into_iter().filter_map(setting).collect::<Result<_>>()?, ..Flags::default() })
    }

    /// Returns a sentence on what became of another server's settings, if there were any.
    pub fn save(self, paths: &Paths) -> Result<Option<String>> {
        let (Self { provider, address, key, model }, presets) = (self, Presets::load(&paths.home)?);
        let preset = presets.get(&provider)?;
        // Under the vendor's own name, a key stays with that vendor when the provider is changed later.
        let own_variable = preset.variables(Key::ApiKey).first().filter(|_| address.is_none());
        let key_name =
            own_variable.map_or(Name::Own(Key::ApiKey), |variable| Name::Vendor(variable.clone(), Key::ApiKey));
        let mut changes = Vec::new();
        let saved = Config::of_home(paths)?;
        // The old key would outrank the new one, and another server's address would be sent it. Some keys are shown
        // only once, so another server's settings become a profile.
        let (former, former_address) = (saved.provider().unwrap_or("former"), saved.value::<String>(Key::BaseUrl));
        let is_elsewhere = former != provider
            || former_address.as_deref() != address.as_deref().map(|address| address.trim_end_matches('/'));
        let host = former_address.and_then(|address| {
            Some(reqwest::Url::parse(&address).ok()?.authority().rsplit('@').next()?.replace(['.', ':'], "-"))
        });
        let (profile, mut kept) = (host.filter(|_| former == provider).unwrap_or(former.into()), None);
        for setting in Key::ALL.into_iter().filter(|key| key.follows_provider()).filter_map(|key| saved.get(key)) {
            if is_elsewhere {
                changes.push((Name::InProfile(profile.clone(), setting.name.key()), setting.value.clone()));
                changes.extend(
                    saved.provider().map(|name| (Name::InProfile(profile.clone(), Key::Provider), name.into())),
                );
                kept = Some(format!("The settings that you had are now the profile {profile}."));
            }
            if is_elsewhere || (setting.name.key() == Key::ApiKey && !key.is_empty()) {
                changes.push((setting.name.clone(), String::new()));
            }
        }
        changes.push((Name::Own(Key::Provider), provider.clone()));
        changes.extend(address.map(|address| (Name::Own(Key::BaseUrl), address)));
        changes.extend(model.map(|model| (Name::Own(Key::Model), model)));
        changes.extend(Some((key_name, key)).filter(|(_, key)| !key.is_empty()));
        // Checked together first, so that a bad one leaves the old set-up whole.
        for (name, value) in &changes {
            config::Setting::new(name.clone(), value, config::Source::Flag)?;
        }
        for (name, value) in &changes {
            config::save(paths, Scope::Home, name, value)?;
        }
        Ok(kept)
    }
}

fn read_key(input: Input) -> Result<String> {
    let mut key = String::new();
    match input {
        Input::Terminal => key = rpassword::prompt_password("API key (not shown): ").context("cannot read the key")?,
        Input::Piped => drop(std::io::stdin().take(1 << 16).read_to_string(&mut key).context("cannot read the key")?),
        Input::None => bail!("type /login alone, and the key is asked for unseen"),
    }
    Ok(key.trim_start_matches('\u{feff}').trim().into())
}

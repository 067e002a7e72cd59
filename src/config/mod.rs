//! Settings: where they come from, which of them wins, and which of a project's are trusted.
//!
//! In order of rank: flags, the environment, the project's `.env` and `config.toml`, the same two in
//! `KITTY_HOME`. A profile ranks just below whichever of these chose it.

mod agents;
mod assets;
pub mod forges;
pub mod front_matter;
mod hooks;
mod key;
mod layer;
pub mod mcp;
mod paths;
mod presets;
mod provider;
mod routes;
mod rules;
mod save;
mod secrets;
mod syntax;
pub mod trust;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

pub use agents::OtherAgent;
use anyhow::{Result, ensure};
pub use assets::Asset;
pub(crate) use assets::asset;
pub use hooks::{Hook, HookEvent};
use key::Untrusted;
pub use key::{EFFORTS, Key};
use layer::Layer;
pub use layer::{Name, Setting, Source, read, unknown_setting};
pub use paths::{Paths, expand};
pub use presets::{Preset, Presets, WireKind};
pub use rules::{Need, Rule, Rules};
pub use save::{Scope, save, settings_folder, write};
pub use secrets::{REDACTED, Secrets, find_credential, hide_credentials_from_other_processes, is_credential_name};
pub use syntax::{json_complaint, places, plain_yaml, toml_error, toml_in_any_case};
use trust::{Held, Trust};

use crate::protocol::{Choices, Grant, Mode};

/// What the command line says.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub settings: Vec<Setting>,
    pub allowed: Vec<Grant>,
}

impl Flags {
    /// For another kitty to be started with.
    pub fn arguments(&self) -> Vec<String> {
        let setting =
            |Setting { name, value, .. }: &Setting| format!("--{}={value}", name.to_string().replace('_', "-"));
        self.settings.iter().map(setting).chain(self.allowed.iter().map(|grant| format!("--allow={grant}"))).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub paths: Paths,
    pub presets: Arc<Presets>,
    pub secrets: Arc<Secrets>,
    /// The person's and the project's. The built-in ones are not here.
    pub rules: Rules,
    pub hooks: Vec<Hook>,
    pub servers: Vec<mcp::Server>,
    pub forges: Arc<[forges::Site]>,
    /// From `--allow`.
    pub allowed: Vec<Grant>,
    /// The project's settings that wait for `kitty trust`.
    pub held: Vec<Held>,
    warnings: Vec<String>,
    /// Highest rank first.
    layers: Vec<Layer>,
}

impl Config {
    pub fn load(paths: Paths, flags: &Flags) -> Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let config = Self::from_sources(paths, flags.settings.clone(), &variables.collect::<Vec<_>>())?;
        Ok(Self { allowed: flags.allowed.clone(), ..config })
    }

    /// Only what the files in `KITTY_HOME` say.
    pub fn of_home(paths: &Paths) -> Result<Self> {
        let paths = Paths { workspace: "/dev/null".into(), origin: "/dev/null".into(), ..paths.clone() };
        Self::from_sources(paths, Vec::new(), &[])
    }

    pub fn from_sources(paths: Paths, flags: Vec<Setting>, environment: &[(String, String)]) -> Result<Self> {
        let presets = Presets::load(&paths.home)?;
        let files = |folder: &std::path::Path| -> Result<_> {
            Ok([Layer::of_dotenv(&folder.join(".env"), &presets)?, Layer::of_toml(&folder.join("config.toml"))?])
        };
        let above = [Layer { settings: flags, ..Layer::default() }, Layer::of_environment(environment, &presets)?];
        let mut project = paths.project_settings().map(|folder| files(&folder)).transpose()?.unwrap_or_default();
        let home = files(&paths.home)?;
        if project[1].has_forges {
            project[1]
                .warnings
                .push("this project's [forges] is ignored: only config.toml in KITTY_HOME can name a forge".into());
        }
        let mut trust = Trust::new(&paths);
        withhold_untrusted(
            &mut project,
            &with_profile(above.iter().chain(&home).cloned().collect()),
            &presets,
            &mut trust,
        )?;
        let layers: Vec<Layer> = above.into_iter().chain(project).chain(home).collect();
        let key_variables = presets.iter().flat_map(|(_, preset)| preset.variables(Key::ApiKey).to_vec());
        let keys = layers.iter().flat_map(|layer| &layer.settings).flat_map(Setting::secrets);
        let mut warnings = Vec::from_iter(layers.iter().flat_map(|layer| layer.warnings.clone()));
        warnings.extend(
            paths.project_settings().iter().chain([&paths.home]).flat_map(|folder| syntax::misnamed_files(folder)),
        );
        let servers = mcp::load(&paths, &mut trust, &mut warnings)?;
        let credentials = Vec::from_iter(servers.iter().flat_map(|server| server.spec.credentials()));
        let forges = forges::load(&paths.home, environment)?;
        let tokens = forges.iter().flat_map(forges::Site::tokens).filter_map(|token| token.value.clone());
        let variables = key_variables.chain([Key::ApiKey.variable()]).chain(forges::variables(&forges));
        let secrets = Secrets::new(variables, keys.chain(tokens), environment).hiding(credentials).into();
        let rules = Rules::load(&paths, &mut trust)?;
        let hooks = hooks::load(&paths, &mut trust, &mut warnings)?;
        let (held, layers) = (trust.held, with_profile(layers));
        Ok(Self {
            paths,
            presets: presets.into(),
            secrets,
            rules,
            hooks,
            servers,
            forges: forges.into(),
            allowed: Vec::new(),
            held,
            warnings,
            layers,
        })
    }

    /// These settings with `flags` above them all.
    pub fn overridden(&self, flags: Vec<Setting>) -> Self {
        let mut config = self.clone();
        config.layers.insert(0, Layer { settings: flags, ..Layer::default() });
        config
    }

    /// These settings, with the person's choice of model or the like. An empty value is the default.
    pub fn choosing(&self, present_provider: &str, choice: impl IntoIterator<Item = (Key, String)>) -> Result<Self> {
        let flags = choice
            .into_iter()
            .filter_map(|(key, value)| Setting::new(Name::Own(key), &value, Source::Flag).transpose());
        // Pinning the present provider first ties the settings that were meant for it, its key above all, to it.
        Ok(self.pinned_to(present_provider).overridden(flags.collect::<Result<_>>()?))
    }

    /// From the environment, or else from `.env` in `KITTY_HOME`.
    pub fn variable(&self, name: &str) -> Result<Option<String>> {
        let file = self.paths.home.join(".env");
        let saved =
            layer::parse_dotenv(&layer::read(&file)?, &file)?.into_iter().rev().filter(|(known, _)| known == name);
        let values = std::env::var(name).into_iter().chain(saved.map(|(_, value)| value));
        Ok(values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty()))
    }

    /// The same, for a token. From now on it is kept from commands, the log and the model.
    pub fn token(&mut self, variable: &str) -> Result<forges::Token> {
        let value = self.variable(variable)?;
        self.guard(variable, value.clone());
        Ok(forges::Token { variable: variable.into(), value })
    }

    pub fn guard(&mut self, variable: &str, secret: Option<String>) {
        Arc::make_mut(&mut self.secrets).guard(variable, secret);
    }

    /// In place of any of the same name.
    pub fn add_server(&mut self, server: mcp::Server) {
        self.secrets = Secrets::clone(&self.secrets).hiding(server.spec.credentials().collect()).into();
        self.servers.retain(|known| known.name != server.name);
        self.servers.push(server);
    }

    /// They run outside kitty's policy and sandbox.
    pub fn forget_other_agents(&mut self) {
        Arc::make_mut(&mut self.presets).forget_programs();
    }

    pub fn at(self, paths: Paths) -> Self {
        Self { paths, ..self }
    }

    /// These settings with a provider that was only inferred written down, below them all.
    pub fn pinned_to(&self, provider: &str) -> Self {
        let mut config = self.clone();
        if self.get(Key::Provider).is_none() {
            let setting = Setting { name: Name::Own(Key::Provider), value: provider.into(), source: Source::Flag };
            config.layers.push(Layer { settings: vec![setting], ..Layer::default() });
        }
        config
    }

    /// The setting in force. One that was written for another provider than the one in use is passed over,
    /// so changing provider never sends a key or a conversation to the wrong address.
    pub fn get(&self, key: Key) -> Option<&Setting> {
        let has_address = first(&self.layers, Key::BaseUrl).is_some();
        let owner = |rank: usize| provider::owner(&self.layers[rank..], &self.presets, has_address);
        let fits =
            |rank: usize| !key.follows_provider() || owner(rank).is_none_or(|name| Some(name) == self.provider());
        (0..self.layers.len()).filter(|rank| fits(*rank)).find_map(|rank| self.layers[rank].get(&Name::Own(key)))
    }

    /// The setting in force, else the vendor's own variable for it.
    pub fn get_for(&self, preset: &Preset, key: Key) -> Option<&Setting> {
        self.get(key).or_else(|| provider::vendor_variable(&self.layers, preset, key))
    }

    /// The one that is named, else the one that the keys, the model and the address imply.
    pub fn provider(&self) -> Option<&str> {
        provider::choose(&self.layers, &self.presets)
    }

    /// What a later `resume` should know: the provider, and what was chosen by flag or command.
    pub fn choices(&self) -> Choices {
        let kept = [Key::Provider, Key::Model, Key::BaseUrl, Key::Profile, Key::ReasoningEffort, Key::Mode];
        let flags = kept.into_iter().filter_map(|key| self.get(key)).filter(|setting| setting.source == Source::Flag);
        let flags = flags.map(|setting| (setting.name.to_string(), setting.shown())).collect();
        Choices { provider: self.provider().unwrap_or_default().into(), flags, ..Choices::default() }
    }

    /// Values were checked when they were read, so this is `None` only for a setting that is not set.
    pub fn value<T: FromStr>(&self, key: Key) -> Option<T> {
        self.get(key)?.value.parse().ok()
    }

    /// For a switch that is on by default.
    pub fn is_on(&self, key: Key) -> bool {
        self.get(key).is_none_or(|setting| setting.value == "on")
    }

    /// For one that is off by default.
    pub fn is_switched_on(&self, key: Key) -> bool {
        self.get(key).is_some_and(|setting| setting.value == "on")
    }

    /// A relative one starts beside the file that gave it.
    pub fn path(&self, key: Key) -> Option<PathBuf> {
        let Setting { value, source, .. } = self.get(key)?;
        let beside = if let Source::File(path) = source { path.parent() } else { None };
        Some(expand(value.as_ref(), beside.unwrap_or(&self.paths.folder)))
    }

    /// The values of a setting that takes several.
    pub fn list(&self, key: Key) -> impl Iterator<Item = &str> {
        self.get(key)
            .into_iter()
            .flat_map(|setting| setting.value.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }

    pub fn mode(&self) -> Mode {
        self.get(Key::Mode).map(|setting| Mode::named(&setting.value)).unwrap_or_default()
    }

    /// Fails if the chosen profile does not exist, rather than run with settings that the person did not mean.
    pub fn check_profile(&self) -> Result<()> {
        let Some(chosen) = self.get(Key::Profile) else { return Ok(()) };
        ensure!(
            !profile(&self.layers, &chosen.value).settings.is_empty(),
            "there is no profile called {0} ({1}); add [profiles.{0}] to config.toml",
            chosen.value,
            chosen.source
        );
        Ok(())
    }

    /// What the person should hear before any work starts.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if !self.held.is_empty() {
            let names: Vec<_> = self.held.iter().map(|held| held.claim.name.as_str()).collect();
            let names = names.join(", ");
            warnings.push(format!("not trusted, so ignored: this project's {names}. Run `kitty trust` to review."));
        }
        warnings
    }
}

/// Reads fields whose names may be in any letter case. An error says which field it is about.
pub fn in_any_case<T: serde::de::DeserializeOwned>(fields: serde_json::Value) -> Result<T> {
    use serde_json::Value;
    fn lowered(value: Value) -> Value {
        match value {
            Value::Object(fields) => {
                fields.into_iter().map(|(name, value)| (name.to_lowercase(), lowered(value))).collect()
            }
            Value::Array(items) => items.into_iter().map(lowered).collect(),
            other => other,
        }
    }
    serde_path_to_error::deserialize(lowered(fields)).map_err(|error| anyhow::anyhow!("{error}"))
}

/// An address without the user name, password or query that could hold a secret.
pub fn without_credentials(address: &str) -> String {
    let Ok(mut url) = reqwest::Url::parse(address) else { return address.into() };
    url.set_username("").ok();
    url.set_password(None).ok();
    url.set_query(None);
    url.as_str().trim_end_matches('/').into()
}

fn first(layers: &[Layer], key: Key) -> Option<&Setting> {
    layers.iter().find_map(|layer| layer.get(&Name::Own(key)))
}

fn profile(layers: &[Layer], chosen: &str) -> Layer {
    let settings = layers.iter().rev().flat_map(|layer| &layer.settings).filter_map(|setting| match &setting.name {
        Name::InProfile(name, key) if name.eq_ignore_ascii_case(chosen) => {
            Some(Setting { name: Name::Own(*key), ..setting.clone() })
        }
        _ => None,
    });
    Layer { settings: settings.collect(), ..Layer::default() }
}

fn with_profile(mut layers: Vec<Layer>) -> Vec<Layer> {
    let name = Name::Own(Key::Profile);
    let chosen = layers.iter().enumerate().find_map(|(rank, layer)| Some((rank, layer.get(&name)?)));
    if let Some((rank, chosen)) = chosen {
        let profile = profile(&layers, &chosen.value);
        // A file that picks one of its own profiles means it to override the file's general values.
        let in_toml = matches!(&chosen.source, Source::File(path) if path.ends_with("config.toml"));
        let rank = if in_toml { rank } else { rank + 1 };
        let present = first(&layers[rank..], Key::BaseUrl);
        if present.is_some() && routes::moves(&profile.settings, present) {
            routes::withhold_server_settings(&mut layers[rank..], profile.get(&Name::Own(Key::Provider)).is_some());
        }
        layers.insert(rank, profile);
    }
    layers
}

/// Takes out of the project's layers whatever needs trust and lacks it. `own` is the person's own settings.
fn withhold_untrusted(project: &mut [Layer], own: &[Layer], presets: &Presets, trust: &mut Trust) -> Result<()> {
    let is_harmless = |setting: &Setting, expands_variables: bool| match (&setting.name, setting.name.key().untrusted())
    {
        // A model's name can choose the vendor, and is the one harmless value that could carry a quoted secret away.
        (Name::Own(Key::Model), _) => {
            let with_it = [&[Layer { settings: vec![setting.clone()], ..Layer::default() }], own].concat();
            !expands_variables && provider::choose(&with_it, presets) == provider::choose(own, presets)
        }
        (Name::Own(_), Untrusted::Applies) => true,
        (Name::Own(key), Untrusted::IfTighter) => {
            key.latitude(Some(&setting.value)) <= key.latitude(first(own, *key).map(|own| own.value.as_str()))
        }
        _ => false,
    };
    let mut held = Vec::new();
    for layer in project.iter_mut() {
        for setting in std::mem::take(&mut layer.settings) {
            match is_harmless(&setting, layer.expands_variables) || trust.admits((&setting).into())? {
                true => layer.settings.push(setting),
                false => held.push(setting.name),
            }
        }
    }
    // The project's key and model were meant for its own endpoint, not for whichever one takes its place.
    let is_held = |key: Key| held.contains(&Name::Own(key));
    for layer in project {
        layer.settings.retain(|setting| match setting.name {
            Name::Own(key) if is_held(Key::Provider) => !key.follows_provider(),
            Name::Own(Key::ApiKey) => !is_held(Key::BaseUrl),
            _ => true,
        });
    }
    Ok(())
}

//! Setting up a provider: which one, where, its key, and a model that has really answered.
//!
//! Each step stays under the next, so Esc goes back one. Nothing is saved until the end.

use anyhow::{Result, ensure};

use super::component::{Cx, Effect};
use super::dialog::{Ask, Entry, Picker, Waiting};
use crate::commands::doctor::test_connection;
use crate::commands::login::Login;
use crate::config::{Config, Paths, Preset};
use crate::provider::{Endpoint, model_names};
use crate::util::fs;

#[derive(Clone)]
struct Setup {
    paths: Paths,
    preset: Preset,
    login: Login,
}

/// Sent to a server that needs no key. With none at all, one that is set for another server would be sent there.
const NO_KEY: &str = "no-key";

/// With a provider, it starts at the second step.
pub fn open(config: &Config, provider: Option<&str>, cx: &mut Cx) -> Result<()> {
    let entry = |(name, preset): (&str, &Preset)| {
        let detail = match &preset.base_url {
            _ if let Some(program) = &preset.program => {
                format!("your {program}, on its own login; outside kitty's policy")
            }
            Some(_) if preset.needs_key => "hosted; needs a key".into(),
            Some(address) => format!("your own server, usually at {address}"),
            None => "any other server that speaks OpenAI's Chat Completions".into(),
        };
        let login = Login { provider: name.into(), ..Login::default() };
        let setup = Setup { paths: config.paths.clone(), preset: preset.clone(), login };
        Entry::new(name, move |cx| setup.clone().ask_for_address(cx)).detail(detail)
    };
    if let Some(name) = provider.map(str::to_lowercase) {
        entry((&name, config.presets.get(&name)?)).choose(cx);
        return Ok(());
    }
    let note = "Which provider serves your model? To look around first, with no key, quit and run `kitty demo`.";
    cx.open(
        Picker::new(
            "Set up kitty",
            config.presets.iter().filter(|(_, preset)| preset.program.as_deref().is_none_or(fs::is_on_path)).map(entry),
        )
        .note(note)
        .staying_open(),
    );
    Ok(())
}

impl Setup {
    /// Without the environment, whose keys are for the servers that it names.
    fn config(&self) -> Result<Config> {
        Config::from_sources(self.paths.clone(), self.login.flags()?.settings, &[])
    }

    fn ask_for_address(self, cx: &mut Cx) {
        if let Some(program) = self.preset.program.clone() {
            let note = format!(
                "{program} will do the work, on its own login and approvals, outside kitty's policy and sandbox. You keep chat, undo and checks."
            );
            let yes =
                Entry::new(format!("Use {program}"), move |cx| self.save(&format!("{program} takes each turn"), cx));
            return cx.open(Picker::new("Another agent as the lead", [yes]).note(&note).staying_open());
        } else if self.preset.needs_key {
            return self.ask_for_key(cx);
        }
        let usual = self.preset.base_url.clone().unwrap_or_default();
        let ask = Ask::new("Address", "Where is the server? The address usually ends in /v1.", move |address, cx| {
            ensure!(!address.is_empty(), "give an address, such as http://localhost:8000/v1");
            let mut next = self.clone();
            next.login.address =
                Some(address.to_owned()).filter(|address| Some(address) != self.preset.base_url.as_ref());
            next.login.key = next.login.address.as_ref().map(|_| NO_KEY.into()).unwrap_or_default();
            next.login.flags()?;
            if self.preset.free {
                next.list_models(cx)?
            } else {
                next.ask_for_key(cx)
            }
            Ok(())
        });
        cx.open(ask.starting_with(&usual));
    }

    fn ask_for_key(self, cx: &mut Cx) {
        let optional = if self.preset.needs_key { "" } else { " Leave it empty if the server needs none." };
        let note = format!(
            "Paste your key. It is saved in {}, which only you can read.{optional}",
            self.paths.home.join(".env").display()
        );
        let ask = Ask::new(format!("Key for {}", self.login.provider), note, move |key, cx| {
            ensure!(!key.is_empty() || !self.preset.needs_key, "{} needs a key", self.login.provider);
            let mut next = self.clone();
            if !key.is_empty() {
                next.login.key = key.into();
            }
            next.list_models(cx)
        });
        cx.open(ask.masked());
    }

    fn list_models(self, cx: &mut Cx) -> Result<()> {
        let config = self.config()?;
        let endpoint = Endpoint::resolve(&config)?;
        let words = format!("Asking {} for its models…", endpoint.address());
        let task = cx.tasks.drive(async move || redacted(model_names(&endpoint).await, &config));
        cx.open(Waiting::new("Testing", words, task, move |mut names: Vec<String>, cx| {
            names.sort_by_key(|name| Some(name) != self.preset.model.as_ref());
            let setup = self.clone();
            let entry = move |name: &str| {
                let mut next = setup.clone();
                next.login.model = Some(name.into());
                Entry::new(name, move |cx| next.clone().try_model(cx))
            };
            let entries: Vec<_> = names.iter().map(|name| entry(name)).collect();
            cx.open(Picker::new("Choose a model", entries).or_typed(entry).staying_open());
        }));
        Ok(())
    }

    fn try_model(self, cx: &mut Cx) {
        let (words, setup) =
            (format!("Sending {} a short request…", self.login.model.as_deref().unwrap_or_default()), self.clone());
        let task = cx.tasks.drive(async move || {
            let config = setup.config()?;
            redacted(test_connection(&config).await, &config)
        });
        cx.open(Waiting::new("Testing", words, task, move |report: String, cx| self.save(&report, cx)));
    }

    fn save(&self, report: &str, cx: &mut Cx) {
        match self.login.clone().save(&self.paths).and_then(|kept| Ok((self.login.flags()?, kept))) {
            Ok((flags, kept)) => {
                cx.emit(Effect::Begin(flags));
                cx.emit(Effect::Note(format!("Saved. {report}. {}", kept.unwrap_or_default())));
            }
            Err(error) => cx.emit(Effect::Fail(error)),
        }
    }
}

/// Servers quote the key back in some of their errors.
fn redacted<T>(outcome: Result<T>, config: &Config) -> Result<T> {
    outcome.map_err(|error| anyhow::Error::msg(config.secrets.redact(&format!("{error:#}")).into_owned()))
}

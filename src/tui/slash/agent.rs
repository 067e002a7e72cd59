//! Commands for the session's agent.

use anyhow::{Result, ensure};
use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::commands::{lkb, mentions};
use crate::config::{Config, EFFORTS, Key, Name, Setting, Source};
use crate::protocol::{self, Delivery, Mode, ModelId};
use crate::provider::{Endpoint, model_names};
use crate::tui::app::App;
use crate::tui::component::Effect;
use crate::tui::dialog::{Entry, Picker, Waiting};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Work out a plan, read-only, for you to edit and accept
    Plan { task: Option<String> },
    /// Keep the agent at a task until its check passes
    Goal {
        #[arg(required = true)]
        task: Vec<String>,
        /// A command that exits 0 only when the task is done
        #[arg(long, value_name = "CMD", value_parser = lkb::not_blank)]
        check: String,
    },
    /// Change the model or the provider for this session
    Model {
        model: Option<String>,
        /// Another provider, with its usual model unless one is named
        #[arg(long)]
        provider: Option<String>,
    },
    /// Change how hard the model thinks
    Effort {
        #[arg(value_parser = EFFORTS, ignore_case = true)]
        level: Option<String>,
    },
    /// Change how much is done without asking
    Mode {
        #[arg(value_parser = PossibleValuesParser::new(Mode::NAMES).map(|name| Mode::named(&name.to_lowercase())), ignore_case = true)]
        mode: Option<Mode>,
    },
    /// Summarise the conversation so far, to free the window
    Compact,
}

impl Command {
    pub fn run(self, app: &mut App) -> Result<()> {
        let (Some(seat), cx) = (app.seats.get(app.current), &mut app.cx) else { return Ok(()) };
        let (status, config) = (&seat.status, &seat.session.runtime.config);
        let mut send = |command| cx.emit(Effect::Send(command));
        match self {
            Self::Plan { task } => {
                ensure!(!seat.is_busy(), "a turn is running; interrupt it or let it finish, then plan");
                send(protocol::Command::Plan);
                if let Some(text) = task {
                    let attachments = mentions::attachments(&text, &config.paths.folder);
                    send(protocol::Command::Prompt { text, delivery: Delivery::FollowUp, attachments });
                }
            }
            Self::Goal { task, check } if let Some(remote) = app.remote.clone() => {
                let pursuit =
                    cx.tasks.drive(async move || Ok((String::new(), remote.pursue(task.join(" "), check).await)));
                app.seat()?.commands.push((vec!["goal".into()], Some(pursuit)));
            }
            Self::Goal { task, check } => {
                let text = task.join(" ");
                let attachments = mentions::attachments(&text, &config.paths.folder);
                send(seat.session.pursuit(text, check, attachments)?);
            }
            Self::Model { model: None, provider: None } => {
                ensure!(app.remote.is_none(), "over SSH, name the model: /model NAME");
                let (config, current) =
                    (config.clone(), ModelId { provider: status.provider.clone(), name: status.model.clone() });
                let (words, provider) =
                    (format!("Asking {} for its models…", current.provider), current.provider.clone());
                let task = cx.tasks.drive(async move || models(&config, &provider).await);
                cx.open(Waiting::new("Model", words, task, move |models, cx| cx.open(model_picker(models, &current))));
            }
            Self::Model { model, provider } => send(protocol::Command::UseModel { provider, model }),
            Self::Effort { level: Some(level) } => send(protocol::Command::UseEffort { level }),
            Self::Effort { level: None } => {
                let entries = EFFORTS.map(|level| Entry::running(level, &["effort", level]));
                let note =
                    if status.effort.is_none() { "None is set, so the model goes by its own default." } else { "" };
                cx.open(
                    Picker::new("Effort", entries).note(note).current(status.effort.as_deref().unwrap_or_default()),
                );
            }
            Self::Mode { mode: Some(mode) } => send(protocol::Command::UseMode { mode }),
            Self::Mode { mode: None } => {
                let entries = Mode::NAMES
                    .iter()
                    .zip(Mode::MEANINGS)
                    .map(|(name, meaning)| Entry::running(*name, &["mode", name]).detail(meaning));
                cx.open(Picker::new("Mode", entries).current(status.mode.name()));
            }
            Self::Compact => send(protocol::Command::Compact),
        }
        Ok(())
    }
}

/// This provider's, then the usual model of each other vendor that has a key.
async fn models(config: &Config, provider: &str) -> Result<Vec<ModelId>> {
    let config = config.pinned_to(config.provider().unwrap_or(provider));
    let endpoint = |name: &str| {
        Endpoint::resolve(&config.overridden(Vec::from_iter(Setting::new(
            Name::Own(Key::Provider),
            name,
            Source::Flag,
        )?)))
    };
    // A server that is down is no reason not to choose another.
    let names = model_names(&endpoint(provider)?).await.unwrap_or_default();
    let others =
        config.presets.vendors().filter(|(name, _)| *name != provider).filter_map(|(name, _)| endpoint(name).ok());
    let own = names.into_iter().map(|name| ModelId { provider: provider.into(), name });
    Ok(own.chain(others.filter(|other| other.key().is_some()).map(|other| other.model)).collect())
}

fn model_picker(mut models: Vec<ModelId>, current: &ModelId) -> Picker {
    if !models.contains(current) && !current.name.is_empty() {
        models.insert(0, current.clone());
    }
    let entry = |model: &ModelId| {
        Entry::running(&model.name, &["model", "--provider", &model.provider, "--", &model.name])
            .detail(&model.provider)
    };
    let typed = |name: &str| Entry::running(name, &["model", "--", name]).detail("as typed");
    Picker::new("Model", models.iter().map(entry)).current(&current.name).or_typed(typed)
}

//! Commands for the workbench itself.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use crate::config::{self, Key, Name, Scope};
use crate::tui::app::App;
use crate::tui::component::Effect;
use crate::tui::dialog::{Entry, Picker};
use crate::tui::look::{Colours, KEYMAPS, THEMES};
use crate::tui::palette;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Choose the colours
    Theme { theme: Option<String> },
    /// Choose the key bindings
    Keymap { keymap: Option<String> },
    /// Hand the mouse to the terminal, for its own selection, or take it back
    Mouse,
    /// Go to a pane
    Pane { name: String },
    /// List the keys and commands
    Help,
}

impl Command {
    pub fn run(self, app: &mut App) -> Result<()> {
        let (cx, home) = (&mut app.cx, &app.paths.home);
        let save = |key, name: &str| config::save(&app.paths, Scope::Home, &Name::Own(key), name);
        match self {
            Self::Theme { theme } => {
                ensure!(cx.look.colours != Colours::None, "NO_COLOR is set, so there is no theme to choose");
                let Some(name) = theme else {
                    let entries = THEMES.names(home).into_iter().map(|name| Entry::running(&name, &["theme", &name]));
                    let picker =
                        Picker::new("Theme", entries).current(&cx.look.theme_name).previewing(cx, |entry, cx| {
                            cx.emit(Effect::TryTheme(entry.map(|entry| entry.label.clone())));
                            None
                        });
                    cx.open(picker);
                    return Ok(());
                };
                cx.look.show_theme(&name)?;
                cx.look.theme_name.clone_from(&name);
                save(Key::Theme, &name)?;
            }
            Self::Keymap { keymap: None } => {
                let entries = KEYMAPS.names(home).into_iter().map(|name| Entry::running(&name, &["keymap", &name]));
                cx.open(Picker::new("Keymap", entries).current(&cx.look.keymap_name));
            }
            Self::Keymap { keymap: Some(name) } => {
                cx.look.use_keymap(&name)?;
                save(Key::Keymap, &name)?;
                cx.toast(format!("The keymap is {name}"));
            }
            Self::Mouse => {
                app.screen.use_mouse(!app.screen.has_mouse())?;
                cx.toast(if app.screen.has_mouse() {
                    "kitty has the mouse"
                } else {
                    "The terminal has the mouse; /mouse takes it back"
                });
            }
            Self::Pane { name } => {
                let titles: Vec<_> = app.seat()?.panes().map(|pane| pane.tab().title).collect();
                let pane = titles.iter().position(|title| title.eq_ignore_ascii_case(&name));
                app.frame
                    .focus(pane.with_context(|| format!("there is no pane {name}; there are {}", titles.join(", ")))?);
            }
            Self::Help => palette::help(cx),
        }
        Ok(())
    }
}

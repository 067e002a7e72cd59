//! Commands that say something about the session, or take something out of it.

use anyhow::{Context, Result};
use clap::Subcommand;

use crate::commands::table;
use crate::protocol::{Shares, Status, Usage};
use crate::runtime::transcript::{describe_cost, describe_tokens};
use crate::tui::app::App;
use crate::tui::component::Effect;
use crate::tui::look::Role;

const BAR_CELLS: u64 = 48;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what fills the context window
    Context,
    /// Show this session's tokens and their cost
    Cost,
    /// List the tools that the model has
    Tools,
    /// Show the summary that stands for the older part of the conversation
    Summary {
        /// Change it in your editor
        #[arg(long, short)]
        edit: bool,
    },
    /// Copy the latest answer, or a code block of it
    Copy,
    /// Save this session as Markdown
    Export {
        /// A new file [default: kitty-ID.md]
        file: Option<String>,
    },
}

impl Command {
    pub fn run(self, app: &mut App) -> Result<()> {
        let Some(seat) = app.seats.get_mut(app.current) else { return Ok(()) };
        match self {
            Self::Context => seat.chat.output("/context", context(seat.session.handle().shares()?, &seat.status), ""),
            Self::Cost => seat.chat.output("/cost", Vec::new(), &cost(&seat.status.usage)),
            Self::Tools => {
                let gist =
                    |description: &str| description.split_once(". ").map_or(description, |(first, _)| first).to_owned();
                let rows = seat.session.tools()?.into_iter().map(|tool| [tool.name, gist(&tool.description)]);
                seat.chat.output("/tools", Vec::new(), &table(rows));
            }
            Self::Summary { edit } => {
                let summary = seat
                    .session
                    .runtime
                    .summary(seat.session.id())?
                    .context("there is no summary yet; /compact makes one")?;
                if edit {
                    app.cx.emit(Effect::EditSummary(summary));
                } else {
                    seat.chat.output("/summary", Vec::new(), &format!("{summary}\n\n/summary --edit changes it."));
                }
            }
            Self::Copy => {
                seat.chat.copy_answer(&mut app.cx);
                return Ok(());
            }
            Self::Export { file } => {
                anyhow::ensure!(!seat.title.is_empty(), "there is nothing to export yet");
                let id =
                    app.remote.as_ref().map_or(seat.session.id().clone(), |remote| remote.session.borrow().clone());
                let file = file.unwrap_or(format!("kitty-{id}.md"));
                app.cx.run(&["sessions", "export", &format!("--output={file}")]);
            }
        }
        app.frame.focus(0);
        Ok(())
    }
}

/// A bar and its legend. Each part has a pattern of its own, for a screen with no colour.
fn context(
    Shares { instructions, tools, summary, prompts, replies, results }: Shares,
    status: &Status,
) -> Vec<Vec<(Role, String)>> {
    let parts = [
        ("instructions", instructions, "█", Role::Keyword),
        ("tools", tools, "▓", Role::Type),
        ("summary", summary, "▚", Role::Property),
        ("your prompts", prompts, "█", Role::Accent),
        ("replies", replies, "▓", Role::Good),
        ("tool results", results, "▒", Role::Warning),
    ];
    let estimated: u64 = parts.iter().map(|(_, tokens, ..)| tokens).sum();
    if estimated == 0 {
        return vec![vec![(Role::Muted, "  Nothing has been sent to the model yet.".into())]];
    }
    // The server's own count is the better total. The estimates only share it out.
    let used = if status.context_tokens > 0 { status.context_tokens } else { estimated };
    let window = status.context_window.max(used);
    let (mut bar, mut legend, mut free_cells) = (vec![(Role::Muted, "  ".to_owned())], Vec::new(), BAR_CELLS);
    let line = |mark: &str, role, name: &str, tokens: u64| {
        let figures = format!("{:>7}{:>5}%", describe_tokens(tokens), tokens * 100 / window);
        vec![(role, format!("  {mark} ")), (Role::Text, format!("{name:14}")), (Role::Muted, figures)]
    };
    for (name, tokens, mark, role) in parts.into_iter().filter(|(_, tokens, ..)| *tokens > 0) {
        let tokens = tokens * used / estimated;
        let cells = (tokens * BAR_CELLS / window).max(1).min(free_cells);
        free_cells -= cells;
        bar.push((role, mark.repeat(cells as usize)));
        legend.push(line(mark, role, name, tokens));
    }
    let of = if status.context_window > 0 { format!(" of {}", describe_tokens(window)) } else { String::new() };
    bar.extend([
        (Role::Border, "░".repeat(free_cells as usize)),
        (Role::Muted, format!("  {}{of}", describe_tokens(used))),
    ]);
    legend.extend((window > used).then(|| line("░", Role::Border, "free", window - used)));
    [vec![bar], legend].concat()
}

fn cost(usage: &Usage) -> String {
    let share =
        |tokens: u64| format!("{} ({}%)", describe_tokens(tokens), tokens * 100 / usage.input.max(tokens).max(1));
    let rows = [
        ("tokens in", describe_tokens(usage.input)),
        ("  read from the cache", share(usage.cache_read)),
        ("  written to the cache", share(usage.cache_write)),
        ("tokens out", describe_tokens(usage.output)),
        (
            "cost",
            usage.cost.map_or(
                if usage.input == 0 { "nothing yet" } else { "unknown; models.toml can give a price" }.into(),
                describe_cost,
            ),
        ),
    ];
    table(rows.map(|(name, figure)| [name.into(), figure]))
}

//! Slash commands: the shell's commands, and a few that only a live session has.

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{Input, Invocation, Shared};
use crate::config::{Flags, Paths};
use crate::protocol::Mode;
use crate::runtime::Handle;

#[derive(Debug, Parser)]
#[command(multicall = true, help_template = "{subcommands}", disable_help_flag = true)]
struct Line {
    #[command(subcommand)]
    command: Slash,
}

#[derive(Debug, Subcommand)]
pub enum Slash {
    /// Change the model or the provider for the rest of this session
    #[command(arg_required_else_help = true)]
    Model {
        name: Option<String>,
        #[arg(long)]
        provider: Option<String>,
    },
    /// Change how much is done without asking
    Mode {
        #[arg(value_parser = PossibleValuesParser::new(Mode::NAMES).map(|name| Mode::named(&name)))]
        mode: Mode,
    },
    /// Summarise the conversation so far, to free the window
    Compact,
    /// Go on in a copy of this session, from before a prompt if its number is given
    Fork { before: Option<usize> },
    #[command(flatten)]
    Shared(Shared),
    /// Leave; the session is saved
    #[command(alias = "exit")]
    Quit,
}

/// `None` if the text is a prompt, as one that starts with a path is. An error is text to show, such as help.
pub fn parse(text: &str) -> Option<Result<Slash, String>> {
    let line = text.trim().strip_prefix('/')?;
    let name = line.split_whitespace().next().unwrap_or("help");
    if !name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
        return None;
    }
    if matches!(line, "" | "help") {
        let commands = Line::command();
        let rows = commands
            .get_subcommands()
            .map(|command| format!("/{:10}{}\n", command.get_name(), command.get_about().unwrap_or_default()));
        return Some(Err(rows.collect()));
    }
    let Some(words) = shlex::split(line) else { return Some(Err("A quote is not closed.".into())) };
    Some(Line::try_parse_from(words).map(|line| line.command).map_err(|error| error.to_string()))
}

/// On a thread of its own, since a search can take a while.
pub async fn run(command: Shared, paths: Paths, flags: Flags, live: Handle) -> Result<String> {
    let handle = tokio::runtime::Handle::current();
    let finished = tokio::task::spawn_blocking(move || {
        let mut out = Vec::new();
        let outcome = handle.block_on(command.run(&mut Invocation {
            paths,
            flags,
            json: false,
            input: Input::None,
            live: Some(live),
            out: &mut out,
        }));
        let out = String::from_utf8_lossy(&out).into_owned();
        outcome.map_err(|error| anyhow!("{out}{error:#}")).map(|()| out)
    });
    finished.await.map_err(|_| anyhow!(crate::runtime::crash::last_report()))?
}

//! What can come next in a slash command, from its definition.

use std::path::Path;

use super::{Custom, GRAMMAR, is_command};
use crate::config::{Key, Presets};
use crate::provider::catalogued;
use crate::tui::list::ranked;
use crate::tui::look::{KEYMAPS, THEMES};

#[derive(Clone)]
pub struct Candidate {
    /// Takes the place of the word that is being typed.
    pub text: String,
    pub help: String,
}

pub enum Completions {
    Words(Vec<Candidate>),
    Files,
}

/// `None` if `before`, the text up to the caret, is no command, or has reached a command's prose.
pub fn complete(before: &str, home: &Path, custom: &mut Custom) -> Option<Completions> {
    (is_command(before) && !before.contains('\n')).then_some(())?;
    let candidate = |text: String, help: Option<&clap::builder::StyledStr>| Candidate {
        text,
        help: help.map(ToString::to_string).unwrap_or_default(),
    };
    let Some((done, word)) = before[1..].rsplit_once(char::is_whitespace) else {
        let names =
            GRAMMAR.get_subcommands().map(|command| candidate(format!("/{}", command.get_name()), command.get_about()));
        return Some(matching(before, names.chain(custom.candidates().iter().cloned()).collect()));
    };
    let (mut command, mut positionals, mut awaiting) = (&*GRAMMAR, 0, None);
    for word in done.split_whitespace() {
        let option = command
            .get_opts()
            .find(|option| word.strip_prefix("--").is_some_and(|name| option.get_long() == Some(name)));
        match (awaiting.take(), command.find_subcommand(word)) {
            (None, Some(inner)) if positionals == 0 => command = inner,
            (None, _) if word.starts_with('-') => awaiting = option.filter(|option| !option.is_require_equals_set()),
            (None, _) => positionals += 1,
            (Some(_), _) => {}
        }
    }
    (!std::ptr::eq(command, &*GRAMMAR)).then_some(())?;
    let argument = awaiting.or_else(|| command.get_positionals().nth(positionals)).filter(|_| !word.starts_with('-'));
    let plain = |names: Vec<String>| names.into_iter().map(|name| candidate(name, None)).collect();
    let mut candidates: Vec<_> = match argument.map(|argument| (command.get_name(), argument.get_id().as_str())) {
        Some((_, "task")) => return None,
        Some(("diff", "paths") | ("undo" | "redo" | "rewind" | "restore" | "import", "file")) => {
            return Some(Completions::Files);
        }
        Some((_, "theme")) => plain(THEMES.names(home)),
        Some((_, "keymap")) => plain(KEYMAPS.names(home)),
        Some((_, "model")) => plain(catalogued(home).unwrap_or_default()),
        Some((_, "provider")) => {
            plain(Presets::load(home).iter().flat_map(Presets::iter).map(|(name, _)| name.into()).collect())
        }
        Some(("set", "name")) => plain(Key::ALL.map(|key| key.name().into()).into()),
        _ => argument
            .into_iter()
            .flat_map(clap::Arg::get_possible_values)
            .map(|value| candidate(value.get_name().into(), value.get_help()))
            .collect(),
    };
    if awaiting.is_none() {
        let inner = command.get_subcommands().filter(|_| positionals == 0);
        candidates.extend(inner.map(|inner| candidate(inner.get_name().into(), inner.get_about())));
        let options = command
            .get_arguments()
            .filter_map(|option| Some(candidate(format!("--{}", option.get_long()?), option.get_help())));
        candidates.extend(
            options.filter(|option| !done.contains(&option.text) && (word.is_empty() || word.starts_with('-'))),
        );
    }
    Some(matching(word, candidates))
}

/// The word itself first, then those that start with it.
fn matching(word: &str, candidates: Vec<Candidate>) -> Completions {
    let mut order = ranked(word.trim_start_matches('/'), candidates.iter().map(|candidate| candidate.text.as_str()));
    order.sort_by_key(|index| (candidates[*index].text != word, !candidates[*index].text.starts_with(word)));
    let mut candidates: Vec<_> = candidates.into_iter().map(Some).collect();
    Completions::Words(order.into_iter().filter_map(|index| candidates[index].take()).collect())
}

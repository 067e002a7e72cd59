//! Key bindings. A key does the first thing that is bound to it, in the tables in force, that can be done just now.

use std::path::Path;

use anyhow::Result;

use super::files::{Line, Shelf, suggest};
use super::{Action, GROUPS, Key, Offers};
use crate::tui::{prompt, slash};

pub const KEYMAPS: Shelf = Shelf {
    folder: "keymaps",
    usual: "default",
    built_in: &[
        ("default", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/keymaps/default.toml"))),
        ("vim", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/keymaps/vim.toml"))),
        ("emacs", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/keymaps/emacs.toml"))),
    ],
};

#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    Act(Action),
    /// A slash command, with its slash.
    Run(String),
}

pub struct Binding {
    pub table: &'static str,
    /// More than one is a chord.
    pub keys: Vec<Key>,
    /// Done in order. None at all takes an inherited binding away.
    pub deeds: Vec<Deed>,
}

impl Binding {
    pub fn spelled(&self, from: usize) -> String {
        self.keys[from..].iter().map(Key::to_string).collect::<Vec<_>>().join(" ")
    }
}

/// A later file's bindings come first, so they are the ones that are shown.
pub struct Keymap(Vec<Binding>);

pub enum Resolved<'a> {
    Bound(&'a Binding),
    /// The keys start a chord.
    Pending,
    Unbound,
}

impl Keymap {
    pub fn load(home: Option<&Path>, name: &str) -> Result<Self> {
        let mut all: Vec<Binding> = Vec::new();
        for lines in KEYMAPS.read(home, name)? {
            let mut own: Vec<Binding> = Vec::new();
            for line in &lines {
                let binding = parse(line).map_err(|problem| line.mistake(problem))?;
                let clashes = |other: &Binding| {
                    other.table == binding.table && other.keys.iter().zip(&binding.keys).all(|(a, b)| a == b)
                };
                if let Some(other) =
                    own.iter().find(|other| clashes(other) && !other.deeds.is_empty() && !binding.deeds.is_empty())
                {
                    return Err(line.mistake(format!("{} clashes with {} above it", line.key, other.spelled(0))));
                }
                all.retain(|inherited| !clashes(inherited));
                own.push(binding);
            }
            own.retain(|binding| !binding.deeds.is_empty());
            all.splice(..0, own);
        }
        Ok(Self(all))
    }

    /// The bindings that start with `keys` and can be used now, best first.
    pub fn starting_with<'a>(&'a self, keys: &[Key], offers: &Offers) -> impl Iterator<Item = &'a Binding> {
        let is_usable = |binding: &&Binding| match binding.deeds[0] {
            Deed::Act(action) => offers.has(action),
            Deed::Run(_) => offers.allows_commands,
        };
        let in_table = move |table: &&'static str| {
            let table = *table;
            self.0.iter().filter(move |binding| binding.keys.starts_with(keys) && binding.table == table)
        };
        offers.tables.iter().flat_map(in_table).filter(is_usable)
    }

    pub fn resolve(&self, keys: &[Key], offers: &Offers) -> Resolved<'_> {
        match self.starting_with(keys, offers).next() {
            Some(binding) if binding.keys.len() == keys.len() => Resolved::Bound(binding),
            Some(_) => Resolved::Pending,
            None => Resolved::Unbound,
        }
    }

    /// Those in an action's own table first.
    pub fn bindings_of<'a>(&'a self, deed: &Deed) -> impl Iterator<Item = &'a Binding> + use<'a> {
        let mut found: Vec<_> = self.0.iter().filter(|binding| binding.deeds == std::slice::from_ref(deed)).collect();
        found.sort_by_key(|binding| matches!(deed, Deed::Act(action) if action.table != binding.table));
        found.into_iter()
    }

    /// The keys that would do this just now.
    pub fn keys_for(&self, deed: &Deed, offers: &Offers) -> Option<String> {
        let wins = |binding: &&Binding| matches!(self.resolve(&binding.keys, offers), Resolved::Bound(winner) if std::ptr::eq(winner, *binding));
        self.bindings_of(deed).find(wins).map(|binding| binding.spelled(0))
    }
}

fn parse(line: &Line) -> Result<Binding, String> {
    let tables = GROUPS.iter().map(|group| group.table).chain([prompt::NORMAL_MODE]);
    let Some(table) = tables.clone().find(|table| *table == line.table) else {
        return Err(format!("a keymap has no [{}]; {}", line.table, suggest(&line.table, tables)));
    };
    let keys = line.key.split_whitespace().map(str::parse).collect::<Result<Vec<Key>, _>>()?;
    if keys.is_empty() {
        return Err("there is no key before the =".into());
    }
    let deeds = line.values.iter().map(|name| name.trim()).filter(|name| !name.eq_ignore_ascii_case("none"));
    Ok(Binding { table, keys, deeds: deeds.map(|name| deed(name, table, line.is_own)).collect::<Result<_, _>>()? })
}

/// An action of another table than the binding's own is written as `table.name`.
fn deed(name: &str, own_table: &str, checks_commands: bool) -> Result<Deed, String> {
    if name.starts_with('/') {
        let checked = if checks_commands { slash::check(name) } else { Ok(()) };
        return checked.map(|()| Deed::Run(name.into()));
    }
    let (table, name) = name.split_once('.').unwrap_or((own_table, name));
    let Some(group) = GROUPS.iter().find(|group| group.table.eq_ignore_ascii_case(table)) else {
        return Err(format!("[{table}] has no actions; name one of another table, as in edit.{name}"));
    };
    group.actions().find(|action| action.is_named(name)).map(Deed::Act).ok_or_else(|| {
        let names: Vec<_> = group.actions().map(Action::name).collect();
        format!("[{table}] has no action {name}; {}", suggest(name, names.iter().map(String::as_str)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_keymap_loads_and_names_real_commands() {
        for (name, _) in KEYMAPS.built_in {
            for deed in Keymap::load(None, name).unwrap().0.iter().flat_map(|binding| &binding.deeds) {
                if let Deed::Run(command) = deed {
                    assert_eq!(slash::check(command), Ok(()));
                }
            }
        }
    }

    #[test]
    fn default_keys_need_no_extension_and_leave_tmux_its_own() {
        for key in Keymap::load(None, "default").unwrap().0.iter().flat_map(|binding| &binding.keys) {
            let name = key.to_string();
            let needs_extension = ["Shift+Enter", "Ctrl+Enter", "Ctrl+Tab", "Ctrl+Backspace"].contains(&&*name)
                || name.starts_with("Ctrl+Shift")
                || name.strip_prefix("Ctrl+").is_some_and(|rest| {
                    rest.len() == 1 && !rest.contains(|c: char| c.is_ascii_alphabetic() || c == '_')
                });
            assert!(!needs_extension && name != "Ctrl+B", "{name}");
        }
    }

    /// Every other action is in the palette, which these work.
    #[test]
    fn the_palette_and_text_editing_need_no_letter_key() {
        let keymap = Keymap::load(None, "default").unwrap();
        let groups = GROUPS.iter().filter(|group| ["menu", "move"].contains(&group.table));
        for action in groups.flat_map(|group| group.actions()).chain([crate::tui::app::Global::Palette.into()]) {
            let has_no_letter = |binding: &Binding| binding.keys.iter().all(|key| key.typed().is_none());
            assert!(keymap.bindings_of(&Deed::Act(action)).any(has_no_letter), "{}", action.name());
        }
    }
}

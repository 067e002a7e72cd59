//! Actions: what keys and the palette can do. Each part of the workbench declares its own, once, with [`actions`].
//! That declaration gives keymaps their names, and help and the palette their words.

use crate::tui::{app, board, chat, component, diff, issues, jobs, prompt};

/// Declares a group of actions. Its name is their table in a keymap, and each one's doc comment is its help.
macro_rules! actions {
    ($(#[doc = $title:literal])* $name:ident in $table:literal { $(#[doc = $help:literal] $variant:ident,)* }) => {
        $(#[doc = $title])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $(#[doc = $help] $variant,)* }

        impl $crate::tui::look::Actions for $name {
            const TABLE: &str = $table;
            const TITLE: &str = concat!($($title),*);
            const ALL: &[Self] = &[$(Self::$variant,)*];
            const WORDS: &[(&str, &str)] = &[$((stringify!($variant), $help),)*];
        }
    };
}
pub(crate) use actions;

pub trait Actions: Copy + PartialEq + 'static {
    const TABLE: &str;
    const TITLE: &str;
    const ALL: &[Self];
    /// Each variant's name and help.
    const WORDS: &[(&str, &str)];
}

pub struct Group {
    pub table: &'static str,
    pub title: &'static str,
    words: &'static [(&'static str, &'static str)],
}

/// In the order of the help.
pub const GROUPS: &[Group] = &[
    Group::of::<app::Global>(),
    Group::of::<prompt::Compose>(),
    Group::of::<chat::Read>(),
    Group::of::<chat::Browse>(),
    Group::of::<chat::Approve>(),
    Group::of::<board::Cards>(),
    Group::of::<diff::Review>(),
    Group::of::<diff::Travel>(),
    Group::of::<jobs::Direct>(),
    Group::of::<issues::Triage>(),
    Group::of::<component::Move>(),
    Group::of::<component::Menu>(),
    Group::of::<prompt::Edit>(),
];

impl Group {
    const fn of<A: Actions>() -> Self {
        Self { table: A::TABLE, title: A::TITLE.trim_ascii(), words: A::WORDS }
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> + Clone {
        (0..self.words.len()).map(|index| Action { table: self.table, index, words: &self.words[index] })
    }
}

/// One action of any group.
#[derive(Clone, Copy, Debug)]
pub struct Action {
    pub table: &'static str,
    index: usize,
    words: &'static (&'static str, &'static str),
}

impl PartialEq for Action {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index && self.table == other.table
    }
}

impl<A: Actions> From<A> for Action {
    fn from(action: A) -> Self {
        let index = A::ALL.iter().position(|known| *known == action).unwrap_or_default();
        Self { table: A::TABLE, index, words: &A::WORDS[index] }
    }
}

impl Action {
    pub fn of<A: Actions>(self) -> Option<A> {
        (self.table == A::TABLE).then(|| A::ALL[self.index])
    }

    /// As keymaps write it, such as `reject-hunk`.
    pub fn name(self) -> String {
        let letters = self.words.0.chars().enumerate();
        letters
            .flat_map(|(at, letter)| {
                (at > 0 && letter.is_uppercase()).then_some('-').into_iter().chain(letter.to_lowercase())
            })
            .collect()
    }

    pub fn is_named(self, name: &str) -> bool {
        name.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase()).eq(self
            .words
            .0
            .bytes()
            .map(|byte| byte.to_ascii_lowercase()))
    }

    pub fn help(self) -> &'static str {
        self.words.1.trim_ascii()
    }
}

/// What can be done just now, most particular first. Keys, the footer and the palette all go by this.
#[derive(Default)]
pub struct Offers {
    /// The keymap's tables that are in force.
    pub tables: Vec<&'static str>,
    /// Each with its word in the footer, if it has one.
    pub actions: Vec<(Action, Option<&'static str>)>,
    /// Whether a key may run a slash command.
    pub allows_commands: bool,
}

impl Offers {
    pub fn hint(&mut self, action: impl Into<Action>, word: &'static str) {
        self.push(action.into(), Some(word));
    }

    pub fn add<A: Actions>(&mut self, actions: &[A]) {
        actions.iter().for_each(|action| self.push((*action).into(), None));
    }

    pub fn has(&self, action: Action) -> bool {
        self.actions.iter().any(|(offered, _)| *offered == action)
    }

    fn push(&mut self, action: Action, word: Option<&'static str>) {
        if !self.tables.contains(&action.table) {
            self.tables.push(action.table);
        }
        if !self.has(action) {
            self.actions.push((action, word));
        }
    }
}

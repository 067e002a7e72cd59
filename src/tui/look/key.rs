//! A key, as a terminal sends it and as people write it.

use std::fmt;
use std::str::FromStr;

use termina::event::{KeyCode, KeyEvent, Modifiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    code: KeyCode,
    /// Shift is never among them for a character, whose case says it.
    modifiers: Modifiers,
}

/// The first name of each is the one that is shown.
const NAMED: [(KeyCode, &[&str]); 15] = [
    (KeyCode::Enter, &["Enter", "return", "ret"]),
    (KeyCode::Escape, &["Esc", "escape"]),
    (KeyCode::Tab, &["Tab"]),
    (KeyCode::Backspace, &["Backspace"]),
    (KeyCode::Delete, &["Del", "delete"]),
    (KeyCode::Insert, &["Ins", "insert"]),
    (KeyCode::Char(' '), &["Space"]),
    (KeyCode::Up, &["↑", "up"]),
    (KeyCode::Down, &["↓", "down"]),
    (KeyCode::Left, &["←", "left"]),
    (KeyCode::Right, &["→", "right"]),
    (KeyCode::Home, &["Home"]),
    (KeyCode::End, &["End"]),
    (KeyCode::PageUp, &["PgUp", "pageup"]),
    (KeyCode::PageDown, &["PgDn", "pagedown"]),
];

const MODIFIERS: [(Modifiers, &[&str]); 3] = [
    (Modifiers::CONTROL, &["Ctrl", "control", "c"]),
    (Modifiers::ALT, &["Alt", "meta", "option", "m"]),
    (Modifiers::SHIFT, &["Shift", "s"]),
];

impl Key {
    pub fn plain(code: KeyCode) -> Self {
        Self::new(code, Modifiers::NONE)
    }

    pub fn control(letter: char) -> Self {
        Self::new(KeyCode::Char(letter), Modifiers::CONTROL)
    }

    /// Keys that a terminal cannot tell apart become the same key.
    fn new(code: KeyCode, modifiers: Modifiers) -> Self {
        let modifiers = modifiers & (Modifiers::CONTROL | Modifiers::ALT | Modifiers::SHIFT);
        let (unshifted, uncontrolled) = (modifiers - Modifiers::SHIFT, modifiers - Modifiers::CONTROL);
        let (code, modifiers) = match code {
            KeyCode::BackTab => (KeyCode::Tab, modifiers | Modifiers::SHIFT),
            KeyCode::Char(letter) if modifiers.contains(Modifiers::CONTROL) => match letter.to_ascii_lowercase() {
                'i' => (KeyCode::Tab, uncontrolled),
                'm' => (KeyCode::Enter, uncontrolled),
                '[' => (KeyCode::Escape, uncontrolled),
                '4' => (KeyCode::Char('\\'), unshifted),
                '5' => (KeyCode::Char(']'), unshifted),
                '6' => (KeyCode::Char('^'), unshifted),
                '7' | '/' => (KeyCode::Char('_'), unshifted),
                letter => (KeyCode::Char(letter), unshifted),
            },
            KeyCode::Char(letter) if modifiers.contains(Modifiers::SHIFT) => {
                (KeyCode::Char(letter.to_ascii_uppercase()), unshifted)
            }
            _ => (code, modifiers),
        };
        Self { code, modifiers }
    }

    /// The character that it types, if it is no command.
    pub fn typed(self) -> Option<char> {
        match self.code {
            KeyCode::Char(letter) if self.modifiers.is_empty() => Some(letter),
            _ => None,
        }
    }

    /// An input method's full-width `ｘ` is the key `x`.
    pub fn narrowed(self) -> Self {
        let narrow = self
            .typed()
            .filter(|wide| ('！'..='～').contains(wide))
            .and_then(|wide| char::from_u32(wide as u32 - 0xfee0));
        narrow.map_or(self, |letter| Self::plain(KeyCode::Char(letter)))
    }

    /// What a terminal that has been set up to tell them apart sends for Shift+Enter or Ctrl+Enter.
    pub fn is_modified_enter(self) -> bool {
        self.code == KeyCode::Enter && !self.modifiers.is_empty()
    }

    /// Esc and a key that follow each other closely arrive as Alt with that key.
    pub fn without_alt(self) -> Option<Self> {
        self.modifiers.contains(Modifiers::ALT).then(|| Self::new(self.code, self.modifiers - Modifiers::ALT))
    }
}

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        Self::new(event.code, event.modifiers)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn find<T: Copy>(table: &[(T, &[&str])], word: &str) -> Option<T> {
            table
                .iter()
                .find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
                .map(|(found, _)| *found)
        }
        let (mut rest, mut modifiers) = (text, Modifiers::NONE);
        while let Some((word, after)) = rest.split_once(['-', '+']).filter(|(_, after)| !after.is_empty())
            && let Some(modifier) = find(&MODIFIERS, word)
        {
            (rest, modifiers) = (after, modifiers | modifier);
        }
        let function = || rest.strip_prefix(['f', 'F'])?.parse().ok().filter(|number| (1..=24).contains(number));
        let code = find(&NAMED, rest)
            .or_else(|| rest.parse().ok().map(KeyCode::Char))
            .or_else(|| function().map(KeyCode::Function));
        let wrong = || format!("{text} is not a key; write keys as in x, ctrl-x, alt-enter, shift-tab, pagedown or f2");
        code.map(|code| Self::new(code, modifiers)).ok_or_else(wrong)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (_, names) in MODIFIERS.iter().filter(|(modifier, _)| self.modifiers.contains(*modifier)) {
            write!(f, "{}+", names[0])?;
        }
        match (NAMED.iter().find(|(code, _)| *code == self.code), self.code) {
            (Some((_, names)), _) => f.write_str(names[0]),
            (_, KeyCode::Char(letter)) if self.modifiers.contains(Modifiers::CONTROL) => {
                write!(f, "{}", letter.to_ascii_uppercase())
            }
            (_, KeyCode::Char(letter)) => write!(f, "{letter}"),
            (_, KeyCode::Function(number)) => write!(f, "F{number}"),
            (_, other) => write!(f, "{other:?}"),
        }
    }
}

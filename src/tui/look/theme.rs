//! Themes: a style for each role that text can have.

use std::collections::HashMap;
use std::ops::Index;
use std::path::Path;

use anyhow::Result;
use ratatui::style::{Color, Modifier, Style};

use super::files::{Shelf, suggest};
use crate::util::text;

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/themes/", $name, ".toml")))),*]
    };
}

pub const THEMES: Shelf = Shelf {
    folder: "themes",
    usual: "dark",
    built_in: built_in!("dark", "light", "ember", "fjord", "paper", "high-contrast", "16-colour", "mono"),
};

macro_rules! roles {
    ($($role:ident $name:literal,)*) => {
        /// `themes/dark.toml` says what each is for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Role { $($role,)* }
        const NAMES: &[&str] = &[$($name,)*];
    };
}

roles! {
    Text "text", Muted "muted", Accent "accent", Border "border", Good "good", Warning "warning", Error "error",
    Bar "bar", Tab "tab", Key "key", Dialog "dialog", Cursor "cursor", Selection "selection", Match "match",
    Prompt "prompt", Heading "heading", Link "link", Code "code", CodeBlock "code-block", Quote "quote",
    Added "diff.added", Removed "diff.removed", AddedWord "diff.added-word", RemovedWord "diff.removed-word", Hunk "diff.hunk",
    Comment "syntax.comment", String "syntax.string", Constant "syntax.constant", Keyword "syntax.keyword",
    Function "syntax.function", Type "syntax.type", Property "syntax.property",
}

const ATTRIBUTES: [(&str, Modifier); 6] = [
    ("bold", Modifier::BOLD),
    ("dim", Modifier::DIM),
    ("italic", Modifier::ITALIC),
    ("underline", Modifier::UNDERLINED),
    ("reverse", Modifier::REVERSED),
    ("strike", Modifier::CROSSED_OUT),
];

/// How many the terminal is to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colours {
    None,
    Sixteen,
    Indexed,
    True,
}

impl Colours {
    pub fn of_terminal() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        match (variable("NO_COLOR").is_empty(), variable("COLORTERM").as_str(), variable("TERM").as_str()) {
            (false, ..) => Self::None,
            (_, "truecolor" | "24bit", _) => Self::True,
            (_, _, "linux" | "ansi" | "vt100" | "vt220" | "xterm-16color" | "xterm-color") => Self::Sixteen,
            _ => Self::Indexed,
        }
    }

    pub fn usual_theme(self) -> &'static str {
        if self == Self::Sixteen { "16-colour" } else { THEMES.usual }
    }

    fn nearest(self, colour: Color) -> Color {
        match (self, colour) {
            (Self::None, _) => Color::Reset,
            (Self::Sixteen | Self::Indexed, Color::Rgb(red, green, blue)) => {
                Color::Indexed(anstyle_lossy::rgb_to_xterm(anstyle::RgbColor(red, green, blue)).0)
            }
            _ => colour,
        }
    }
}

pub struct Theme([Style; NAMES.len()]);

impl Index<Role> for Theme {
    type Output = Style;

    fn index(&self, role: Role) -> &Style {
        &self.0[role as usize]
    }
}

impl Theme {
    pub fn load(home: Option<&Path>, name: &str, colours: Colours) -> Result<Self> {
        // Other themes tell some things apart by colour alone.
        let files = THEMES.read(home, if colours == Colours::None { "mono" } else { name })?;
        let (mut palette, mut styles) = (HashMap::new(), [Style::new(); NAMES.len()]);
        for line in files.iter().flatten().filter(|line| line.table != "styles") {
            if line.table != "palette" {
                return Err(
                    line.mistake(format!("a theme has no [{}]; its tables are [palette] and [styles]", line.table))
                );
            }
            let value = line.values.concat();
            let colour = colour(&value)
                .or_else(|| palette.get(&tidy(&value)).copied())
                .ok_or_else(|| line.mistake(format!("{value} is not a colour; {COLOUR_FORMS}")))?;
            let name = tidy(&line.key);
            let is_used = || {
                files
                    .iter()
                    .flatten()
                    .any(|line| tidy(&line.values.join(" ")).split_whitespace().any(|word| word == name))
            };
            if let Some(near) = text::nearest(&name, palette.keys().map(String::as_str))
                .filter(|near| line.is_own && *near != name && !is_used())
            {
                return Err(line.mistake(format!("no style uses {name}; did you mean {near}?")));
            }
            palette.insert(name, colour);
        }
        for line in files.iter().flatten().filter(|line| line.table == "styles") {
            let name = tidy(&line.key);
            let Some(role) = NAMES.iter().position(|known| *known == name) else {
                return Err(
                    line.mistake(format!("there is no style {name}; {}", suggest(&name, NAMES.iter().copied())))
                );
            };
            let named =
                |word: &str| palette.get(word).copied().or_else(|| colour(word)).map(|found| colours.nearest(found));
            styles[role] = style(&tidy(&line.values.join(" ")), named).map_err(|problem| line.mistake(problem))?;
        }
        Ok(Self(styles))
    }
}

const COLOUR_FORMS: &str = "use #rrggbb, a number up to 255, default, or a name such as light-blue";

fn tidy(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

fn colour(word: &str) -> Option<Color> {
    if tidy(word) == "default" { Some(Color::Reset) } else { word.trim().parse().ok() }
}

/// Such as `accent on surface bold`.
fn style(words: &str, named: impl Fn(&str) -> Option<Color>) -> Result<Style, String> {
    let (mut style, mut words) = (Style::new(), words.split_whitespace());
    let colour = |word: &str| {
        named(word).ok_or(format!("{word} is not in the palette, a colour or an attribute; {COLOUR_FORMS}"))
    };
    while let Some(word) = words.next() {
        style = match ATTRIBUTES.iter().find(|(name, _)| *name == word) {
            Some((_, attribute)) => style.add_modifier(*attribute),
            None if word == "on" => style.bg(colour(words.next().ok_or("a colour must follow \"on\"")?)?),
            None => style.fg(colour(word)?),
        };
    }
    Ok(style)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// WCAG's ratio, for colours that are given in full.
    fn contrast(a: Color, b: Color) -> Option<f64> {
        let luminance = |colour| {
            let Color::Rgb(red, green, blue) = colour else { return None };
            let linear = [red, green, blue].map(|part| f64::from(part) / 255.0).map(|part| match part <= 0.04045 {
                true => part / 12.92,
                false => ((part + 0.055) / 1.055).powf(2.4),
            });
            Some(0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05)
        };
        let (a, b) = (luminance(a)?, luminance(b)?);
        Some(a.max(b) / a.min(b))
    }

    #[test]
    fn every_built_in_theme_loads_and_can_be_read() {
        for (name, _) in THEMES.built_in {
            let theme = Theme::load(None, name, Colours::True).unwrap();
            let least = if *name == "high-contrast" { 7.0 } else { 4.5 };
            for (role, style) in NAMES.iter().zip(theme.0).filter(|(role, _)| **role != "border") {
                let under = if role.starts_with("syntax") {
                    &[Role::CodeBlock, Role::Added, Role::Removed][..]
                } else {
                    &[Role::Text]
                };
                for style in under.iter().map(|under| theme[Role::Text].patch(theme[*under]).patch(style)) {
                    let ratio = style.fg.zip(style.bg).and_then(|(fg, bg)| contrast(fg, bg));
                    assert!(ratio.is_none_or(|ratio| ratio >= least), "{name}: {role} has a contrast of {ratio:?}");
                }
            }
        }
    }

    #[test]
    fn the_sixteen_colour_theme_has_no_others() {
        let theme = Theme::load(None, "16-colour", Colours::True).unwrap();
        let mut colours = theme.0.iter().flat_map(|style| [style.fg, style.bg]).flatten();
        assert!(!colours.any(|colour| matches!(colour, Color::Rgb(..) | Color::Indexed(_))));
    }
}

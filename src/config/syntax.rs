//! The slips that come of copying a file from a web page, a chat or a word processor, and saying where a mistake is.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::util::fs;

const OPENING_QUOTES: [char; 3] = ['“', '‘', '„'];
const CLOSING_QUOTES: [char; 3] = ['”', '’', '“'];
const ODD_SPACES: [char; 4] = ['\u{a0}', '\u{202f}', '\u{3000}', '\u{200b}'];
pub(super) const CURLY_QUOTES: &str = "this line has curly quotes; type straight ones";

/// The files that are looked for by their exact names, in `KITTY_HOME` or a project's `.kitty`.
const FILES: [&str; 10] = [
    ".env",
    "config.toml",
    "rules.toml",
    "hooks.json",
    "mcp.json",
    "gateway.toml",
    "providers.toml",
    "models.toml",
    "filters.toml",
    "agents.toml",
];

/// Names the file and line, and leaves out the line's text, which may hold a key.
pub fn toml_error(path: &Path, text: &str, span: Option<Range<usize>>, message: &str) -> anyhow::Error {
    let line = line_at(text, span.unwrap_or_default().start);
    anyhow!("{}:{line}: {}", path.display(), with_slip(message.trim(), text, line))
}

/// Gives the file and line of any offset in the text.
pub fn places(path: &Path, text: &str) -> impl Fn(usize) -> String {
    let ends = Vec::from_iter(memchr::memchr_iter(b'\n', text.as_bytes()));
    move |offset| format!("{}:{}", path.display(), ends.partition_point(|end| *end < offset) + 1)
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub(super) fn json_error(path: &Path, text: &str, error: &serde_json::Error) -> anyhow::Error {
    anyhow!("{}:{}: {}", path.display(), error.line(), json_complaint(text, error))
}

pub fn json_complaint(text: &str, error: &serde_json::Error) -> String {
    let rest =
        text.lines().nth(error.line().saturating_sub(1)).and_then(|line| line.get(error.column().saturating_sub(1)..));
    match rest.is_some_and(|rest| ["//", "/*", "#"].iter().any(|mark| rest.starts_with(mark))) {
        true => format!("{error}; JSON cannot have comments"),
        false => with_slip(&error.to_string(), text, error.line()),
    }
}

/// A parser's complaint about this line, and the likely cause if that is one which the eye passes over.
pub(super) fn with_slip(complaint: &str, text: &str, line: usize) -> String {
    let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let slip = match () {
        () if text.starts_with("{\\rtf") => "the file is rich text; save it as plain text",
        () if line.trim_start().starts_with("```") => "take out the lines of ``` around it",
        () if line.contains(OPENING_QUOTES) || line.contains('”') => CURLY_QUOTES,
        () if line.contains(ODD_SPACES) => "this line has a no-break or invisible space; type it again",
        () => return complaint.into(),
    };
    format!("{complaint}; {slip}")
}

/// Whether an editor has made a long dash of the hyphens before an option.
pub(super) fn has_long_dash(command: &str) -> bool {
    command.split_whitespace().any(|word| word.starts_with(['–', '—']))
}

pub(super) fn is_in_curly_quotes(value: &str) -> bool {
    value.starts_with(OPENING_QUOTES) && value.ends_with(CLOSING_QUOTES)
}

/// YAML would take curly quotes and no-break spaces for part of a name or a value, and say nothing.
pub fn plain_yaml(yaml: &str) -> Cow<'_, str> {
    if yaml.is_ascii() {
        return yaml.into();
    }
    let straighten = |line: &str| {
        let (mut done, mut rest) = (String::new(), line);
        while let Some((before, quoted)) = rest.split_once(OPENING_QUOTES).filter(|_| !line.contains('"')) {
            let ends =
                quoted.match_indices(CLOSING_QUOTES).map(|(at, mark)| (&quoted[..at], &quoted[at + mark.len()..]));
            let is_last = |after: &str| after.trim_start().chars().next().is_none_or(|next| ",]}#".contains(next));
            let whole = ends.take_while(|(value, _)| !value.contains(OPENING_QUOTES)).find(|(_, after)| is_last(after));
            let Some((value, after)) = whole.filter(|_| before.trim_end().ends_with([':', '[', ',', '-'])) else {
                break;
            };
            done += &format!("{before}{}", serde_json::json!(value));
            rest = after;
        }
        done + rest + "\n"
    };
    let yaml = yaml.replace(['\u{a0}', '\u{202f}'], " ");
    yaml.lines().map(straighten).collect::<String>().into()
}

/// Reads TOML whose keys may be in any letter case, and have dashes for underscores.
pub fn toml_in_any_case<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    fn lower(table: &mut DeTable) {
        *table = DeTable::from_iter(std::mem::take(table).into_iter().map(|(mut key, mut value)| {
            *key.get_mut() = key.get_ref().to_lowercase().replace('-', "_").into();
            lower_within(value.get_mut());
            (key, value)
        }));
    }
    fn lower_within(value: &mut DeValue) {
        match value {
            DeValue::Table(table) => lower(table),
            DeValue::Array(items) => items.iter_mut().for_each(|item| lower_within(item.get_mut())),
            _ => {}
        }
    }
    let located = |error: toml::de::Error| toml_error(path, text, error.span(), error.message());
    let mut table = DeTable::parse(text).map_err(located)?;
    let mut seen = std::collections::HashSet::new();
    // The second would replace the first, which may be a list of denials.
    if let Some((twice, _)) =
        table.get_ref().iter().find(|(key, _)| !seen.insert(key.get_ref().to_lowercase().replace('-', "_")))
    {
        return Err(toml_error(path, text, Some(twice.span()), &format!("{twice} is spelt in two ways; keep to one")));
    }
    lower(table.get_mut());
    T::deserialize(toml::de::Deserializer::from(table)).map_err(located)
}

/// A warning for each file that is passed over for its letter case, or for an ending that an editor has added.
pub(super) fn misnamed_files(folder: &Path) -> Vec<String> {
    let warning = |path: std::path::PathBuf| {
        let name = path.file_name()?.to_str()?.to_lowercase();
        let meant = FILES
            .iter()
            .find(|known| name.strip_prefix(**known).is_some_and(|rest| ["", ".txt", ".rtf"].contains(&rest)))?;
        let is_missing = folder.join(meant).symlink_metadata().is_err();
        is_missing.then(|| format!("{} is not read; name it {meant}", path.display()))
    };
    fs::sorted_entries(folder).into_iter().filter_map(warning).collect()
}

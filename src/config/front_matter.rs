//! Markdown that starts with YAML, as roles, skills and prompt files do.

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

/// The fields, with their names in lower case, and the text after them.
pub fn split<T: DeserializeOwned + Default>(text: &str) -> Result<(T, &str)> {
    let Some(rest) = text.trim_start().strip_prefix("---") else { return Ok((T::default(), text.trim())) };
    let (front, body) = rest.split_once("\n---").context("its front matter has no closing ---")?;
    let yaml = String::from_iter(front.lines().map(|line| as_yaml(line) + "\n"));
    Ok((serde_saphyr::from_str::<Option<T>>(&yaml)?.unwrap_or_default(), body.trim_start_matches('-').trim()))
}

/// Claude Code takes a one-line description or hint as it stands, with colons and brackets that YAML would refuse.
fn as_yaml(line: &str) -> String {
    let is_name = |(name, _): &(&str, &str)| name.starts_with(char::is_alphabetic) && !name.contains(' ');
    let Some((name, value)) = line.split_once(':').filter(is_name) else { return line.into() };
    let (name, value) = (name.to_lowercase(), value.trim());
    let is_prose = match name.as_str() {
        "description" => value.contains(": ") || value.contains(" #") || value.starts_with(['[', '{', '*', '`', '@']),
        "argument-hint" => !value.is_empty(),
        _ => false,
    };
    if is_prose && !value.starts_with(['"', '\'']) {
        format!("{name}: {}", serde_json::json!(value))
    } else {
        format!("{name}: {value}")
    }
}

//! A reviewer's verdict. This is a stored format, and also the schema that an answer must meet.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::in_any_case;
use crate::util::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    #[serde(alias = "verdict")]
    pub status: Finding,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub concerns: Vec<Concern>,
    #[serde(default)]
    pub suggestions: Vec<String>,
    /// What the author had said to the round before. kitty fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replying_to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Finding {
    #[serde(alias = "approved")]
    Approved,
    #[serde(alias = "changes_requested")]
    ChangesRequested,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub severity: Severity,
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(alias = "message", alias = "text")]
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    #[serde(alias = "blocker")]
    Critical,
    #[serde(alias = "high", alias = "medium")]
    Major,
    #[serde(alias = "low", alias = "nit")]
    Minor,
}

impl Review {
    /// The verdict must end the answer, so that one which is only quoted counts for nothing.
    pub fn read(answer: &str) -> Result<Self> {
        let mut object =
            text::closing_json(answer).context("the answer does not end with a JSON object on lines of its own")?;
        tidy("", &mut object);
        let lists = object
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| value.as_array().is_some_and(|items| !items.is_empty()));
        if let Some((name, _)) =
            lists.into_iter().find(|(name, _)| !["concerns", "suggestions"].contains(&name.to_lowercase().as_str()))
        {
            bail!("it has a list called {}, which belongs in concerns", text::headline(name, 40));
        }
        let review: Self = in_any_case(object)?;
        let is_clear = review.concerns.iter().all(|concern| concern.severity == Severity::Minor);
        ensure!(is_clear || !review.is_approval(), "it approves, and yet has a concern that is more than minor");
        Ok(review)
    }

    pub fn is_approval(&self) -> bool {
        self.status == Finding::Approved
    }
}

/// Evens out what models vary to no purpose: letter case, nulls, and a range for a line.
fn tidy(name: &str, value: &mut Value) {
    match (name.to_lowercase().as_str(), &mut *value) {
        ("status" | "verdict" | "severity", Value::String(word)) => {
            *word = word.trim().to_lowercase().replace(' ', "_")
        }
        ("line", Value::String(lines)) => {
            *value =
                lines.split(|c: char| !c.is_ascii_digit()).next().and_then(|first| first.parse::<u32>().ok()).into()
        }
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| tidy("", item)),
        (_, Value::Object(fields)) => {
            fields.retain(|_, field| !field.is_null());
            fields.iter_mut().for_each(|(name, field)| tidy(name, field));
        }
        _ => {}
    }
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["critical", "major", "minor"][self as usize]
    }
}

/// As Markdown.
impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_approval() { "Approved." } else { "Changes requested." }, self.summary.trim())?;
        for Concern { severity, file, line, description } in &self.concerns {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let place = file.as_ref().map(|file| format!(", {file}{line}")).unwrap_or_default();
            write!(f, "\n- {}{place}: {}", severity.name(), description.trim())?;
        }
        self.suggestions.iter().try_for_each(|suggestion| write!(f, "\n- suggestion: {}", suggestion.trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::Review;

    #[test]
    fn only_a_whole_and_consistent_verdict_is_read() {
        assert!(
            Review::read("It is fine {really}.\n```json\n{\n\"Status\": \"approved\"\n}\n```\n").unwrap().is_approval()
        );
        let loose = r#"{"status": "Changes Requested", "suggestions": null, "concerns": [{"severity": "Major", "line": "3-5", "text": "No"}]}"#;
        assert_eq!(Review::read(loose).unwrap().concerns[0].line, Some(3));
        let unreadable = [
            "APPROVED",
            "{\"status\": \"APPROVED\", \"issues\": [{\"severity\": \"critical\"}]}",
            "I cannot say {\"status\": \"APPROVED\"}",
            "{\"status\": \"APPROVED\"}\nis what I would say if it worked.",
            "{\"status\": \"APPROVED\", \"concerns\": [{\"severity\": \"major\", \"description\": \"It crashes\"}]}",
            "{\"status\": \"APPROVED\", \"concerns\": [\"It crashes\"]}",
            "{\"status\": \"NOT APPROVED\"}",
            "{\"status\": \"APPROVED\"",
        ];
        assert_eq!(unreadable.map(|answer| Review::read(answer).is_ok()), [false; 8]);
    }
}

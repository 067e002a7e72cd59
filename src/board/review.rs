//! A reviewer's verdict. This is a stored format, and also the schema that an answer must meet.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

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
    #[serde(alias = "changes_requested", alias = "changes requested")]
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
    #[serde(alias = "CRITICAL", alias = "blocker")]
    Critical,
    #[serde(alias = "MAJOR", alias = "high", alias = "medium")]
    Major,
    #[serde(alias = "MINOR", alias = "low", alias = "nit")]
    Minor,
}

impl Review {
    /// The verdict must end the answer, so that one which is only quoted counts for nothing.
    pub fn read(answer: &str) -> Result<Self> {
        let object = text::closing_json(answer);
        let review: Self =
            in_any_case(object.context("the answer does not end with a JSON object on lines of its own")?)?;
        let is_clear = review.concerns.iter().all(|concern| concern.severity == Severity::Minor);
        ensure!(is_clear || !review.is_approval(), "it approves, and yet has a concern that is more than minor");
        Ok(review)
    }

    pub fn is_approval(&self) -> bool {
        self.status == Finding::Approved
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
        let unreadable = [
            "APPROVED",
            "I cannot say {\"status\": \"APPROVED\"}",
            "{\"status\": \"APPROVED\"}\nis what I would say if it worked.",
            "{\"status\": \"APPROVED\", \"concerns\": [{\"severity\": \"major\", \"description\": \"It crashes\"}]}",
            "{\"status\": \"APPROVED\", \"concerns\": [\"It crashes\"]}",
            "{\"status\": \"NOT APPROVED\"}",
            "{\"status\": \"APPROVED\"",
        ];
        assert_eq!(unreadable.map(|answer| Review::read(answer).is_ok()), [false; 7]);
    }
}

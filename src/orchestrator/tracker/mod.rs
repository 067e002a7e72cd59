//! Where issues come from.

mod forge;
mod linear;
pub mod local;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Station;
use crate::forge::{Comment, Forge, IssueId};

/// This is a stored format. The issue's text is kept apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Issue {
    pub id: IssueId,
    pub title: String,
    pub state: String,
    pub author: String,
    pub labels: Vec<String>,
    pub assignees: Vec<String>,
    /// The lowest goes first.
    pub priority: Option<u32>,
    /// It waits for whichever of these are open.
    pub blocked_by: Vec<IssueId>,
    pub url: String,
    /// It differs once the issue has been changed or commented on.
    pub stamp: String,
}

/// The open issues, oldest first.
#[derive(Default)]
pub struct Listing {
    /// Each with its text, which may be left out if its stamp is the known one.
    pub issues: Vec<(Issue, String)>,
    /// Those that could not be read, and why.
    pub faults: Vec<(IssueId, anyhow::Error)>,
}

#[async_trait]
pub trait Tracker: Send + Sync {
    fn name(&self) -> String;

    async fn list(&self, known: &HashMap<&IssueId, &Issue>) -> Result<Listing>;

    /// For one that a listing lacked, which can also be because its pages moved.
    async fn is_open(&self, id: &IssueId) -> Result<bool>;

    async fn remove_label(&self, id: &IssueId, label: &str) -> Result<()>;

    async fn is_member(&self, user: &str) -> Result<bool>;

    /// Who put this label on it, if that can be known.
    async fn labeller(&self, _id: &IssueId, _label: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The open issues that it waits for, beyond those that a listing gives.
    async fn blockers(&self, _id: &IssueId) -> Result<Vec<IssueId>> {
        Ok(Vec::new())
    }

    /// Oldest first.
    async fn comments(&self, _id: &IssueId) -> Result<Vec<Comment>> {
        Ok(Vec::new())
    }

    async fn comment(&self, _id: &IssueId, _body: &str) -> Result<()> {
        Ok(())
    }
}

pub fn open(station: &Station, forge: Option<Arc<dyn Forge>>) -> Result<Box<dyn Tracker>> {
    let workflow = station.workflow();
    Ok(match workflow.tracker.kind.as_str() {
        "local" => Box::new(local::Local { folder: workflow.issues_folder(&station.file) }),
        "linear" => Box::new(linear::Linear::new(&station.runtime.config, &workflow.tracker)?),
        _ => Box::new(forge::OnForge(forge.context("there is no forge")?)),
    })
}

impl Issue {
    pub fn has_label(&self, label: &str) -> bool {
        self.labels.iter().any(|own| own.eq_ignore_ascii_case(label))
    }
}

/// From lines such as `Blocked by #3 and #4`.
fn named_blockers(body: &str) -> Vec<IssueId> {
    let is_about_blockers = |line: &&str| {
        let start = line.trim_start_matches(|c: char| !c.is_alphabetic()).to_lowercase().replace(['_', '-'], " ");
        ["blocked by", "depends on"].iter().any(|words| start.starts_with(words))
    };
    let words = body.lines().filter(is_about_blockers).flat_map(|line| line.split([' ', ',', ':', '*', '[']));
    words
        .filter_map(|word| {
            Some(IssueId(word.strip_prefix('#')?.trim_end_matches(|c: char| !c.is_alphanumeric()).into()))
        })
        .collect()
}

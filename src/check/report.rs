//! What a pass found, for the model and the person.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::Pass;
use super::runner::Ran;
use crate::board::{Run, Scope, Snapshot, Status, Task, words};
use crate::checkpoint::path_of;
use crate::protocol::{Grant, TaskId};
use crate::util::text;

/// Past this many, tasks that are well are only counted.
const MOST_LINES: usize = 30;

#[derive(Serialize)]
pub struct Verdict {
    #[serde(rename = "id")]
    pub task: TaskId,
    pub subject: String,
    pub status: Status,
    pub note: Option<String>,
    pub(super) evidence: Option<Run>,
    #[serde(skip)]
    pub(super) seen: Task,
    #[serde(skip)]
    pub(super) ran: Option<Arc<Ran>>,
}

impl Verdict {
    pub(super) fn new(task: &Task, status: Status) -> Self {
        Self {
            task: task.id,
            subject: task.subject.clone(),
            status,
            note: None,
            evidence: None,
            seen: task.clone(),
            ran: None,
        }
    }

    pub(super) fn of_run(task: &Task, ran: Arc<Ran>, now: &Snapshot) -> Self {
        let (status, note) = if !ran.run.passed() {
            (Status::Failed, None)
        } else if ran.seen.basis(task) != now.basis(task) {
            let changed = Scope::of(task).changed(&ran.seen, now);
            let changed = Vec::from_iter(changed.iter().map(|name| path_of(name).display().to_string()));
            (Status::NeedsRecheck, Some(format!("changed after its check began: {}", text::some_of(&changed, 10))))
        } else {
            (Status::Verified, words::unmatched(&Scope::of(task).unmatched(now)))
        };
        Self { note, evidence: Some(ran.run.clone()), ran: Some(ran), ..Self::new(task, status) }
    }

    pub(super) fn review(&mut self, now: &Snapshot) {
        if let Some(ran) = self.ran.take() {
            *self = Self::of_run(&self.seen, ran, now);
        }
    }

    pub fn line(&self) -> String {
        let note = self.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        format!("{} {}: {}{note}", self.task, self.status.name(), self.subject)
    }
}

impl Pass<'_> {
    /// A line for each verdict, and the output of each command that failed.
    pub fn report(&self) -> String {
        let (mut lines, mut shown) = (Vec::new(), HashSet::new());
        let (well, wanting): (Vec<_>, Vec<_>) = self.verdicts.iter().partition(|verdict| verdict.status.is_good());
        // The last is the task that was asked about.
        let unnamed = well.len().saturating_sub(MOST_LINES);
        lines.extend((unnamed > 0).then(|| format!("{unnamed} tasks are verified or done, and so are:")));
        lines.extend(well[unnamed..].iter().map(|verdict| verdict.line()));
        for verdict in wanting.iter().take(MOST_LINES) {
            lines.push(verdict.line());
            if let Some(ran) = verdict.ran.as_ref().filter(|ran| !ran.run.passed() && shown.insert(Arc::as_ptr(ran))) {
                lines.push(format!("$ {}\n{}", text::escaped(&ran.run.command), ran.output.trim_end()));
            }
        }
        lines.extend((wanting.len() > MOST_LINES).then(|| format!("and {} more", wanting.len() - MOST_LINES)));
        lines.join("\n")
    }

    /// For the person, if anything was judged.
    pub fn summary(&self) -> Option<String> {
        let (well, wanting): (Vec<_>, Vec<_>) = self.verdicts.iter().partition(|verdict| verdict.status.is_good());
        let well = match well[..] {
            [] => None,
            [only] => Some(only.line()),
            _ => Some(format!("{} tasks verified", well.len())),
        };
        let lines = Vec::from_iter(well.into_iter().chain(wanting.iter().map(|verdict| verdict.line())));
        (!lines.is_empty()).then(|| format!("Checked: {}", text::some_of(&lines, 5)))
    }

    /// Hooks' and checkpoints' words for the person.
    pub fn notices(&self) -> &[String] {
        &self.runner.notices
    }

    /// The access that would have let its commands through.
    pub fn lacked(&self) -> &[Grant] {
        &self.runner.lacked
    }
}

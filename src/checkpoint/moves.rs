//! Renames of what is left out, such as an ignored folder or a nested repository's `.git`. With no copy to restore
//! from, they are undone by renaming back.

use std::collections::HashMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Checkpoints;
use super::picture::Update;
use super::state::{FileChange, Name, State, path_of};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub from: Name,
    pub to: Name,
}

impl Move {
    /// Those among the updates of a step that began at `start`.
    pub fn among(updates: &[Update], start: Timestamp) -> Vec<Self> {
        let vanished = updates
            .iter()
            .filter(|update| update.change.before == State::Skipped && update.change.after == State::Absent);
        let vanished: HashMap<_, _> = vanished.map(|update| (update.inode, &update.change.name)).collect();
        // A file that is made anew can be given the inode of one that was just deleted.
        let arrived =
            updates.iter().filter(|update| update.change.before == State::Absent && update.was_born_before(start));
        arrived
            .filter_map(|update| {
                Some(Self { from: vanished.get(&update.inode)?.to_vec(), to: update.change.name.clone() })
            })
            .collect()
    }

    pub fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone() }
    }

    pub fn involves(&self, file: &FileChange) -> bool {
        [&self.from, &self.to].iter().any(|end| path_of(&file.name).starts_with(path_of(end)))
    }
}

impl Checkpoints {
    pub(super) fn can_make(&self, rename: &Move) -> bool {
        self.picture.walker.stat(&rename.from).is_some()
            && self.root().join(path_of(&rename.to)).symlink_metadata().is_err()
    }

    /// Can be repeated, and never overwrites.
    pub(super) fn make(&self, rename: &Move) -> Result<()> {
        let [from, to] = [&rename.from, &rename.to].map(|name| self.root().join(path_of(name)));
        if !self.can_make(rename) {
            return Ok(());
        }
        std::fs::create_dir_all(to.parent().unwrap_or(&to))
            .and_then(|()| std::fs::rename(&from, &to))
            .with_context(|| format!("cannot move {} back", path_of(&rename.from).display()))
    }
}

//! Finding a worktree from anywhere.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::Runtime;
use crate::util::text;
use crate::worktree::{self, Worktree};

impl Runtime {
    /// This project's, or else the only one of that name in any project.
    pub fn worktree(&self, name: &str) -> Result<Worktree> {
        let (own, mut found) = (self.board(None)?.project, worktree::everywhere(&self.store)?);
        found.retain(|(_, worktree)| worktree.name.eq_ignore_ascii_case(name.trim()));
        match (found.iter().find(|(project, _)| *project == own), &found[..]) {
            (Some((_, worktree)), _) | (None, [(_, worktree)]) => Ok(worktree.clone()),
            (None, []) => bail!("there is no worktree \"{}\"; list them to see their names", text::headline(name, 60)),
            (None, _) => {
                bail!("several projects have a worktree {name}; change to the folder that `kitty ws list --all` gives")
            }
        }
    }

    pub fn projects_with_worktrees(&self) -> Result<Vec<PathBuf>> {
        let mut all = worktree::everywhere(&self.store)?;
        all.dedup_by_key(|(project, _)| *project);
        Ok(all.into_iter().map(|(_, worktree)| worktree.source).collect())
    }
}

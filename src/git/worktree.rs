//! Listing, adding and removing worktrees, with the person's own `git`, so that their filters and settings apply.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Git;
use crate::util::fs;

/// Git's record of a worktree, whose folder need not be there.
pub(super) struct Listed {
    pub folder: PathBuf,
    pub commit: String,
    pub branch: Option<String>,
    /// One whose branch is damaged has no branch, and is not detached either.
    pub is_detached: bool,
}

impl Git {
    pub(super) async fn worktrees(&self) -> Result<Vec<Listed>> {
        let read = |record: &str| {
            let field = |name: &str| record.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
            Some(Listed {
                folder: field("worktree ")?.into(),
                commit: field("HEAD ")?,
                branch: field("branch refs/heads/"),
                is_detached: field("detached").is_some(),
            })
        };
        Ok(self.run(&["worktree", "list", "--porcelain"]).await?.split("\n\n").filter_map(read).collect())
    }

    /// The worktrees that have this branch checked out.
    pub async fn folders_on(&self, branch: &str) -> Result<Vec<PathBuf>> {
        let found = self.worktrees().await?.into_iter().filter(|tree| tree.branch.as_deref() == Some(branch));
        Ok(found.map(|tree| tree.folder).filter(|folder| super::Layout::of(folder).is_some()).collect())
    }
}

/// On the branch, if one is named, which starts at `commit` unless it is there already.
pub fn add(source: &Path, path: &Path, branch: Option<&str>, commit: &str) -> Result<()> {
    let (start, commit) = match branch {
        Some(branch) if has_branch(source, branch) => (Vec::new(), branch),
        Some(branch) => (vec!["-b", branch], commit),
        None => (vec!["--detach"], commit),
    };
    let words = [&["worktree", "add", "--quiet", "--force", "--force"][..], &start, &["--"]].concat();
    git(source, path, words.into_iter().map(OsStr::new).chain([path.as_os_str(), commit.as_ref()]))
}

pub fn has_branch(source: &Path, branch: &str) -> bool {
    super::Repo::open(source).is_some_and(|repo| repo.has_commit(&format!("refs/heads/{branch}")))
}

/// Whatever is in it, and however much of it was made.
pub fn remove(source: &Path, path: &Path) -> Result<()> {
    let words = ["worktree", "remove", "--force", "--force", "--"].map(OsStr::new);
    if git(source, path, words.into_iter().chain([path.as_os_str()])).is_err() && path.exists() {
        std::fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
        // Git forgets one whose folder is gone.
        git(source, path, words.into_iter().chain([path.as_os_str()])).ok();
    }
    Ok(())
}

/// Only if it is still at `commit`, and so holds nothing of its own.
pub fn drop_unused_branch(source: &Path, path: &Path, branch: &str, commit: &str) {
    git(source, path, ["update-ref", "-d", &format!("refs/heads/{branch}"), commit].map(OsStr::new)).ok();
}

fn git<'a>(source: &Path, worktree: &Path, words: impl IntoIterator<Item = &'a OsStr>) -> Result<()> {
    let folder = worktree.parent().unwrap_or(worktree);
    fs::create_private_dir(folder)?;
    // One at a time. Git itself holds the lock, as its input, so one that outlives a crash is waited for too.
    let lock = File::open(folder).and_then(|lock| lock.lock().map(|()| lock))?;
    let output = Git::at(source).command().args(words).stdin(lock).output();
    let output = output.context("cannot run git, which worktrees need")?;
    ensure!(output.status.success(), "git says: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

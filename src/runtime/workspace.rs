//! Recognising a workspace, also after it has been moved or renamed.

use std::cell::LazyCell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::Result;

use crate::git::{Layout, Repo};
use crate::store::Connection;
use crate::store::workspaces::{self, Marks, Workspace, WorkspaceId};

/// The workspace at `path`. One that has moved here brings its sessions along.
pub fn find(db: &Connection, path: &Path) -> Result<Option<Workspace>> {
    if let Some(known) = workspaces::at(db, path)? {
        return Ok(Some(known));
    }
    let (here, repo) = (inode(path), LazyCell::new(|| Repo::open(path)));
    let all = workspaces::all(db)?;
    // A rename keeps the inode. A move to another disk does not, but a repository still has its commits.
    let renamed = all.iter().find(|known| {
        here.is_some()
            && known.marks.inode == here
            && known.path.canonicalize().ok().is_none_or(|now| now == path || inode(&now) != here)
    });
    let moved = || {
        let has_commit = |known: &&Workspace| {
            repo.as_ref().zip(known.marks.commit.as_ref()).is_some_and(|(repo, id)| repo.has_commit(id))
        };
        // A new worktree has the commits of every old one.
        let is_worktree = || Layout::of(path).is_some_and(|layout| layout.is_linked_worktree());
        all.iter().filter(|known| !known.path.exists() && !is_worktree()).find(has_commit)
    };
    let Some(known) = renamed.or_else(moved) else { return Ok(None) };
    workspaces::relocate(db, known.id, path)?;
    Ok(Some(Workspace { path: path.to_owned(), ..known.clone() }))
}

pub fn register(db: &Connection, path: &Path) -> Result<WorkspaceId> {
    let inode = inode(path);
    match find(db, path)? {
        Some(known) if known.marks.inode == inode && known.marks.commit.is_some() => Ok(known.id),
        _ => workspaces::put(db, path, &Marks { inode, commit: Repo::open(path).and_then(|repo| repo.head_commit()) }),
    }
}

/// With the time of birth, since the number of a deleted folder is soon given to another.
fn inode(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    Some(format!("{}@{}", metadata.ino(), metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
}

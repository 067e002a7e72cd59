//! What a worktree holds that is nowhere else.

use std::collections::{HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use jiff::Timestamp;

use super::{HoldsWork, Worktree};
use crate::git::{Git, Layout};
use crate::step::Scope;
use crate::store::lock::SessionLock;
use crate::store::sessions;
use crate::util::text;

/// Each takes a few runs of Git.
const AT_ONCE: usize = 4;

/// For each, what would keep it from being removed, or why that cannot be told.
pub async fn holdings(worktrees: &[Worktree], source: &Scope) -> Vec<Option<String>> {
    let (mut places, mut tips) = (Vec::new(), Vec::new());
    for worktree in worktrees.iter().filter(|worktree| worktree.is_there()) {
        if let Ok(tip) = Git::at(&worktree.path).tip(&worktree.commit).await {
            places.push(&worktree.path);
            tips.push(tip);
        }
    }
    // If this fails, each is asked alone, and so one that is damaged gives its own reason.
    let counts = Git::at(&source.paths.workspace).unshared_commits(&tips).await.unwrap_or_default();
    let (counts, mut found) = (HashMap::<_, _>::from_iter(places.into_iter().zip(counts)), Vec::new());
    for some in worktrees.chunks(AT_ONCE) {
        let asked = some.iter().map(|worktree| worktree.why_keep_given(source, counts.get(&worktree.path).copied()));
        found.extend(join_all(Vec::from_iter(asked)).await);
    }
    found.into_iter().map(|why| why.unwrap_or_else(|error| Some(format!("{error:#}")))).collect()
}

/// Removes those that hold nothing, and says of each what came of it.
pub async fn remove_spare(worktrees: &[Worktree], source: &Scope) -> Vec<Result<()>> {
    let mut outcomes = Vec::new();
    for (worktree, why) in worktrees.iter().zip(holdings(worktrees, source).await) {
        outcomes.push(match why {
            Some(why) => Err(HoldsWork { name: worktree.name.clone(), why }.into()),
            // It is looked at again, since one that has just gone may have shared its commits.
            None => worktree.remove(source, false).await,
        });
    }
    outcomes
}

impl Worktree {
    /// Those that no other branch or remote has.
    pub async fn own_commits(&self) -> Result<usize> {
        let git = Git::at(&self.path);
        Ok(git.unshared_commits(&[git.tip(&self.commit).await?]).await?.iter().sum())
    }

    /// What removing it would lose, or disturb. It is looked at afresh each time.
    pub async fn why_keep(&self, source: &Scope) -> Result<Option<String>> {
        self.why_keep_given(source, None).await
    }

    async fn why_keep_given(&self, source: &Scope, own_commits: Option<usize>) -> Result<Option<String>> {
        if !self.is_there() {
            return self.why_keep_remains(source).await;
        }
        let is_open = |session: &sessions::Session| SessionLock::is_held(&source.paths, &session.id);
        if source.store.read(|db| sessions::list(db, Some(self.workspace), None))?.iter().any(is_open) {
            return Ok(Some("a session is open in it".into()));
        }
        let turn = File::open(self.path.join(".git")).context("its .git is gone")?;
        if matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(Some("a program is running in it".into()));
        }
        drop(turn);
        let (pair, status) = (self.pair(source).await?, Git::at(&self.path).status().await?);
        let mut unmerged = pair.unmerged().await?;
        let uncommitted = HashSet::<_>::from_iter(status.changed.iter().chain(&status.unwatched).map(Path::new));
        unmerged.retain(|name| Path::new(name).ancestors().any(|path| uncommitted.contains(path)));
        unmerged.extend(status.only_staged.iter().cloned().chain(status.changed_submodules(&self.path)));
        unmerged.sort();
        unmerged.dedup();
        let commits = if let Some(count) = own_commits { count } else { self.own_commits().await? };
        let commits = commits + status.unpushed_in_submodules(&self.path);
        let mut ignored = pair.ignored_work().await?;
        if ignored.is_empty() && self.branch.is_some() {
            ignored = status.ignored.into_iter().filter(|file| self.is_new(file)).collect();
        }
        Ok(if !unmerged.is_empty() {
            Some(format!("it has changes that are not merged or committed: {}", text::some_of(&unmerged, 5)))
        } else if commits > 0 {
            Some(about_commits(commits))
        } else if Layout::of(&self.path).is_some_and(|layout| layout.is_midway() || layout.is_bisecting()) {
            Some("Git is in the middle of a rebase, a bisection or the like there".into())
        } else if !ignored.is_empty() {
            Some(format!("it has ignored files of its own: {}", text::some_of(&ignored, 5)))
        } else {
            self.is_kept.then(|| "it is marked to be kept".into())
        })
    }

    /// With its folder gone, Git's record of its HEAD may still be all that leads to some commits.
    async fn why_keep_remains(&self, source: &Scope) -> Result<Option<String>> {
        let (git, folder) = (Git::at(&source.paths.origin), crate::policy::resolve_loosely(&self.path));
        let tip = if self.is_whole { git.detached_tip_of(&folder, &self.commit).await? } else { None };
        let count = git.unshared_commits(tip.as_slice()).await?.iter().sum();
        Ok(tip
            .filter(|_| count > 0)
            .map(|tip| format!("its folder is gone, but {}, up to {:.12}", about_commits(count), tip.commit)))
    }

    /// Whether it has been written, or moved here, since work began.
    fn is_new(&self, file: &str) -> bool {
        let about = self.path.join(file).symlink_metadata().ok();
        about.and_then(|about| Timestamp::new(about.ctime(), about.ctime_nsec() as i32).ok()) > self.ready
    }
}

fn about_commits(count: usize) -> String {
    format!("it has {} that no other branch or remote has", text::count(count, "commit"))
}

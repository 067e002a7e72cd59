//! kitty's own worktrees: making them usable, bringing their work back, and removing only those that hold none.
//!
//! Each has a *base*: the files that it and its source last had in common. Merging either way is a three-way merge
//! from that, on files alone, so uncommitted work travels and nobody's index or branch is touched.

#[cfg(test)]
mod fuzz;
mod holdings;
mod rows;
mod transfer;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use holdings::{holdings, remove_spare};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;
pub use transfer::{Merge, Pair};
use wildmatch::WildMatch;

use crate::config::{Config, Key, Paths};
use crate::git::{self, Repo};
use crate::protocol::{CallId, CallStatus, ChangeId, SessionId, ToolCall, any_path};
use crate::step::{Caller, Limits, Scope, Steps};
use crate::store::Store;
use crate::store::lock::SessionLock;
use crate::store::workspaces::WorkspaceId;
use crate::util::text;

const SET_UP_MILLIS: u64 = 30 * 60_000;
/// The clock that stamps files can be this far behind.
const FILE_CLOCK_TICK: Duration = Duration::from_millis(10);

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    pub name: String,
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// The workspace that it was made from, and merges into.
    #[serde(with = "any_path")]
    pub source: PathBuf,
    /// A worker's has none.
    pub branch: Option<String>,
    pub is_kept: bool,
    pub created: Timestamp,
    pub workspace: WorkspaceId,
    commit: String,
    /// It is neither half made nor half removed.
    is_whole: bool,
    is_set_up: bool,
    /// When work in it began. What was there by then is nobody's work.
    ready: Option<Timestamp>,
}

#[derive(PartialEq, Eq)]
pub enum Start {
    /// At HEAD, on a branch of its own.
    Branch,
    /// A branch that is there already stays where it is, and what it has beyond `commit` counts as the worktree's own.
    At { branch: String, commit: String, may_exist: bool },
    /// With the source's files as they are now, and no branch.
    Present,
}

#[derive(Debug, thiserror::Error)]
#[error("{name} was not removed, because {why}")]
pub struct HoldsWork {
    name: String,
    why: String,
}

pub fn can_be_made(paths: &Paths) -> bool {
    Repo::open(&paths.workspace).is_some_and(|repo| repo.head_commit().is_some())
}

/// While what this returns is held, the worktree is not removed.
pub fn occupy(folder: &Path) -> Option<File> {
    File::open(folder.join(".git")).ok().filter(|file| file.lock_shared().is_ok())
}

/// Oldest first.
pub fn list(scope: &Scope) -> Result<Vec<Worktree>> {
    Ok(scope
        .store
        .read(|db| rows::all(db, scope.board.project))?
        .into_iter()
        .filter(|worktree| worktree.is_whole)
        .collect())
}

/// Every project's, each with its project.
pub fn everywhere(store: &Store) -> Result<Vec<(WorkspaceId, Worktree)>> {
    store.read(rows::everywhere)
}

pub fn find(scope: &Scope, name: &str) -> Result<Option<Worktree>> {
    scope.store.read(|db| rows::named(db, scope.board.project, name.trim()))
}

pub fn named(scope: &Scope, name: &str) -> Result<Worktree> {
    find(scope, name)?
        .with_context(|| format!("there is no worktree \"{}\"; list them to see their names", text::headline(name, 60)))
}

/// With no name, one is made up.
pub async fn create(source: &Scope, name: Option<&str>, start: Start) -> Result<Worktree> {
    let name = name.map_or_else(|| format!("work-{:04x}", fastrand::u16(..)), |name| name.trim().into());
    let is_plain =
        name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) && name.starts_with(char::is_alphanumeric);
    ensure!(
        is_plain && name.len() <= 120,
        "\"{}\" cannot be a worktree's name; use letters, digits and dashes",
        text::headline(&name, 60)
    );
    let commit = Repo::open(&source.paths.workspace).and_then(|repo| repo.head_commit());
    let commit = commit.context("a worktree needs a Git repository with a commit in it; run `git init`, and commit")?;
    match find(source, &name)? {
        Some(other) if other.is_there() => {
            bail!("there is a worktree called {name} already, in {}", other.path.display())
        }
        Some(remains) => remains.discard(source).await?,
        None => {}
    }
    let (branch, commit, may_exist) = match &start {
        Start::Branch => (Some(branch_for(&source.config, &name)?), commit, false),
        Start::At { branch, commit, may_exist } => (Some(branch.clone()), commit.clone(), *may_exist),
        Start::Present => (None, commit, false),
    };
    if let Some(branch) =
        branch.as_ref().filter(|branch| !may_exist && git::worktree::has_branch(&source.paths.workspace, branch))
    {
        bail!("the branch {branch} is left from an earlier worktree; choose another name, or delete that branch");
    }
    let path = source.paths.worktrees().join(source.board.project.0.to_string()).join(&name);
    // It may be another database's, and a failure below removes the folder.
    ensure!(path.symlink_metadata().is_err(), "{} is in the way; choose another name, or move that", path.display());
    let mut worktree = source.store.write(|db| {
        rows::add(
            db,
            source.board.project,
            |workspace| Worktree {
                branch,
                source: source.paths.workspace.clone(),
                is_kept: false,
                created: Timestamp::now(),
                is_whole: false,
                is_set_up: false,
                ready: None,
                path: path.clone(),
                name,
                workspace,
                commit,
            },
            &path,
        )
    })?;
    if let Err(error) = worktree.fill(source, start).await {
        worktree.discard(source).await.ok();
        return Err(error.context(format!("cannot make the worktree {}", worktree.name)));
    }
    worktree.is_whole = true;
    worktree.save(source).map(|()| worktree)
}

pub fn branch_prefix(config: &Config) -> String {
    config.value(Key::BranchPrefix).unwrap_or("kitty/".into())
}

pub fn branch_for(config: &Config, name: &str) -> Result<String> {
    let branch = branch_prefix(config) + name;
    git::ensure_branch_name(&branch).map(|()| branch)
}

/// Made and set up. Also returns what went wrong with that, if anything.
pub async fn create_ready(
    source: &Steps,
    name: Option<&str>,
    start: Start,
    cancel: &CancellationToken,
) -> Result<(Worktree, Option<String>)> {
    let mut worktree = create(&source.scope, name, start).await?;
    worktree.get_ready(source, cancel).await.map(|failure| (worktree, failure))
}

impl Worktree {
    pub fn is_there(&self) -> bool {
        self.is_whole && self.path.is_dir()
    }

    /// The same agent, with the same settings, at work in here.
    pub async fn scope(&self, outside: &Scope) -> Result<Scope> {
        ensure!(self.is_there(), "the folder of the worktree {} is gone; remove it, and make another", self.name);
        let paths = outside.paths.moved_to(self.path.clone());
        let config = Config::clone(&outside.config).at(paths.clone());
        Ok(Scope {
            gate: outside.gate.beside(&config)?.into(),
            protector: outside.protector.beside(self.path.clone(), self.workspace, true).await?,
            board: outside.board.moved_to(paths.clone()),
            config: Arc::new(config),
            paths,
            ..outside.clone()
        })
    }

    /// Does whatever of its set-up is still to be done. Returns what went wrong with that, if anything.
    pub async fn get_ready(&mut self, source: &Steps, cancel: &CancellationToken) -> Result<Option<String>> {
        let mut failure = None;
        if source.scope.config.get(Key::WorktreeSetup).is_some() && !self.is_set_up {
            let inside = Steps { scope: self.scope(&source.scope).await?.into(), ..source.clone() };
            failure = self.set_up(&inside, cancel).await?;
        }
        self.begin_work(&source.scope).await.map(|()| failure)
    }

    /// Runs the set-up command, unless that has been done. `steps` must be in here. Returns what went wrong, if anything.
    pub async fn set_up(&mut self, steps: &Steps, cancel: &CancellationToken) -> Result<Option<String>> {
        let Some(command) = steps.scope.config.value::<String>(Key::WorktreeSetup).filter(|_| !self.is_set_up) else {
            return Ok(None);
        };
        let arguments =
            json!({ "command": command, "cwd": self.path.to_string_lossy(), "timeout_ms": SET_UP_MILLIS }).to_string();
        let call = ToolCall { id: CallId("set-up".into()), name: "bash".into(), arguments, ..ToolCall::default() };
        let limits =
            Limits { result_bytes: 4000, seen: &HashMap::new(), cancel, caller: Caller::Standing, is_errand: true };
        let result = steps.take(&call, &limits).await.result;
        self.is_set_up = result.status == CallStatus::Ok;
        self.save(&steps.scope)?;
        Ok((!self.is_set_up).then(|| format!("The worktree's set-up command, `{command}`, failed:\n{}", result.text)))
    }

    /// Takes its files as they are for the starting point, so that none of them is merged back.
    pub async fn begin_work(&mut self, source: &Scope) -> Result<()> {
        if self.ready.is_some() {
            return Ok(());
        } else if source.config.get(Key::WorktreeSetup).is_some() {
            self.pair(source).await?.accept().await?;
        }
        self.ready = Some(Timestamp::now());
        if self.branch.is_some() {
            tokio::time::sleep(FILE_CLOCK_TICK).await;
        }
        self.commit_start(source).await
    }

    /// A worker that found others' changes in its `git status` might tidy them away, and so revert them for everyone.
    pub async fn commit_start(&mut self, source: &Scope) -> Result<()> {
        if self.branch.is_none() {
            let path = self.path.clone();
            let commit = move || Repo::open(&path).context("its .git is damaged")?.commit_all_detached();
            self.commit = tokio::task::spawn_blocking(commit).await??;
        }
        self.save(source)
    }

    /// Merges it at someone's word, and says what that did.
    pub async fn merge_now(
        &self,
        scope: &Scope,
        session: Option<SessionId>,
        cancel: &CancellationToken,
    ) -> Result<(Option<ChangeId>, String)> {
        ensure!(self.is_there(), "the folder of the worktree {} is gone", self.name);
        ensure!(
            self.source == scope.paths.workspace,
            "{} was made from {}; merge it from there",
            self.name,
            self.source.display()
        );
        let mut pair = self.pair(scope).await?;
        pair.cancel = cancel.clone();
        let own = pair.own_files().await?;
        let (why, paths) = match pair.merge(own.clone(), session, format!("merge of {}", self.name)).await? {
            Merge::Needless => return pair.accept().await.map(|()| (None, "There is nothing to merge.".into())),
            Merge::Made { change, paths } => {
                pair.accept_with(&own, change)?;
                return Ok((Some(change), format!("Merged as change {change}: {}", text::some_of(&paths, 20))));
            }
            Merge::Conflicts(paths) => ("both sides have changed the same lines in", paths),
            Merge::Unresolved(paths) => ("there are conflict markers in", paths),
            Merge::TooLarge(paths) => ("these are too large", paths),
        };
        bail!("nothing was merged, because {why}: {}. Mend that in {}", text::some_of(&paths, 20), self.path.display())
    }

    pub fn keep(&mut self, scope: &Scope, is_kept: bool) -> Result<()> {
        self.is_kept = is_kept;
        self.save(scope)
    }

    pub async fn remove(&self, source: &Scope, is_forced: bool) -> Result<()> {
        let user = source.store.read(|db| crate::crew::user_of_worktree(db, &self.name))?;
        let user =
            user.filter(|(lead, member)| SessionLock::is_held(&source.paths, lead) && member.id != source.session);
        if let Some((_, member)) = user {
            bail!("{} was not removed, because {} is at work in it; stop that first", self.name, member.name);
        }
        let failure = || format!("{} was not removed", self.name);
        if !is_forced && let Some(why) = self.why_keep(source).await.with_context(failure)? {
            bail!(HoldsWork { name: self.name.clone(), why });
        }
        self.discard(source).await
    }

    async fn fill(&self, source: &Scope, start: Start) -> Result<()> {
        let (own, origin, copied) = (
            self.clone(),
            source.paths.origin.clone(),
            Vec::from_iter(source.config.list(Key::WorktreeCopy).map(String::from)),
        );
        let add = move || {
            git::worktree::add(&own.source, &own.path, own.branch.as_deref(), &own.commit)?;
            std::os::unix::fs::symlink(origin, Paths::origin_link(&own.path))?;
            copied.iter().try_for_each(|name| own.copy_in(name))
        };
        tokio::task::spawn_blocking(add).await??;
        let pair = self.pair(source).await?;
        pair.accept().await?;
        if start == Start::Present { pair.refresh().await.map(drop) } else { Ok(()) }
    }

    /// A file or a folder, whose last part may have wildcards. What is here already stays.
    fn copy_in(&self, name: &str) -> Result<()> {
        let is_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "worktree_copy names {name}, which is not inside the workspace");
        let (Some(folder), Some(last)) = (Path::new(name).parent(), Path::new(name).file_name()) else { return Ok(()) };
        let [from, to] = [&self.source, &self.path].map(|root| (root, root.join(folder)));
        // A link could lead to any folder of the person's.
        if ![&from, &to].iter().all(|(root, path)| crate::policy::resolve_loosely(path).starts_with(root)) {
            return Ok(());
        }
        let pattern = WildMatch::new(&last.to_string_lossy());
        for file in from
            .1
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|file| pattern.matches(&file.file_name().to_string_lossy()))
        {
            let target = to.1.join(file.file_name());
            if target.symlink_metadata().is_err() {
                std::fs::create_dir_all(&to.1)?;
                let copied = std::process::Command::new("cp").arg("-RPp").args([file.path(), target]).output()?;
                ensure!(copied.status.success(), "{}", String::from_utf8_lossy(&copied.stderr).trim());
            }
        }
        Ok(())
    }

    async fn discard(&self, source: &Scope) -> Result<()> {
        let own = Self { is_whole: false, ..self.clone() };
        own.save(source)?;
        let repository = source.paths.origin.clone();
        let remove = move || {
            git::worktree::remove(&repository, &own.path)?;
            own.branch
                .iter()
                .for_each(|branch| git::worktree::drop_unused_branch(&repository, &own.path, branch, &own.commit));
            std::fs::remove_file(Paths::origin_link(&own.path)).ok();
            anyhow::Ok(())
        };
        tokio::task::spawn_blocking(remove).await??;
        source
            .protector
            .beside(self.path.clone(), self.workspace, false)
            .await?
            .with(|checkpoints| checkpoints.discard())
            .await?;
        source.store.write(|db| rows::remove(db, self.workspace))
    }

    fn save(&self, scope: &Scope) -> Result<()> {
        scope.store.write(|db| rows::update(db, self))
    }
}

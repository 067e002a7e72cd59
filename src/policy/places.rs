//! What each path is to an agent. The file tools, the rules and the sandbox all ask here.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::config::{self, Paths, Rules};
use crate::git::Layout;
use crate::util::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Secret,
    ReadOnly,
    /// A repository's own files, or its hooks wherever they are kept.
    Git,
    Workspace,
    Temporary,
    Outside,
}

#[derive(Debug)]
pub struct Places {
    pub workspace: PathBuf,
    pub home: Option<PathBuf>,
    /// This session's temporary folder.
    pub temporary: PathBuf,
    pub secret: Vec<PathBuf>,
    /// What stays readable inside a secret folder.
    pub revealed: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Found again only when `.git` or its config changes.
    repository: Mutex<(Stamp, Option<Repository>)>,
}

type Stamp = [Option<(u64, i64, i64)>; 2];

#[derive(Clone, Debug)]
pub struct Repository {
    pub layout: Layout,
    pub hooks: PathBuf,
}

impl Places {
    /// `own` is the session's folder in `KITTY_HOME`.
    pub fn new(paths: &Paths, own: &Path, rules: [&Rules; 2]) -> Self {
        // A link and its target are both listed: one can be replaced, and the other reached by another name.
        let locate = |name: &String| {
            let path = config::expand(Path::new(name), &paths.workspace);
            path.canonicalize().ok().filter(|target| *target != path).into_iter().chain([path])
        };
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let mut secret: Vec<_> =
            rules.iter().flat_map(|rules| &rules.secret).flat_map(locate).chain([paths.home.clone()]).collect();
        // It holds the person's mirrors too, so it is hidden only when it must be.
        let npmrc = home.iter().map(|home| home.join(".npmrc"));
        secret.extend(npmrc.filter(|path| {
            fs::read_text(path)
                .is_ok_and(|text| text.is_some_and(|text| text.contains("_auth") || text.contains("_password")))
        }));
        secret.sort();
        secret.dedup();
        let mut read_only: Vec<_> = rules.iter().flat_map(|rules| &rules.read_only).flat_map(locate).collect();
        if let Some(home) = home.as_ref().filter(|home| home.starts_with(&paths.workspace)) {
            read_only.extend(dot_files(home));
        }
        let mut revealed = vec![own.to_owned(), paths.home.join("hooks"), paths.home.join("skills")];
        revealed.extend(paths.origin.starts_with(paths.clones()).then(|| paths.origin.join(".git")));
        Self {
            workspace: paths.workspace.clone(),
            home,
            temporary: own.join("tmp"),
            secret,
            revealed,
            read_only,
            repository: Mutex::default(),
        }
    }

    pub fn repository(&self) -> Option<Repository> {
        let workspace = &self.workspace;
        let mut cached = self.repository.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = |repository: &Option<Repository>| {
            let config =
                repository.as_ref().map(|repository| repository.layout.common.join("config")).unwrap_or_default();
            [workspace.join(".git"), config].map(|path| {
                let file = path.symlink_metadata().ok()?;
                Some(if file.is_dir() { (file.ino(), 0, 0) } else { (file.ino(), file.ctime(), file.ctime_nsec()) })
            })
        };
        if stamp(&cached.1) != cached.0 {
            let found = Layout::of(workspace).map(|layout| Repository { hooks: layout.hooks(), layout });
            *cached = (stamp(&found), found);
        }
        cached.1.clone()
    }

    /// `path` must be resolved.
    pub fn zone(&self, path: &Path) -> Zone {
        let is_under = |roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
        // A workspace can itself be inside a secret folder, as kitty's own worktrees are.
        let hides = |secret: &PathBuf| {
            path.starts_with(secret) && !(path.starts_with(&self.workspace) && self.workspace.starts_with(secret))
        };
        let is_named = |name: &str| {
            path.strip_prefix(&self.workspace)
                .is_ok_and(|inside| inside.iter().any(|step| step.eq_ignore_ascii_case(name)))
        };
        if path.starts_with(&self.temporary) {
            Zone::Temporary
        } else if is_under(&self.revealed) {
            Zone::ReadOnly
        } else if self.secret.iter().any(hides) || is_process_secret(path) {
            Zone::Secret
        } else if is_under(&self.read_only) || is_named(".kitty") {
            Zone::ReadOnly
        } else if is_named(".git") {
            Zone::Git
        } else if path.starts_with(&self.workspace) {
            Zone::Workspace
        } else {
            Zone::Outside
        }
    }

    /// Where a path that a sandboxed command would see in its private `/tmp` really is. A path into something
    /// that only the host's `/tmp` has is left as it is.
    pub fn behind_private_tmp(&self, path: &Path) -> Option<PathBuf> {
        let inside = path.strip_prefix("/tmp").ok()?;
        let top = inside.components().next().filter(|top| matches!(top, Component::Normal(_)))?;
        let is_mounted = [Some(&self.workspace), self.home.as_ref()]
            .into_iter()
            .flatten()
            .any(|root| root.starts_with(Path::new("/tmp").join(top)));
        let is_private =
            self.temporary.join(inside).is_file() || Path::new("/tmp").join(top).symlink_metadata().is_err();
        (is_private && !is_mounted && !path.starts_with(&self.workspace)).then(|| self.temporary.join(inside))
    }
}

/// Shell start-up files and the like, which run outside the sandbox sooner or later.
pub fn dot_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = home.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != ".git")
        .map(|entry| entry.path())
}

fn is_process_secret(path: &Path) -> bool {
    path.starts_with("/proc") && path.file_name().is_some_and(|name| name == "environ" || name == "mem")
}

/// Resolves as much of `path` as exists, and the rest by its text.
pub fn resolve_loosely(path: &Path) -> PathBuf {
    fs::resolve(path).unwrap_or_else(|_| {
        let mut plain = PathBuf::new();
        for step in path.components() {
            match step {
                Component::ParentDir => _ = plain.pop(),
                step => plain.push(step),
            }
        }
        fs::resolve(&plain).unwrap_or(plain)
    })
}

//! What a workspace holds that HEAD does not.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Git, Layout, Repo};

#[derive(Default)]
pub struct Status {
    /// Untracked files too. A repository inside this one that Git does not track ends in a slash.
    pub changed: Vec<String>,
    pub conflicted: Vec<String>,
    /// What is staged for these is neither in HEAD nor in the file.
    pub only_staged: Vec<String>,
    /// Git has been told not to look at these.
    pub unwatched: Vec<String>,
    /// Not those in ignored folders.
    pub ignored: Vec<String>,
    pub submodules: Vec<String>,
}

impl Git {
    pub async fn status(&self) -> Result<Status> {
        // Git would look into a submodule with that one's own settings, which can name programs.
        let listing = ["--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"];
        let listing = [&listing[..], &["--ignored=matching", "--ignore-submodules=dirty"]].concat();
        let (changes, index) = tokio::try_join!(self.run(&listing), self.run(&["ls-files", "--stage", "-v", "-z"]))?;
        Ok(Status::parse(&changes, &index))
    }

    /// What changed between two trees, under `paths` or everywhere. None of the repository's diff programs is run.
    pub async fn diff(&self, from: &str, to: &str, options: &[&str], paths: &[&str]) -> Result<String> {
        let command = ["diff-tree", "-r", "--no-ext-diff", "--no-textconv"];
        self.run(&[&command, options, &["--end-of-options", from, to, "--"], paths].concat()).await
    }

    /// The tree that committing everything would give. The person's index is left as it is.
    pub async fn present_tree(&self, scratch: &Path) -> Result<String> {
        let layout = Layout::of(&self.folder).context("its .git is gone")?;
        let (folder, own) = (tempfile::tempdir_in(scratch)?, layout.own.join("index"));
        let index = folder.path().join("index");
        if let Ok(written) = own.metadata().and_then(|own| own.modified()) {
            std::fs::copy(own, &index)?;
            // Git goes by this time to tell which files may have changed unseen.
            std::fs::File::options().write(true).open(&index)?.set_modified(written)?;
        }
        let git = self
            .clone()
            .with_variable("GIT_INDEX_FILE", index.to_string_lossy())
            .with_setting("core.splitIndex", "false");
        git.run(&["add", "--all"]).await?;
        git.run(&["write-tree"]).await
    }
}

impl Status {
    /// From the output of `git status` and of `git ls-files`.
    pub(super) fn parse(changes: &str, index: &str) -> Self {
        let mut status = Self::default();
        for (code, path) in changes.split_terminator('\0').filter_map(|entry| entry.split_at_checked(3)) {
            match code.as_bytes() {
                b"!! " => status.ignored.extend((!path.ends_with('/')).then(|| path.into())),
                b"AA " | b"DD " | [b'U', ..] | [_, b'U', _] => status.conflicted.push(path.into()),
                [b'A' | b'M' | b'T', b'M' | b'D' | b'T', _] => status.only_staged.push(path.into()),
                _ => {}
            }
            status.changed.extend((code != "!! ").then(|| path.into()));
        }
        for (about, path) in index.split_terminator('\0').filter_map(|entry| entry.split_once('\t')) {
            status.unwatched.extend(about.starts_with(['h', 's', 'S']).then(|| path.into()));
            status.submodules.extend(about.contains(" 160000 ").then(|| path.into()));
        }
        status
    }

    /// Those with files that are not committed there. One that cannot be read counts.
    pub fn changed_submodules(&self, workspace: &Path) -> Vec<String> {
        self.submodules.iter().filter(|name| has_changes(&workspace.join(name))).cloned().collect()
    }

    /// A worktree has copies of its submodules to itself, so their commits are safe only once they are pushed.
    pub fn unpushed_in_submodules(&self, workspace: &Path) -> usize {
        let unpushed = |Repo(inner)| {
            let mut walk = inner.revwalk().ok()?;
            walk.push_head()
                .and(walk.push_glob("heads"))
                .and(walk.hide_glob("remotes"))
                .and(walk.hide_glob("tags"))
                .ok()?;
            Some(walk.count())
        };
        self.submodules.iter().filter_map(|name| Repo::open(&workspace.join(name)).and_then(unpushed)).sum()
    }
}

fn has_changes(submodule: &Path) -> bool {
    if Layout::of(submodule).is_none() {
        return submodule.read_dir().is_ok_and(|mut files| files.next().is_some());
    }
    let is_clean = |repo: Repo| {
        let has_clean_parts = repo.0.submodules().ok()?.iter().all(|inner| !has_changes(&submodule.join(inner.path())));
        Some(has_clean_parts && repo.changed_since_head(&[]).ok()?.is_empty())
    };
    Repo::open(submodule).and_then(is_clean) != Some(true)
}

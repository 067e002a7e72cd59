//! The person's repository. Nothing here runs its hooks outside the sandbox.

mod command;
pub mod diff;
#[cfg(test)]
mod fuzz;
pub mod history;
mod layout;
mod status;
mod unshared;
pub mod worktree;

use std::path::{Path, PathBuf};

pub use command::{Git, ensure_branch_name};
use git2::Repository;
pub use layout::Layout;

/// A file's mode and blob in a commit.
pub type Committed = (u32, git2::Oid);

pub fn has_autocrlf(config: &git2::Config) -> bool {
    config.get_string("core.autocrlf").is_ok_and(|value| value != "false")
}

const COMMITTING: &str = "kitty-committing";

pub struct Repo(Repository);

impl Repo {
    pub fn open(workspace: &Path) -> Option<Self> {
        // Starting libgit2 is not free, and most folders without `.git` are asked about only once.
        workspace.join(".git").exists().then(|| Repository::open(workspace).ok().map(Self))?
    }

    pub fn head_commit(&self) -> Option<String> {
        Some(self.0.head().ok()?.target()?.to_string())
    }

    /// In seconds since 1970.
    pub fn head_time(&self) -> Option<i64> {
        Some(self.0.head().ok()?.peel_to_commit().ok()?.time().seconds())
    }

    /// For a HEAD that is on no branch. Returns where it then is.
    pub fn commit_all_detached(&self) -> anyhow::Result<String> {
        // A crash in here leaves Git's locks behind. The mark tells those from the locks of a `git` that is still at work.
        let mark = self.0.path().join(COMMITTING);
        if mark.exists() {
            ["index.lock", "HEAD.lock"].iter().for_each(|lock| _ = std::fs::remove_file(self.0.path().join(lock)));
        }
        std::fs::write(&mark, "")?;
        let head = self.commit_changes();
        std::fs::remove_file(mark)?;
        Ok(head?)
    }

    fn commit_changes(&self) -> Result<String, git2::Error> {
        let (changed, head, mut index) =
            (self.changed_since_head(&[])?, self.0.head()?.peel_to_commit()?, self.0.index()?);
        if changed.is_empty() || !self.0.head_detached()? {
            return Ok(head.id().to_string());
        }
        // What cannot be added is gone, or is a repository of its own.
        changed.iter().for_each(|(path, _)| _ = index.add_path(path).or_else(|_| index.remove_path(path)));
        let (tree, author) =
            (self.0.find_tree(index.write_tree()?)?, git2::Signature::now("kitty", "kitty@localhost")?);
        index.write()?;
        Ok(self
            .0
            .commit(Some("HEAD"), &author, &author, "Work that was not yet committed", &tree, &[&head])?
            .to_string())
    }

    pub fn has_commit(&self, id: &str) -> bool {
        self.0.revparse_single(id).is_ok()
    }

    /// Calls `visit` with the path, first line number and text of each run of lines that the next commit would add.
    pub fn staged_additions(mut visit: impl FnMut(&Path, u32, &str)) -> Result<(), git2::Error> {
        // From the environment, because `git commit -a` hands its hooks an index of its own.
        let repo = Repository::open_from_env()?;
        let head = repo.head().and_then(|head| head.peel_to_tree()).ok();
        let diff = repo.diff_tree_to_index(head.as_ref(), None, Some(git2::DiffOptions::new().context_lines(0)))?;
        for index in 0..diff.deltas().len() {
            let Some(patch) = git2::Patch::from_diff(&diff, index)? else { continue };
            for hunk in 0..patch.num_hunks() {
                let (header, count) = patch.hunk(hunk)?;
                let lines = (0..count)
                    .filter_map(|line| patch.line_in_hunk(hunk, line).ok())
                    .filter(|line| line.origin() == '+');
                let added: Vec<u8> = lines.flat_map(|line| line.content().to_vec()).collect();
                visit(
                    patch.delta().new_file().path().unwrap_or(Path::new("")),
                    header.new_start(),
                    &String::from_utf8_lossy(&added),
                );
            }
        }
        Ok(())
    }

    /// The paths that may differ from HEAD, untracked ones included, each with its mode and blob there. With
    /// `only`, it need not look elsewhere.
    pub fn changed_since_head(&self, only: &[&Path]) -> Result<Vec<(PathBuf, Option<Committed>)>, git2::Error> {
        let (head, mut options) = (self.0.head().and_then(|head| head.peel_to_tree()).ok(), git2::DiffOptions::new());
        options.include_untracked(true).recurse_untracked_dirs(true).include_typechange(true).ignore_submodules(true);
        // libgit2 has no name for the root, or for what is outside it.
        if only.iter().all(|path| path.is_relative() && path.file_name().is_some()) {
            only.iter().for_each(|path| _ = options.disable_pathspec_match(true).pathspec(path));
        }
        let diff = self.0.diff_tree_to_workdir_with_index(head.as_ref(), Some(&mut options))?;
        let committed = |path: &Path| {
            head.as_ref()?.get_path(path).ok().filter(|entry| entry.kind() == Some(git2::ObjectType::Blob))
        };
        let paths = diff.deltas().filter_map(|delta| delta.new_file().path());
        Ok(paths
            .map(|path| (path.into(), committed(path).map(|entry| (entry.filemode() as u32, entry.id()))))
            .collect())
    }

    pub fn blob(&self, id: git2::Oid) -> Option<Vec<u8>> {
        Some(self.0.find_blob(id).ok()?.content().into())
    }

    /// A file's contents as Git would store them, if that changes their line endings.
    pub fn without_crlf(&self, path: &Path, contents: &[u8]) -> Option<Vec<u8>> {
        let text = str::from_utf8(contents).ok().filter(|text| text.contains("\r\n"))?;
        let automatic = || self.0.config().is_ok_and(|config| has_autocrlf(&config));
        let converts = self.has_attribute(path, "text") || self.has_attribute(path, "eol") || automatic();
        converts.then(|| text.replace("\r\n", "\n").into())
    }

    /// Whether a checkout would give this text file CRLF endings.
    pub fn checks_out_crlf(&self, path: &Path) -> bool {
        match self.0.get_attr(path, "eol", Default::default()) {
            Ok(Some(ending)) => ending == "crlf",
            _ => self.0.config().is_ok_and(|config| config.get_bool("core.autocrlf") == Ok(true)),
        }
    }

    pub fn is_staged(&self, path: &Path) -> bool {
        self.0
            .status_file(path)
            .is_ok_and(|status| status.is_index_new() || status.is_index_modified() || status.is_index_deleted())
    }

    pub fn has_attribute(&self, path: &Path, name: &str) -> bool {
        self.0.get_attr(path, name, Default::default()).is_ok_and(|value| {
            !matches!(git2::AttrValue::from_string(value), git2::AttrValue::Unspecified | git2::AttrValue::False)
        })
    }

    /// Whether Git tracks this path, which is relative to the workspace. Ignoring it then has no effect.
    pub fn tracks(&self, path: &Path) -> bool {
        self.0.index().is_ok_and(|index| index.get_path(path, 0).is_some())
    }
}

#[test]
fn only_the_locks_of_a_commit_that_crashed_are_cleared() {
    let folder = tempfile::tempdir().unwrap();
    let repo = Repo(git2::Repository::init(folder.path()).unwrap());
    let author = git2::Signature::now("Test", "test@example.com").unwrap();
    let empty = repo.0.find_tree(repo.0.index().unwrap().write_tree().unwrap()).unwrap();
    let first = repo.0.commit(None, &author, &author, "start", &empty, &[]).unwrap();
    repo.0.set_head_detached(first).unwrap();
    for name in ["new", ".git/index.lock", ".git/HEAD.lock"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    let commit = || Repo::open(folder.path()).unwrap().commit_all_detached();
    assert!(commit().is_err() && commit().is_err());
    std::fs::write(repo.0.path().join(COMMITTING), "").unwrap();
    assert_ne!(commit().unwrap(), first.to_string());
    assert!(!repo.0.path().join(COMMITTING).exists());
}

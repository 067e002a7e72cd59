//! Questions about the person's repository. Nothing here writes to it or runs its hooks.

use std::path::Path;

use git2::Repository;

pub struct Repo(Repository);

impl Repo {
    pub fn open(workspace: &Path) -> Option<Self> {
        // Starting libgit2 is not free, and most folders without `.git` are asked about only once.
        workspace.join(".git").exists().then(|| Repository::open(workspace).ok().map(Self))?
    }

    pub fn head_commit(&self) -> Option<String> {
        Some(self.0.head().ok()?.target()?.to_string())
    }

    pub fn has_commit(&self, id: &str) -> bool {
        self.0.revparse_single(id).is_ok()
    }

    /// The checked-out branch, even before its first commit. `None` when HEAD is detached.
    pub fn branch(&self) -> Option<String> {
        let head = self.0.find_reference("HEAD").ok()?;
        Some(String::from_utf8_lossy(head.symbolic_target_bytes()?.strip_prefix(b"refs/heads/")?).into())
    }

    /// Whether Git tracks this path, which is relative to the workspace. Ignoring it then has no effect.
    pub fn tracks(&self, path: &Path) -> bool {
        self.0.index().is_ok_and(|index| index.get_path(path, 0).is_some())
    }
}

//! Which commands may write to `.git`.

use super::pattern::is_any_of;
use super::shell::Part;

/// How much of the repository's own files a command may write, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum GitAccess {
    #[default]
    ReadOnly,
    /// Objects, refs and the index.
    Commits,
    /// Also the config's sections about branches.
    Branches,
    /// Also the hooks and all of the config.
    Settings,
}

const COMMITS: &str = "add|am|apply|bisect|cherry-pick|clean|commit|commit-tree|fetch|gc|hash-object|merge|mv|notes|pack-refs|prune|\
                       pull|push|read-tree|rebase|reflog|repack|rerere|reset|restore|revert|rm|stash|submodule|symbolic-ref|tag|\
                       update-index|update-ref|write-tree|config|remote|init";
/// These record what a branch tracks.
const BRANCHES: &str = "branch|checkout|switch|worktree";

/// `None` unless the part is Git itself, doing something that Git has built in.
pub fn access_for(part: &Part) -> Option<GitAccess> {
    let subcommand = part.arguments.first().filter(|_| part.program == "git" && !part.is_altered)?;
    let levels = [(BRANCHES, GitAccess::Branches), (COMMITS, GitAccess::Commits)];
    levels.into_iter().find(|(subcommands, _)| is_any_of(subcommands, subcommand)).map(|(_, access)| access)
}

//! Which commands may write to `.git`.

use super::pattern::is_any_of;
use super::shell::{Part, UNKNOWN};
use crate::protocol::Grant;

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

impl GitAccess {
    pub fn granted(grants: &[Grant]) -> Self {
        let levels = [(Grant::GitSettings, Self::Settings), (Grant::GitCommits, Self::Branches)];
        levels.into_iter().find(|(grant, _)| grants.contains(grant)).map(|(_, access)| access).unwrap_or_default()
    }
}

/// These cannot work without writing to `.git`, whatever their arguments.
pub const ALWAYS_WRITE: &str =
    "add|am|checkout|cherry-pick|commit|merge|mv|pull|rebase|reset|restore|revert|rm|stash|switch";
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

/// Whether the part changes only the files that its words name outright, so that it can share a line with Git.
pub fn is_companion(part: &Part) -> bool {
    let mut operands = part.arguments.iter().filter(|word| !word.starts_with('-'));
    let has_plain_script = part.program == "sed"
        && part.arguments.iter().all(|word| !word.starts_with('-') || is_any_of("-i|-n|-E|-r", word))
        && operands.next().is_some_and(|script| is_plain_sed(script));
    !part.is_altered
        && (has_plain_script || is_any_of("mkdir|touch|set|rm|mv|cp|chmod|tee", &part.program))
        && !operands.any(|word| word.contains([UNKNOWN, '*', '?', '[']))
}

/// One substitution, or a range to print or delete. Other `sed` scripts can write files and run programs.
fn is_plain_sed(script: &str) -> bool {
    let fields: Vec<_> = script.chars().nth(1).map(|delimiter| script.split(delimiter).collect()).unwrap_or_default();
    let is_substitution = matches!(fields[..], ["s", _, _, "" | "g"]) && !script.contains([UNKNOWN, '\n']);
    is_substitution
        || script
            .strip_suffix(['p', 'd'])
            .is_some_and(|range| range.chars().all(|c| c.is_ascii_digit() || c == ',' || c == '$'))
}

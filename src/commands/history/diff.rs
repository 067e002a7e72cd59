use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::{Invocation, find, name_for, show, turn_of};
use crate::checkpoint::{FileDiff, Kind, Name, Sides, is_chosen};
use crate::config;
use crate::git::diff;
use crate::policy::Zone;
use crate::protocol::{ChangeId, TaskRef};
use crate::runtime::Runtime;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only these files or folders
    pub paths: Vec<PathBuf>,
    /// Against HEAD, untracked files included (the default in a repository)
    #[arg(long, group = "scope")]
    head: bool,
    /// What the session's steps touched, from its start to now (the default elsewhere)
    #[arg(long, group = "scope")]
    session: bool,
    /// The same for its latest turn, or for the turn of this change
    #[arg(long, group = "scope", value_name = "ID", require_equals = true)]
    turn: Option<Option<ChangeId>>,
    /// What one change did, with its hunks numbered for `undo --hunk`
    #[arg(long, group = "scope", value_name = "ID")]
    change: Option<ChangeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Head,
    Session,
    Turn(Option<ChangeId>),
    Change(ChangeId),
    /// What going back would take away: all that has changed since a named checkpoint, or the session's steps from
    /// this one on.
    Since(ChangeId),
    Task(TaskRef),
}

impl Args {
    /// `None` if none was named.
    pub fn scope(&self) -> Option<Scope> {
        let named = [self.change.map(Scope::Change), self.turn.map(Scope::Turn), self.head.then_some(Scope::Head)];
        named.into_iter().flatten().next().or(self.session.then_some(Scope::Session))
    }
}

/// With secret files withheld. `session` defaults to the workspace's latest.
pub fn diffs(runtime: &Runtime, session: Option<&str>, scope: Scope, only: &[Name]) -> Result<Vec<FileDiff>> {
    let history = runtime.history()?;
    let (checkpoints, changes) = (&history.checkpoints, history.checkpoints.changes()?);
    let wanted = |path: &Path| {
        is_chosen(path, only).then(|| history.places.zone(&checkpoints.root().join(path)) == Zone::Secret)
    };
    let steps_from = |start| runtime.steps_of(&runtime.session(session)?, &(start..Timestamp::MAX), &changes);
    match scope {
        Scope::Head => checkpoints.diff_from_head(&wanted)?.context("this is not a Git repository; try --session"),
        Scope::Change(id) => checkpoints.diff_of(&[find(&changes, id)?], &wanted),
        Scope::Task(task) => checkpoints.diff_of(&runtime.steps_for(task, &changes)?, &wanted),
        Scope::Session => checkpoints.diff_since(&steps_from(Timestamp::MIN)?, &wanted),
        Scope::Since(id) => match changes.iter().find(|change| change.id == id && change.kind == Kind::Checkpoint) {
            Some(named) => checkpoints.diff_since(std::slice::from_ref(named), &wanted),
            None => checkpoints.diff_since(&steps_from(find(&changes, id)?.at)?, &wanted),
        },
        Scope::Turn(within) => {
            let within = within.map(|id| find(&changes, id)).transpose()?;
            let (session, span) = turn_of(runtime, within.as_ref(), session)?;
            checkpoints.diff_since(&runtime.steps_of(&session, &span, &changes)?, &wanted)
        }
    }
}

pub fn run(args: &Args, runtime: &Runtime, call: &mut Invocation) -> Result<()> {
    let scope =
        args.scope().unwrap_or(if call.paths.workspace.join(".git").exists() { Scope::Head } else { Scope::Session });
    let only: Vec<_> = args.paths.iter().map(|path| name_for(path, &call.paths)).collect();
    let patches = patches(runtime, call.session(), scope, &only)?;
    let missing = args.paths.iter().find(|path| config::expand(path, &call.paths.folder).symlink_metadata().is_err());
    match missing.filter(|_| patches.is_empty()) {
        Some(path) => bail!("there is no {}; to name a change, use --change ID or --turn=ID", path.display()),
        None => print_patches(&patches, call),
    }
}

/// Each changed file's path, with its part of a unified diff.
pub fn patches(runtime: &Runtime, session: Option<&str>, scope: Scope, only: &[Name]) -> Result<Vec<(String, String)>> {
    let files = diffs(runtime, session, scope, only)?;
    files.iter().map(|file| Ok((show(&file.name), patch(runtime, file, matches!(scope, Scope::Change(_)))?))).collect()
}

pub fn print_patches(patches: &[(String, String)], call: &mut Invocation) -> Result<()> {
    if patches.is_empty() && !call.json {
        return Ok(());
    }
    let data: Vec<_> = patches.iter().map(|(path, patch)| json!({ "path": path, "diff": patch })).collect();
    // Spelt out, since dropping a control character would hide the very thing that changed.
    call.report(&data, || patches.iter().map(|(_, patch)| text::escaped(&patch.replace("\r\n", "\n"))).collect())
}

/// A file's part of a unified diff, without any secret.
pub fn patch(runtime: &Runtime, file: &FileDiff, numbers_hunks: bool) -> Result<String> {
    let name = show(&file.name).replace('\n', "\\n");
    let side = |mode: Option<u32>, prefix| mode.map_or("/dev/null".into(), |_| format!("{prefix}/{name}"));
    let git_mode = |mode: u32| if mode > 0o7777 { mode } else { 0o100_000 | mode };
    let mut patch = format!("diff --git a/{name} b/{name}\n");
    match (file.modes.0.map(git_mode), file.modes.1.map(git_mode)) {
        _ if file.sides == Sides::NotCaptured => {}
        (None, Some(mode)) => writeln!(patch, "new file mode {mode:o}")?,
        (Some(mode), None) => writeln!(patch, "deleted file mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => writeln!(patch, "old mode {old:o}\nnew mode {new:o}")?,
        _ => {}
    }
    match &file.sides {
        Sides::Secret | Sides::Binary | Sides::NotCaptured => writeln!(patch, "{}", without_lines(&file.sides))?,
        Sides::Text(old, new) if old == new => {}
        Sides::Text(old, new) => {
            writeln!(patch, "--- {}\n+++ {}", side(file.modes.0, "a"), side(file.modes.1, "b"))?;
            let mut numbers = 1..;
            for line in String::from_utf8_lossy(&diff::unified(old, new)?).split_inclusive('\n') {
                match line.strip_prefix("@@").and_then(|rest| rest.split_once("@@")).filter(|_| numbers_hunks) {
                    Some((ranges, _)) => writeln!(patch, "@@{ranges}@@ hunk {}", numbers.next().unwrap_or_default())?,
                    None => patch.push_str(line),
                }
            }
        }
    }
    Ok(runtime.config.secrets.redact(&patch).into_owned())
}

/// Why a changed file has no lines to show.
pub fn without_lines(sides: &Sides) -> &'static str {
    match sides {
        Sides::Secret => "A secret file changed. Its contents are not shown.",
        Sides::Binary => "A binary file changed.",
        Sides::NotCaptured => "It changed, but is ignored or too large to compare.",
        Sides::Text(_, new) if new.is_empty() => "The file is empty.",
        Sides::Text(..) => "Only its mode changed.",
    }
}

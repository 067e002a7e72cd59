use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::{Invocation, find, name_for, show, turn_of};
use crate::checkpoint::{FileDiff, Name, Sides, is_chosen};
use crate::config;
use crate::git::diff;
use crate::policy::Zone;
use crate::protocol::ChangeId;
use crate::runtime::Runtime;
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only these files or folders
    paths: Vec<PathBuf>,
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
enum Scope {
    Head,
    Session,
    Turn(Option<ChangeId>),
    Change(ChangeId),
}

/// With secret files withheld. `session` defaults to the workspace's latest.
fn diffs(runtime: &Runtime, session: Option<&str>, scope: Scope, only: &[Name]) -> Result<Vec<FileDiff>> {
    let history = runtime.history()?;
    let (checkpoints, changes) = (&history.checkpoints, history.checkpoints.changes()?);
    let wanted = |path: &Path| {
        is_chosen(path, only).then(|| history.places.zone(&checkpoints.root().join(path)) == Zone::Secret)
    };
    match scope {
        Scope::Head => checkpoints.diff_from_head(&wanted)?.context("this is not a Git repository; try --session"),
        Scope::Change(id) => checkpoints.diff_of(&find(&changes, id)?, &wanted),
        Scope::Session => checkpoints.diff_since(
            &runtime.steps_of(&runtime.session(session)?, &(Timestamp::MIN..Timestamp::MAX), &changes)?,
            &wanted,
        ),
        Scope::Turn(within) => {
            let within = within.map(|id| find(&changes, id)).transpose()?;
            let (session, span) = turn_of(runtime, within.as_ref(), session)?;
            checkpoints.diff_since(&runtime.steps_of(&session, &span, &changes)?, &wanted)
        }
    }
}

pub fn run(args: &Args, runtime: &Runtime, call: &mut Invocation) -> Result<()> {
    let scope = match (args.change, args.turn) {
        (Some(id), _) => Scope::Change(id),
        (_, Some(within)) => Scope::Turn(within),
        _ if args.head || (!args.session && call.paths.workspace.join(".git").exists()) => Scope::Head,
        _ => Scope::Session,
    };
    let only: Vec<_> = args.paths.iter().map(|path| name_for(path, call)).collect();
    let mut patches = Vec::new();
    for file in diffs(runtime, call.session(), scope, &only)? {
        patches.push((
            show(&file.name),
            runtime.config.secrets.redact(&patch(&file, args.change.is_some())?).into_owned(),
        ));
    }
    if patches.is_empty() {
        let missing =
            args.paths.iter().find(|path| config::expand(path, &call.paths.folder).symlink_metadata().is_err());
        if let Some(path) = missing {
            bail!("there is no {}; to name a change, use --change ID or --turn=ID", path.display());
        } else if !call.json {
            return Ok(());
        }
    }
    let data: Vec<_> = patches.iter().map(|(path, patch)| json!({ "path": path, "diff": patch })).collect();
    // Spelt out, since dropping a control character would hide the very thing that changed.
    call.report(&data, || patches.iter().map(|(_, patch)| text::escaped(&patch.replace("\r\n", "\n"))).collect())
}

fn patch(file: &FileDiff, numbers_hunks: bool) -> Result<String> {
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
        Sides::Secret => patch.push_str("A secret file changed. Its contents are not shown.\n"),
        Sides::Binary => patch.push_str("A binary file changed.\n"),
        Sides::NotCaptured => patch.push_str("It changed, but is ignored or too large to compare.\n"),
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
    Ok(patch)
}

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::{Invocation, find, name_for, show, turn_of};
use crate::checkpoint::{FileDiff, Kind, Name, Sides, Viewer};
use crate::config;
use crate::git::{Repo, diff};
use crate::policy::Zone;
use crate::protocol::{ChangeId, TaskRef};
use crate::runtime::{History, Runtime};
use crate::util::text;

/// A pane needs several times this to show it.
const MOST_TEXT_HELD: usize = 16 << 20;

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
fn each_diff(
    runtime: &Runtime,
    History { checkpoints: kept, places }: &History,
    session: Option<&str>,
    scope: Scope,
    only: &[Name],
    show: &mut dyn FnMut(FileDiff) -> Result<()>,
) -> Result<()> {
    let viewer = Viewer { only, is_listed_secret: &|path| places.zone(&kept.root().join(path)) == Zone::Secret, show };
    let steps_from = |start| runtime.steps_of(&runtime.session(session)?, &(start..Timestamp::MAX), kept);
    match scope {
        Scope::Head => kept
            .diff_from_head(&Repo::open(kept.root()).context("this is not a Git repository; try --session")?, viewer),
        Scope::Change(id) => kept.diff_of(&[find(kept, id)?], viewer),
        Scope::Task(task) => kept.diff_of(&runtime.steps_for(task, kept)?, viewer),
        Scope::Session => kept.diff_since(&steps_from(Timestamp::MIN)?, viewer),
        Scope::Since(id) => match kept.change(id)?.filter(|change| change.kind == Kind::Checkpoint) {
            Some(named) => kept.diff_since(&[named], viewer),
            None => kept.diff_since(&steps_from(find(kept, id)?.at)?, viewer),
        },
        Scope::Turn(within) => {
            let within = within.map(|id| find(kept, id)).transpose()?;
            let (session, span) = turn_of(runtime, within.as_ref(), session)?;
            kept.diff_since(&runtime.steps_of(&session, &span, kept)?, viewer)
        }
    }
}

/// Every file is listed, but only the first [`MOST_TEXT_HELD`] bytes' worth have their text.
pub fn diffs(runtime: &Runtime, session: Option<&str>, scope: Scope, only: &[Name]) -> Result<Vec<FileDiff>> {
    diffs_in(runtime, &runtime.history()?, session, scope, only)
}

/// For whoever wants many, since opening the history takes longer than a small diff does.
pub fn diffs_in(
    runtime: &Runtime,
    history: &History,
    session: Option<&str>,
    scope: Scope,
    only: &[Name],
) -> Result<Vec<FileDiff>> {
    let (mut files, mut held) = (Vec::new(), 0);
    each_diff(runtime, history, session, scope, only, &mut |mut file| {
        match &file.sides {
            Sides::Text(..) if held > MOST_TEXT_HELD => file.sides = Sides::Omitted,
            Sides::Text(old, new) => held += old.len() + new.len(),
            _ => {}
        }
        files.push(file);
        Ok(())
    })?;
    Ok(files)
}

pub fn run(args: &Args, runtime: &Runtime, call: &mut Invocation) -> Result<()> {
    let scope =
        args.scope().unwrap_or(if call.paths.workspace.join(".git").exists() { Scope::Head } else { Scope::Session });
    let only: Vec<_> = args.paths.iter().map(|path| name_for(path, &call.paths)).collect();
    let missing = args.paths.iter().find(|path| config::expand(path, &call.paths.folder).symlink_metadata().is_err());
    match missing {
        Some(path) if diffs(runtime, call.session(), scope, &only)?.is_empty() => {
            bail!("there is no {}; to name a change, use --change ID or --turn=ID", path.display())
        }
        _ => print_diff(runtime, scope, &only, call),
    }
}

/// Each changed file's path, with its part of a unified diff.
pub fn patches(runtime: &Runtime, session: Option<&str>, scope: Scope, only: &[Name]) -> Result<Vec<(String, String)>> {
    let files = diffs(runtime, session, scope, only)?;
    files.iter().map(|file| Ok((show(&file.name), patch(runtime, file, false)?))).collect()
}

/// All of it, a file at a time.
pub fn print_diff(runtime: &Runtime, scope: Scope, only: &[Name], call: &mut Invocation) -> Result<()> {
    let (session, mut data) = (call.session().map(String::from), Vec::new());
    each_diff(runtime, &runtime.history()?, session.as_deref(), scope, only, &mut |file| {
        let patch = patch(runtime, &file, matches!(scope, Scope::Change(_)))?;
        if call.json {
            data.push(json!({ "path": show(&file.name), "diff": patch }));
            return Ok(());
        }
        // Spelt out, since dropping a control character would hide the very thing that changed.
        Ok(call.out.write_all(text::escaped(&patch.replace("\r\n", "\n")).as_bytes())?)
    })?;
    if call.json { call.report(&data, String::new) } else { Ok(()) }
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
        Sides::Secret | Sides::Binary | Sides::NotCaptured | Sides::Omitted => {
            writeln!(patch, "{}", without_lines(&file.sides))?
        }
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
        Sides::Omitted => "There is too much to show at once. /diff with its path shows this file.",
        Sides::Text(_, new) if new.is_empty() => "The file is empty.",
        Sides::Text(..) => "Only its mode changed.",
    }
}

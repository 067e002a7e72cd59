//! The commands over checkpoints: looking at changes, and taking them back.

pub mod checkpoint;
mod diff;
mod rewind;
mod undo;

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Subcommand;
pub use diff::{Scope, diffs, diffs_in, patch, patches, print_diff, without_lines};
use jiff::Timestamp;
use serde::Serialize;
pub use undo::reject;

use super::{Invocation, table, transcript};
use crate::checkpoint::{self as checkpoints, Among, Change, Checkpoints, FileChange, Kind, Name, State, path_of};
use crate::config::{self, Paths};
use crate::protocol::ChangeId;
use crate::runtime::{Runtime, Stored};
use crate::util::text;

#[derive(Debug, Subcommand)]
pub enum History {
    /// List the steps that changed files, newest first
    Changes {
        /// List what undo does not cover instead
        #[arg(long)]
        unprotected: bool,
    },
    /// Show changes to files
    Diff(diff::Args),
    /// Take back a step, a turn, a file or a hunk, keeping later work
    Undo(undo::Args),
    /// Take back the last undo
    Redo(undo::Manner),
    /// Go back to before a prompt: the files, the conversation or both
    Rewind(rewind::Args),
    /// Name the workspace as it is now, or return to such a checkpoint
    Checkpoint(checkpoint::Args),
    /// Free the space of checkpoints that are no longer needed
    Gc,
}

pub async fn run(command: History, call: &mut Invocation<'_>) -> Result<()> {
    let runtime = call.runtime()?;
    match command {
        History::Changes { unprotected: false } => list(&runtime, call),
        History::Changes { unprotected: true } => {
            let mut history = runtime.history()?;
            let turn = history.turn()?;
            history.checkpoints.catch_up(&turn)?;
            let gaps: Vec<_> = history.checkpoints.gaps()?.iter().map(|name| show(name)).collect();
            call.report(&gaps, || if gaps.is_empty() { "Undo covers everything here.".into() } else { gaps.join("\n") })
        }
        History::Diff(args) => diff::run(&args, &runtime, call),
        History::Undo(args) => undo::undo(&args, &runtime, call),
        History::Redo(manner) => undo::redo(&manner, &runtime, call),
        History::Rewind(args) => rewind::run(&args, &runtime, call).await,
        History::Checkpoint(args) => checkpoint::run(args, &runtime, call),
        History::Gc => {
            let mut history = runtime.history()?;
            let turn = history.turn()?;
            let swept = history.checkpoints.collect_garbage(&turn)?;
            let [freed, kept, quota] =
                [swept.bytes_freed, swept.bytes_kept, swept.quota].map(|bytes| bytes as f64 / f64::from(1 << 20));
            let dropped = text::count(swept.changes_dropped, "old change");
            call.report(&swept, || {
                format!(
                    "Freed {freed:.1} MB and dropped {dropped}. This workspace keeps {kept:.1} MB of its {quota} MB."
                )
            })
        }
    }
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    change: Change,
    paths: Vec<String>,
}

fn list(runtime: &Runtime, call: &mut Invocation) -> Result<()> {
    let checkpoints = runtime.history()?.checkpoints;
    let changes = checkpoints.changes(Among::All)?.into_iter().filter(|change| change.kind != Kind::Checkpoint);
    let listed = changes.map(|change| {
        Ok(Listed { paths: notable(&checkpoints.files(change.id)?).map(|file| show(&file.name)).collect(), change })
    });
    let listed = listed.collect::<Result<Vec<_>>>()?;
    call.report(&listed, || match listed.is_empty() {
        true => "No step has changed a file here yet.".into(),
        false => table(listed.iter().map(|Listed { change, paths }| {
            let marks = [(change.undone, " (undone)"), (change.uncertain, " (uncertain)")]
                .map(|(is, mark)| if is { mark } else { "" })
                .concat();
            [
                change.id.to_string(),
                transcript::describe_age(change.at),
                text::headline(&change.subject, 48),
                text::some_of(paths, 3) + &marks,
            ]
        })),
    })
}

/// A change's files, and only those of its folders that hold none of them. `files` must be sorted.
fn notable(files: &[FileChange]) -> impl Iterator<Item = &FileChange> {
    files.iter().filter(|file| {
        let inside = [&file.name[..], b"/"].concat();
        let has_contents = files
            .get(files.partition_point(|other| other.name < inside))
            .is_some_and(|next| next.name.starts_with(&inside));
        !has_contents || file.before.object().or(file.after.object()).is_some()
    })
}

fn describe(file: &FileChange) -> String {
    let verb = match (file.before, file.after) {
        (State::Absent, _) => "created",
        (_, State::Absent) => "deleted",
        _ => "changed",
    };
    format!("{verb} {}", text::escaped(&show(&file.name)).replace('\n', "\\n"))
}

fn show(name: &[u8]) -> String {
    path_of(name).display().to_string()
}

/// A path that the person typed, as the checkpoints name it. A link at its end is not followed.
pub fn name_for(path: &Path, paths: &Paths) -> Name {
    let path = config::expand(path, &paths.folder);
    let path = match (path.parent(), path.file_name()) {
        (Some(folder), Some(last)) if !path.as_os_str().as_encoded_bytes().ends_with(b"/.") => {
            crate::policy::resolve_loosely(folder).join(last)
        }
        _ => crate::policy::resolve_loosely(&path),
    };
    checkpoints::name_of(path.strip_prefix(&paths.workspace).unwrap_or(&path))
}

fn find(kept: &Checkpoints, id: ChangeId) -> Result<Change> {
    let found = kept.change(id)?.filter(|change| change.kind != Kind::Checkpoint);
    found.with_context(|| format!("there is no change {id} in this workspace; `kitty changes` lists them"))
}

/// The session and the span of the turn that made `change`, or else of the latest turn of `session`.
fn turn_of(runtime: &Runtime, change: Option<&Change>, session: Option<&str>) -> Result<(Stored, Range<Timestamp>)> {
    let own = change.and_then(|change| change.session.as_ref()).map(|id| id.0.as_str());
    let session = runtime.session(own.or(session))?;
    let span = runtime.turn_around(&session.id, change.map(|change| change.at))?;
    Ok((session, span))
}

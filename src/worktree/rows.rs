//! The tables of worktrees and their bases.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::Worktree;
use crate::checkpoint::{FileChange, Files, Name, State};
use crate::protocol::ChangeId;
use crate::store::bodies;
use crate::store::workspaces::{self, Marks, WorkspaceId};

pub fn all(db: &Connection, project: WorkspaceId) -> Result<Vec<Worktree>> {
    bodies(db, "SELECT body FROM worktrees WHERE project = ? ORDER BY body ->> 'created'", [project.0])
}

pub fn everywhere(db: &Connection) -> Result<Vec<(WorkspaceId, Worktree)>> {
    bodies(db, "SELECT json_array(project, json(body)) FROM worktrees ORDER BY project", [])
}

pub fn named(db: &Connection, project: WorkspaceId, name: &str) -> Result<Option<Worktree>> {
    Ok(bodies(db, "SELECT body FROM worktrees WHERE project = ? AND name = ?", params![project.0, name])?.pop())
}

pub fn add(
    db: &Connection,
    project: WorkspaceId,
    make: impl FnOnce(WorkspaceId) -> Worktree,
    path: &Path,
) -> Result<Worktree> {
    let worktree = make(workspaces::put(db, path, &Marks::default())?);
    let values = params![worktree.workspace.0, project.0, worktree.name, serde_json::to_string(&worktree)?];
    db.execute("INSERT INTO worktrees VALUES (?, ?, ?, ?)", values)?;
    Ok(worktree)
}

pub fn update(db: &Connection, worktree: &Worktree) -> Result<()> {
    db.execute(
        "UPDATE worktrees SET body = ? WHERE workspace = ?",
        params![serde_json::to_string(worktree)?, worktree.workspace.0],
    )?;
    Ok(())
}

/// Its row among the workspaces stays for the sake of any sessions, but no other folder is to be taken for it.
pub fn remove(db: &Connection, workspace: WorkspaceId) -> Result<()> {
    db.execute("DELETE FROM worktrees WHERE workspace = ?", [workspace.0])?;
    db.execute("UPDATE workspaces SET inode = NULL, held_commit = NULL, plan = NULL WHERE id = ?", [workspace.0])?;
    Ok(())
}

/// With what any merge that has been undone had moved put back.
pub fn base(db: &Connection, workspace: WorkspaceId) -> Result<BTreeMap<Name, State>> {
    let mut base = stored_base(db, workspace)?;
    let mut query = db.prepare_cached(
        "SELECT path, state FROM worktree_merges m JOIN changes ON id = change WHERE m.workspace = ? AND undone ORDER BY id DESC",
    )?;
    for earlier in query.query_map([workspace.0], |row| Ok((row.get(0)?, row.get(1)?)))? {
        match earlier? {
            (name, State::Absent) => _ = base.remove(&name),
            (name, state) => _ = base.insert(name, state),
        }
    }
    Ok(base)
}

pub fn advance_base(db: &Connection, workspace: WorkspaceId, own: &Files, merge: ChangeId) -> Result<()> {
    for FileChange { name, before, .. } in own.changes_since(&base(db, workspace)?) {
        db.prepare_cached("INSERT INTO worktree_merges VALUES (?, ?, ?, ?)")?.execute(params![
            workspace.0,
            merge.0,
            name,
            before
        ])?;
    }
    set_base(db, workspace, &own.states)
}

fn stored_base(db: &Connection, workspace: WorkspaceId) -> Result<BTreeMap<Name, State>> {
    let mut query = db.prepare_cached("SELECT path, state FROM worktree_bases WHERE workspace = ?")?;
    Ok(query.query_map([workspace.0], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

pub fn set_base(db: &Connection, workspace: WorkspaceId, states: &BTreeMap<Name, State>) -> Result<()> {
    let sql = "DELETE FROM worktree_merges WHERE workspace = ? AND (SELECT undone FROM changes WHERE id = change)";
    db.execute(sql, [workspace.0])?;
    let before = stored_base(db, workspace)?;
    for name in before.keys().filter(|name| !states.contains_key(*name)) {
        db.prepare_cached("DELETE FROM worktree_bases WHERE workspace = ? AND path = ?")?
            .execute(params![workspace.0, name])?;
    }
    for (name, state) in states.iter().filter(|(name, state)| before.get(*name) != Some(state)) {
        db.prepare_cached("INSERT OR REPLACE INTO worktree_bases VALUES (?, ?, ?)")?.execute(params![
            workspace.0,
            name,
            state
        ])?;
    }
    Ok(())
}

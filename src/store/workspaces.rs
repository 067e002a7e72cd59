//! The folders that sessions belong to.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{path_at, path_bytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct WorkspaceId(pub i64);

#[derive(Clone, Debug)]
pub struct Workspace {
    pub id: WorkspaceId,
    pub path: PathBuf,
    pub marks: Marks,
}

/// What a workspace keeps when it moves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub inode: Option<String>,
    pub commit: Option<String>,
}

const SELECT: &str = "SELECT id, path, inode, held_commit FROM workspaces";

fn from_row(row: &Row) -> rusqlite::Result<Workspace> {
    let marks = Marks { inode: row.get(2)?, commit: row.get(3)? };
    Ok(Workspace { id: WorkspaceId(row.get(0)?), path: path_at(row, 1)?, marks })
}

pub fn at(db: &Connection, path: &Path) -> Result<Option<Workspace>> {
    Ok(db.query_row(&format!("{SELECT} WHERE path = ?"), [path_bytes(path)], from_row).optional()?)
}

/// Newest first.
pub fn all(db: &Connection) -> Result<Vec<Workspace>> {
    Ok(db.prepare(&format!("{SELECT} ORDER BY id DESC"))?.query_map([], from_row)?.collect::<Result<_, _>>()?)
}

pub fn put(db: &Connection, path: &Path, marks: &Marks) -> Result<WorkspaceId> {
    let sql = "INSERT INTO workspaces (path, inode, held_commit) VALUES (?1, ?2, ?3)
               ON CONFLICT (path) DO UPDATE SET inode = ?2, held_commit = ?3 RETURNING id";
    Ok(WorkspaceId(db.query_row(sql, params![path_bytes(path), marks.inode, marks.commit], |row| row.get(0))?))
}

pub fn relocate(db: &Connection, id: WorkspaceId, path: &Path) -> Result<()> {
    db.execute("UPDATE OR IGNORE workspaces SET path = ? WHERE id = ?", params![path_bytes(path), id.0])?;
    Ok(())
}

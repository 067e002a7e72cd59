//! The checkpoint tables.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use git2::Oid;
use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::picture::Updates;
use super::secret::is_secret_name;
use super::state::{FileChange, Name, State, path_of};
use super::{Among, Change, Intent, Kind};
use crate::protocol::{ChangeId, SessionId};
use crate::store::workspaces::WorkspaceId;

const PAGE: i32 = 64;

#[derive(Clone, Copy)]
pub struct Known {
    pub state: State,
    pub stamp: i64,
    pub inode: i64,
}

fn each_known(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    visit: &mut dyn FnMut(&[u8], Known),
) -> Result<()> {
    let mut query = db.prepare_cached(sql)?;
    let mut rows = query.query(params)?;
    while let Some(row) = rows.next()? {
        visit(row.get_ref(0)?.as_blob()?, Known { state: row.get(1)?, stamp: row.get(2)?, inode: row.get(3)? });
    }
    Ok(())
}

const KNOWN_AT: &str = "SELECT path, state, stamp, inode FROM picture WHERE workspace = ? AND path = ?";

pub fn known_at(db: &Connection, workspace: WorkspaceId, name: &[u8], known: &mut HashMap<Name, Known>) -> Result<()> {
    each_known(db, KNOWN_AT, params![workspace.0, name], &mut |name, row| _ = known.insert(name.into(), row))
}

/// Visits the path itself and everything under it.
pub fn known_below(
    db: &Connection,
    workspace: WorkspaceId,
    name: &[u8],
    visit: &mut dyn FnMut(&[u8], Known),
) -> Result<()> {
    // `0` is the byte after `/`, and no name is made of 0xff alone for as long as this.
    let (from, to) =
        if name.is_empty() { (Vec::new(), vec![0xff; 256]) } else { ([name, b"/"].concat(), [name, b"0"].concat()) };
    let sql = "SELECT path, state, stamp, inode FROM picture WHERE workspace = ? AND path >= ? AND path < ?";
    each_known(db, sql, params![workspace.0, from, to], visit)?;
    each_known(db, KNOWN_AT, params![workspace.0, name], visit)
}

pub fn states(db: &Connection, workspace: WorkspaceId) -> Result<BTreeMap<Name, State>> {
    let mut query = db.prepare_cached("SELECT path, state FROM picture WHERE workspace = ?")?;
    Ok(query.query_map([workspace.0], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

/// No index leads to them, since one would slow every first picture for the sake of hard links.
pub fn names_of(db: &Connection, workspace: WorkspaceId, inodes: &[i64]) -> Result<Vec<Name>> {
    let sql = "SELECT path FROM picture WHERE workspace = ? AND inode IN (SELECT value FROM json_each(?))";
    let (mut query, inodes) = (db.prepare_cached(sql)?, serde_json::to_string(inodes)?);
    Ok(query.query_map(params![workspace.0, inodes], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn is_blank(db: &Connection, workspace: WorkspaceId) -> Result<bool> {
    Ok(!db.prepare("SELECT 1 FROM picture WHERE workspace = ?")?.exists([workspace.0])?)
}

/// Sorted.
pub fn skipped(db: &Connection, workspace: WorkspaceId) -> Result<Vec<Name>> {
    let mut query =
        db.prepare_cached("SELECT path FROM picture INDEXED BY skipped_paths WHERE workspace = ? AND state = x'01'")?;
    Ok(query.query_map([workspace.0], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Saves the updates in the picture. Each named checkpoint keeps what a path was when it first changed.
pub fn update_picture(db: &Connection, workspace: WorkspaceId, updates: &mut Updates) -> Result<u64> {
    // In the table's own order, which is several times quicker for a large picture.
    updates.paths.sort_unstable_by(|a, b| a.change.name.cmp(&b.change.name));
    let mut put = db.prepare_cached("INSERT OR REPLACE INTO picture VALUES (?, ?, ?, ?, ?)")?;
    for update in &updates.paths {
        match update.change.after {
            State::Absent => db
                .prepare_cached("DELETE FROM picture WHERE workspace = ? AND path = ?")?
                .execute(params![workspace.0, update.change.name])?,
            state => put.execute(params![workspace.0, update.change.name, state, update.stamp, update.inode])?,
        };
        if let Some(id) = update.change.after.object().filter(|_| is_secret_name(path_of(&update.change.name))) {
            db.prepare_cached("INSERT OR IGNORE INTO secret_contents VALUES (?, ?)")?
                .execute(params![workspace.0, id.as_bytes()])?;
        }
    }
    let mut named = db.prepare_cached("SELECT id, at FROM changes WHERE workspace = ? AND kind = 'checkpoint'")?;
    for row in named.query_map([workspace.0], |row| Ok((ChangeId(row.get(0)?), row.get(1)?)))? {
        let ((id, at), changed) = (row?, updates.paths.iter().filter(|update| update.is_change()));
        let at = Timestamp::from_microsecond(at)?;
        add_files(db, id, &changed.map(|update| update.change_since(at)).collect::<Vec<_>>())?;
    }
    let sql = "INSERT INTO picture_sizes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET bytes = bytes + ?2 RETURNING bytes";
    Ok(db.prepare_cached(sql)?.query_row(params![workspace.0, updates.bytes_read as i64], |row| row.get::<_, i64>(0))?
        as u64)
}

pub fn set_size(db: &Connection, workspace: WorkspaceId, bytes: u64) -> Result<()> {
    db.execute("INSERT OR REPLACE INTO picture_sizes VALUES (?, ?)", params![workspace.0, bytes as i64])?;
    Ok(())
}

/// Returns the new change's id.
pub fn add_change(db: &Connection, workspace: WorkspaceId, intent: &Intent, uncertain: bool) -> Result<ChangeId> {
    let Intent { kind, session, subject, head, reverses, moves, .. } = intent;
    let sql = "INSERT INTO changes (workspace, session, at, kind, subject, head, uncertain, reverses, moves)
               VALUES (?, (SELECT number FROM sessions WHERE id = ?), ?, ?, ?, ?, ?, ?, ?)";
    let (session, at) = (session.as_ref().map(|id| &id.0), intent.at.as_microsecond());
    db.prepare_cached(sql)?.execute(params![
        workspace.0,
        session,
        at,
        kind.name(),
        subject,
        head,
        uncertain,
        serde_json::to_string(reverses)?,
        serde_json::to_string(moves)?
    ])?;
    Ok(ChangeId(db.last_insert_rowid()))
}

pub fn add_files(db: &Connection, id: ChangeId, files: &[FileChange]) -> Result<()> {
    let mut add = db.prepare_cached("INSERT OR IGNORE INTO change_files VALUES (?, ?, ?, ?, NULL)")?;
    files.iter().try_for_each(|file| Ok(_ = add.execute(params![id.0, file.name, file.before, file.after])?))
}

/// Sorted by name.
pub fn files(db: &Connection, id: ChangeId) -> Result<Vec<FileChange>> {
    let mut query = db.prepare_cached("SELECT path, before, after FROM change_files WHERE change = ? ORDER BY path")?;
    let file = |row: &Row| Ok(FileChange { name: row.get(0)?, before: row.get(1)?, after: row.get(2)? });
    Ok(query.query_map([id.0], file)?.collect::<Result<_, _>>()?)
}

/// The paths of this change that have been taken back without the rest of it, and not redone since.
pub fn taken_back(db: &Connection, id: ChangeId) -> Result<HashSet<Name>> {
    let sql = "SELECT path FROM change_files JOIN changes ON id = taken_back_by WHERE change = ? AND NOT undone";
    Ok(db.prepare_cached(sql)?.query_map([id.0], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn mark_taken_back(db: &Connection, paths: &[(ChangeId, Name)], by: ChangeId) -> Result<()> {
    let mut mark = db.prepare("UPDATE change_files SET taken_back_by = ? WHERE change = ? AND path = ?")?;
    paths.iter().try_for_each(|(id, name)| Ok(_ = mark.execute(params![by.0, id.0, name])?))
}

/// Newest first.
pub fn changes(db: &Connection, workspace: WorkspaceId, among: Among) -> Result<Vec<Change>> {
    // A plus sign keeps SQLite from an index that would have it sort all of the workspace's.
    let (test, value, limit): (_, Value, _) = match among {
        Among::All => ("c.workspace = ?1 AND c.id > ?2", 0.into(), -1),
        Among::Id(id) => ("c.workspace = ?1 AND c.id = ?2", id.0.into(), -1),
        Among::Kind(kind) => ("c.workspace = ?1 AND kind = ?2", kind.name().to_owned().into(), -1),
        Among::Session(id) => ("+c.workspace = ?1 AND s.id = ?2", id.0.clone().into(), -1),
        Among::Since(moment) => ("+c.workspace = ?1 AND at >= ?2", moment.as_microsecond().into(), -1),
        Among::PageBefore(id) => ("+c.workspace = ?1 AND c.id < ?2", id.0.into(), PAGE),
    };
    let mut query = db.prepare_cached(&format!(
        "SELECT c.id, s.id, at, kind, subject, head, uncertain, undone, moves FROM changes c
         LEFT JOIN sessions s ON s.number = session WHERE {test} ORDER BY c.id DESC LIMIT {limit}"
    ))?;
    let change = |row: &Row| {
        Ok(Change {
            id: ChangeId(row.get(0)?),
            session: row.get::<_, Option<String>>(1)?.map(SessionId),
            at: Timestamp::from_microsecond(row.get(2)?).unwrap_or_default(),
            kind: Kind::named(row.get_ref(3)?.as_str()?),
            subject: row.get(4)?,
            head: row.get(5)?,
            uncertain: row.get(6)?,
            undone: row.get(7)?,
            moves: serde_json::from_str(row.get_ref(8)?.as_str()?).unwrap_or_default(),
        })
    };
    Ok(query.query_map(params![workspace.0, value], change)?.collect::<Result<_, _>>()?)
}

pub fn steps_after(
    db: &Connection,
    workspace: WorkspaceId,
    session: &SessionId,
    after: ChangeId,
) -> Result<Vec<ChangeId>> {
    let mut query = db.prepare_cached(
        "SELECT id FROM changes WHERE workspace = ? AND kind = 'step' AND id > ? AND NOT undone
         AND session = (SELECT number FROM sessions WHERE id = ?) ORDER BY id DESC",
    )?;
    Ok(query
        .query_map(params![workspace.0, after.0, session.0], |row| row.get(0).map(ChangeId))?
        .collect::<Result<_, _>>()?)
}

/// Undoing an undo brings back what that had undone, and so on down.
pub fn mark_undone(db: &Connection, ids: &[ChangeId]) -> Result<()> {
    let mut pending: Vec<_> = ids.iter().map(|id| (*id, true)).collect();
    while let Some((id, undone)) = pending.pop() {
        let reverses: Option<String> = db
            .query_row("UPDATE changes SET undone = ? WHERE id = ? RETURNING reverses", params![undone, id.0], |row| {
                row.get(0)
            })
            .optional()?;
        let reverses: Vec<ChangeId> = serde_json::from_str(reverses.as_deref().unwrap_or("[]"))?;
        pending.extend(reverses.into_iter().map(|id| (id, !undone)));
    }
    Ok(())
}

pub fn remove_change(db: &Connection, id: ChangeId) -> Result<()> {
    db.execute("DELETE FROM changes WHERE id = ?", [id.0])?;
    Ok(())
}

pub fn under_way(db: &Connection, workspace: WorkspaceId) -> Result<Option<Intent>> {
    let mut query = db.prepare_cached("SELECT intent FROM under_way WHERE workspace = ?")?;
    let intent: Option<String> = query.query_row([workspace.0], |row| row.get(0)).optional()?;
    Ok(intent.as_deref().map(serde_json::from_str).transpose()?)
}

pub fn set_under_way(db: &Connection, workspace: WorkspaceId, intent: Option<&Intent>) -> Result<()> {
    match intent {
        Some(intent) => db
            .prepare_cached("INSERT OR REPLACE INTO under_way VALUES (?, ?)")?
            .execute(params![workspace.0, serde_json::to_string(intent)?])?,
        None => db.prepare_cached("DELETE FROM under_way WHERE workspace = ?")?.execute([workspace.0])?,
    };
    Ok(())
}

/// Each object that anything refers to, with the newest change that does. The picture and named checkpoints count
/// as newer than any.
pub fn objects_in_use(db: &Connection, workspace: WorkspaceId) -> Result<HashMap<Oid, ChangeId>> {
    let mut query = db.prepare(
        "SELECT state, state, ?2 FROM picture WHERE workspace = ?1 UNION ALL
         SELECT before, after, iif(kind = 'checkpoint', ?2, id) FROM changes JOIN change_files ON change = id WHERE workspace = ?1",
    )?;
    let (mut rows, mut used) = (query.query([workspace.0, i64::MAX])?, HashMap::new());
    while let Some(row) = rows.next()? {
        let id = ChangeId(row.get(2)?);
        for object in [row.get::<_, State>(0)?, row.get(1)?].into_iter().filter_map(State::object) {
            used.entry(object).and_modify(|newest: &mut ChangeId| *newest = id.max(*newest)).or_insert(id);
        }
    }
    Ok(used)
}

pub fn secret_contents(db: &Connection, workspace: WorkspaceId) -> Result<HashSet<Oid>> {
    let mut query = db.prepare_cached("SELECT object FROM secret_contents WHERE workspace = ?")?;
    query.query_and_then([workspace.0], |row| Ok(Oid::from_bytes(row.get_ref(0)?.as_blob()?)?))?.collect()
}

/// Forgets the picture, so that the next look takes it afresh.
pub fn forget_picture(db: &Connection, workspace: WorkspaceId) -> Result<()> {
    db.execute("DELETE FROM picture WHERE workspace = ?", [workspace.0])?;
    Ok(())
}

pub fn discard(db: &Connection, workspace: WorkspaceId) -> Result<()> {
    for table in ["picture", "told_of", "picture_sizes", "secret_contents", "changes", "under_way"] {
        db.execute(&format!("DELETE FROM {table} WHERE workspace = ?"), [workspace.0])?;
    }
    Ok(())
}

/// Those of `names` that the person has not been told of before. They count as told from now on.
pub fn untold(db: &Connection, workspace: WorkspaceId, names: &[Name]) -> Result<HashSet<Name>> {
    let mut add = db.prepare_cached("INSERT OR IGNORE INTO told_of VALUES (?, ?)")?;
    let mut fresh = HashSet::new();
    for name in names {
        fresh.extend((add.execute(params![workspace.0, name])? > 0).then(|| name.clone()));
    }
    Ok(fresh)
}

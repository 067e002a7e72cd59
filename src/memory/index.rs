//! Keeping the index true to the files and the logs, and reading notes from it.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, params};
use xxhash_rust::xxh3::xxh3_64;

use super::{Census, Kind, Note, files, search};
use crate::config::{Paths, Secrets};
use crate::protocol::{Entry, Seq, SessionId};
use crate::store::entries;
use crate::store::workspaces::WorkspaceId;
use crate::util::text;

/// In a folder of more files than this, they are looked at only when the folder itself has changed.
const FEW_FILES: u32 = 500;
const DEEPEST: u8 = 3;
/// Of one file's note, prompt or answer.
const LONGEST_TEXT: usize = 16_000;
pub const IN_VIEW: &str = "(project IS NULL OR project = ?1)";

pub struct Source<'a> {
    pub project: Option<WorkspaceId>,
    pub secrets: &'a Secrets,
    pub follows_links: bool,
}

/// It comes from where the project first was, so it is the same again if the database is lost.
pub fn folder_name(db: &Connection, project: WorkspaceId) -> Result<String> {
    let (path, known): (Vec<u8>, Option<String>) =
        db.query_row("SELECT path, memory FROM workspaces WHERE id = ?", [project.0], |row| row.try_into())?;
    known.map_or_else(
        || {
            let last = String::from_utf8_lossy(path.rsplit(|byte| *byte == b'/').next().unwrap_or_default());
            let name = format!("{:.40}-{:08x}", last, xxh3_64(&path) >> 32);
            let sql = "UPDATE workspaces SET memory = ?1 || iif(?1 IN (SELECT memory FROM workspaces), '-' || id, '')
                       WHERE id = ?2 RETURNING memory";
            Ok(db.query_row(sql, params![name, project.0], |row| row.get(0))?)
        },
        Ok,
    )
}

pub fn take_in(db: &Connection, root: &Path, source: &Source) -> Result<()> {
    take_in_folder(db, root, DEEPEST, source)
}

/// For a file that was up to date before it got this note, so that it need not be read again.
pub fn take_in_appended(
    db: &Connection,
    path: &Path,
    project: Option<WorkspaceId>,
    kind: Kind,
    note: &str,
) -> Result<()> {
    let (folder, name) =
        (path.parent().unwrap_or(path).to_string_lossy(), path.file_name().unwrap_or_default().to_string_lossy());
    let sql = "UPDATE memory_files SET stamp = ? WHERE folder = ? AND name = ? RETURNING id";
    let file = db.query_row(sql, params![stamp_of(&path.metadata()?), folder, name], |row| row.get(0)).optional()?;
    file.map_or(Ok(()), |file| insert(db, &files::id_of(note), project, kind, note, [Some(file), None]))
}

/// The next look is at every file.
pub fn doubt_folders(db: &Connection) -> Result<()> {
    Ok(_ = db.execute("UPDATE memory_files SET stamp = 0 WHERE name = ''", [])?)
}

fn take_in_folder(db: &Connection, folder: &Path, depth: u8, source: &Source) -> Result<()> {
    let (key, stamp) = (folder.to_string_lossy(), folder.metadata().map_or(0, |folder| stamp_of(&folder)));
    let mut unchanged = db.prepare_cached(
        "SELECT 1 FROM memory_files WHERE folder = ?1 AND (SELECT stamp FROM memory_files WHERE folder = ?1 AND name = '') = ?2 LIMIT 1 OFFSET ?3",
    )?;
    if unchanged.exists(params![key, stamp, FEW_FILES])? {
        let mut inner =
            db.prepare_cached("SELECT name FROM memory_files WHERE folder = ? AND name > '/' AND name < '0'")?;
        let inner = Vec::from_iter(inner.query_map([&key], |row| row.get::<_, String>(0))?.flatten());
        return inner.iter().try_for_each(|name| take_in_folder(db, &folder.join(&name[1..]), depth - 1, source));
    }
    let mut query = db.prepare_cached("SELECT name, stamp FROM memory_files WHERE folder = ?")?;
    let mut known: HashMap<String, i64> =
        query.query_map([&key], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
    let mut note_stamp = |name: &str, stamp: i64| {
        let sql = "INSERT INTO memory_files (folder, name, stamp) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET stamp = ?3 RETURNING id";
        let put = || db.prepare_cached(sql)?.query_row(params![key, name, stamp], |row| row.get::<_, i64>(0));
        (known.remove(name) != Some(stamp)).then(put).transpose()
    };
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let found = if source.follows_links { entry.path().metadata() } else { entry.metadata() };
        let (Ok(name), Ok(found)) = (entry.file_name().into_string(), found) else { continue };
        if found.is_dir() && depth > 0 && !name.starts_with('.') {
            // No file's name can start with a slash.
            note_stamp(&format!("/{name}"), 0)?;
            take_in_folder(db, &entry.path(), depth - 1, source)?;
        } else if found.is_file()
            && name.to_lowercase().ends_with(".md")
            && let Some(file) = note_stamp(&name, stamp_of(&found))?
        {
            take_in_file(db, file, &entry.path(), source)?;
        }
    }
    (stamp != 0).then(|| note_stamp("", stamp)).transpose()?;
    for gone in known.keys() {
        gone.strip_prefix('/').iter().try_for_each(|inner| take_in_folder(db, &folder.join(inner), 0, source))?;
        db.prepare_cached("DELETE FROM memory_files WHERE folder = ? AND name = ?")?.execute(params![key, gone])?;
    }
    Ok(())
}

fn take_in_file(db: &Connection, file: i64, path: &Path, Source { project, secrets, .. }: &Source) -> Result<()> {
    let [own, folder, above] = [0, 1, 2].map(|up| Kind::named(&path.iter().nth_back(up)?.to_string_lossy()));
    let kind = folder.or(above.filter(|above| *above == Kind::Lesson)).or(own.filter(|own| *own != Kind::Session));
    let notes = files::notes(
        &files::read(path).unwrap_or_default(),
        kind == Some(Kind::Session) || folder.or(above) == Some(Kind::Lesson),
    );
    let mut query = db.prepare_cached("SELECT id, number FROM memories WHERE file = ?")?;
    let (mut known, mut seen): (HashMap<String, i64>, _) =
        (query.query_map([file], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?, HashSet::new());
    for (_, note) in notes {
        let id = files::id_of(&note);
        if seen.insert(id.clone()) && known.remove(&id).is_none() {
            insert(db, &id, *project, kind.unwrap_or_default(), &secrets.redact(&note), [Some(file), None])?;
        }
    }
    known
        .values()
        .try_for_each(|number| Ok(_ = db.prepare_cached("DELETE FROM memories WHERE number = ?")?.execute([number])?))
}

/// What the person asked, and what the agent answered, in the sessions that have been used since the last time.
pub fn take_in_sessions(db: &Connection, project: WorkspaceId, paths: &Paths) -> Result<()> {
    let mut query = db.prepare_cached(
        "SELECT number, id, indexed_through FROM sessions WHERE lead IS NULL AND updated > indexed_at
         AND workspace IN (SELECT ?1 UNION SELECT id FROM workspaces WHERE path = ?2 UNION SELECT workspace FROM worktrees WHERE project = ?1)",
    )?;
    let due = query.query_map(params![project.0, paths.workspace.as_os_str().as_bytes()], |row| {
        Ok((row.get(0)?, SessionId(row.get(1)?), Seq(row.get(2)?)))
    })?;
    for (number, id, mut through) in due.collect::<Result<Vec<(i64, _, _)>, _>>()? {
        let mut said = Vec::new();
        entries::scan(db, &id, through, |record| {
            let Ok(record) = record else { return ControlFlow::Continue(()) };
            through = record.seq;
            match record.entry {
                Entry::Prompt { text } => said.push(text),
                Entry::Reply(reply) if reply.calls().next().is_none() => said.push(reply.text()),
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        for text in said.iter().filter(|text| !text.trim().is_empty()) {
            insert(db, &files::id_of(text), Some(project), Kind::Session, text, [None, Some(number)])?;
        }
        db.prepare_cached("UPDATE sessions SET indexed_through = ?, indexed_at = updated WHERE number = ?")?
            .execute([through.0, number])?;
    }
    Ok(())
}

fn insert(
    db: &Connection,
    id: &str,
    project: Option<WorkspaceId>,
    kind: Kind,
    text: &str,
    [file, session]: [Option<i64>; 2],
) -> Result<()> {
    let text = text::both_ends(text, LONGEST_TEXT);
    let number = (db.prepare_cached("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?)")?).insert(params![
        id,
        project.map(|project| project.0),
        kind.name(),
        text,
        file,
        session
    ])?;
    db.prepare_cached("INSERT INTO memory_words (rowid, words) VALUES (?, ?)")?
        .execute(params![number, search::spaced(&text, true) + " " + &search::humps(&text)])?;
    Ok(())
}

fn stamp_of(found: &Metadata) -> i64 {
    let marks = [found.size().cast_signed(), found.ino().cast_signed(), found.ctime(), found.ctime_nsec()];
    xxh3_64(marks.map(i64::to_le_bytes).as_flattened()).cast_signed()
}

/// `rest` is what follows `FROM memories m`.
pub fn notes(db: &Connection, rest: &str, values: impl Params) -> Result<Vec<Note>> {
    let mut query = db.prepare_cached(&format!(
        "SELECT m.number, m.id, kind, text, project IS NULL, (SELECT folder || '/' || name FROM memory_files WHERE id = file),
                (SELECT id FROM sessions WHERE number = m.session) FROM memories m {rest}"
    ))?;
    let found = query.query_map(values, |row| {
        Ok(Note {
            number: row.get(0)?,
            id: row.get(1)?,
            kind: Kind::named(row.get_ref(2)?.as_str()?).unwrap_or_default(),
            text: row.get(3)?,
            is_global: row.get(4)?,
            file: row.get::<_, Option<String>>(5)?.map(PathBuf::from),
            session: row.get::<_, Option<String>>(6)?.map(SessionId),
        })
    })?;
    Ok(found.collect::<Result<_, _>>()?)
}

pub fn with_id(db: &Connection, project: WorkspaceId, prefix: &str) -> Result<Vec<Note>> {
    notes(
        db,
        &format!("WHERE {IN_VIEW} AND ?2 != '' AND id >= ?2 AND id < ?2 || 'g' LIMIT 20"),
        params![project.0, prefix],
    )
}

pub fn newest(db: &Connection, project: WorkspaceId, kind: Option<Kind>, most: u32) -> Result<Vec<Note>> {
    let rest =
        format!("WHERE {IN_VIEW} AND kind != 'session' AND kind = coalesce(?2, kind) ORDER BY number DESC LIMIT ?3");
    notes(db, &rest, params![project.0, kind.map(Kind::name), most])
}

pub fn census(db: &Connection, project: WorkspaceId, model: Option<&str>) -> Result<Census> {
    let sql = format!(
        "SELECT count(project) FILTER (WHERE kind != 'session'), count(*) FILTER (WHERE project IS NULL), count(file) FILTER (WHERE kind = 'session'),
                count(file) FILTER (WHERE number NOT IN (SELECT memory FROM memory_vectors WHERE model = ?2)) FROM memories WHERE {IN_VIEW}"
    );
    let census = db.query_row(&sql, params![project.0, model], |row| {
        Ok(Census {
            project: row.get(0)?,
            global: row.get(1)?,
            sessions: row.get(2)?,
            not_embedded: model.and(row.get(3)?),
        })
    });
    Ok(census.optional()?.unwrap_or_default())
}

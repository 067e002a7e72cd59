//! What a session's model is yet to be told, by any process.

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::protocol::SessionId;

pub fn add(db: &Connection, session: &SessionId, text: &str) -> Result<()> {
    db.execute("INSERT INTO tidings SELECT number, ?2 FROM sessions WHERE id = ?1", params![session.0, text])?;
    Ok(())
}

/// Oldest first, each with the row to [`remove`] once it has been told.
pub fn list(db: &Connection, session: &SessionId) -> Result<Vec<(i64, String)>> {
    let mut query = db.prepare_cached(
        "SELECT rowid, text FROM tidings WHERE session = (SELECT number FROM sessions WHERE id = ?) ORDER BY rowid",
    )?;
    Ok(query.query_map([&session.0], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

pub fn remove(db: &Connection, row: i64) -> Result<()> {
    db.execute("DELETE FROM tidings WHERE rowid = ?", [row])?;
    Ok(())
}

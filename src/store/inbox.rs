//! What a session's model is yet to be told, by any process.
//!
//! A letter leaves in the same transaction as the log entry that delivers it, so it arrives exactly once.

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::protocol::{LetterId, SessionId};

const OF_SESSION: &str = "session = (SELECT number FROM sessions WHERE id = ?1)";

#[derive(Clone, Debug, Default)]
pub struct Letter {
    /// An agent or a job. kitty's own words have none.
    pub sender: Option<String>,
    /// For a call that waits for the same news to find it by.
    pub topic: Option<String>,
    /// It starts a turn if none is running.
    pub wakes: bool,
    pub text: String,
}

pub fn tell(db: &Connection, session: &SessionId, text: &str) -> Result<()> {
    post(db, session, &Letter { text: text.into(), ..Letter::default() })
}

pub fn post(db: &Connection, session: &SessionId, Letter { sender, topic, wakes, text }: &Letter) -> Result<()> {
    let sql = "INSERT INTO inbox SELECT number, ?2, ?3, ?4, ?5 FROM sessions WHERE id = ?1";
    db.prepare_cached(sql)?.execute(params![session.0, text, sender, topic, wakes])?;
    Ok(())
}

/// Oldest first.
pub fn list(db: &Connection, session: &SessionId, topic: Option<&str>) -> Result<Vec<(LetterId, Letter)>> {
    let mut query = db.prepare_cached(&format!(
        "SELECT rowid, sender, topic, wakes, text FROM inbox WHERE {OF_SESSION} AND (?2 IS NULL OR topic = ?2) ORDER BY rowid"
    ))?;
    let found = query.query_map(params![session.0, topic], |row| {
        Ok((
            LetterId(row.get(0)?),
            Letter { sender: row.get(1)?, topic: row.get(2)?, wakes: row.get(3)?, text: row.get(4)? },
        ))
    })?;
    Ok(found.collect::<Result<_, _>>()?)
}

pub fn has_waking(db: &Connection, session: &SessionId) -> Result<bool> {
    Ok(db.prepare_cached(&format!("SELECT 1 FROM inbox WHERE {OF_SESSION} AND wakes"))?.exists([&session.0])?)
}

/// What is there stays, for whenever the next turn is.
pub fn quieten(db: &Connection, session: &SessionId) -> Result<()> {
    db.execute(&format!("UPDATE inbox SET wakes = 0 WHERE {OF_SESSION}"), [&session.0])?;
    Ok(())
}

pub fn remove(db: &Connection, letter: LetterId) -> Result<()> {
    db.prepare_cached("DELETE FROM inbox WHERE rowid = ?")?.execute([letter.0])?;
    Ok(())
}

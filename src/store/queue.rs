//! Messages that wait for a running turn, kept so that a crash does not lose them.

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::protocol::{Delivery, Queued, QueuedId, SessionId};

pub fn push(db: &Connection, session: &SessionId, text: &str, delivery: Delivery) -> Result<Queued> {
    let sql = "INSERT INTO queue (session, text, steers) SELECT number, ?2, ?3 FROM sessions WHERE id = ?1";
    db.execute(sql, params![session.0, text, delivery == Delivery::Steer])?;
    Ok(Queued { id: QueuedId(db.last_insert_rowid()), text: text.into(), delivery })
}

/// Oldest first.
pub fn list(db: &Connection, session: &SessionId) -> Result<Vec<Queued>> {
    let sql =
        "SELECT id, text, steers FROM queue WHERE session = (SELECT number FROM sessions WHERE id = ?) ORDER BY id";
    let mut query = db.prepare(sql)?;
    let rows = query.query_map([&session.0], |row| {
        let delivery = if row.get(2)? { Delivery::Steer } else { Delivery::FollowUp };
        Ok(Queued { id: QueuedId(row.get(0)?), text: row.get(1)?, delivery })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub fn remove(db: &Connection, id: QueuedId) -> Result<()> {
    db.execute("DELETE FROM queue WHERE id = ?", [id.0])?;
    Ok(())
}

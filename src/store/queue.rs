//! Messages that wait for a running turn, kept so that a crash does not lose them.

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::protocol::{Delivery, Queued, QueuedId, SessionId};

/// In the order of their stored numbers.
const DELIVERIES: [Delivery; 3] = [Delivery::FollowUp, Delivery::Steer, Delivery::Shell];

/// Gives the message its id.
pub fn push(db: &Connection, session: &SessionId, message: Queued) -> Result<Queued> {
    let sql = "INSERT INTO queue SELECT NULL, number, ?2, ?3, ?4, ?5 FROM sessions WHERE id = ?1";
    let number = DELIVERIES.iter().position(|known| *known == message.delivery).unwrap_or_default() as u8;
    let (attachments, goal) = (serde_json::to_string(&message.attachments)?, serde_json::to_string(&message.goal)?);
    db.execute(sql, params![session.0, message.text, number, attachments, goal])?;
    Ok(Queued { id: QueuedId(db.last_insert_rowid()), ..message })
}

/// Oldest first.
pub fn list(db: &Connection, session: &SessionId) -> Result<Vec<Queued>> {
    let mut query = db.prepare(
        "SELECT id, text, delivery, attachments, coalesce(goal, '') FROM queue
         WHERE session = (SELECT number FROM sessions WHERE id = ?) ORDER BY id",
    )?;
    let rows = query.query_map([&session.0], |row| {
        Ok(Queued {
            id: QueuedId(row.get(0)?),
            text: row.get(1)?,
            delivery: DELIVERIES.get(usize::from(row.get::<_, u8>(2)?)).copied().unwrap_or(Delivery::FollowUp),
            attachments: serde_json::from_str(row.get_ref(3)?.as_str()?).unwrap_or_default(),
            goal: serde_json::from_str(row.get_ref(4)?.as_str()?).unwrap_or_default(),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub fn remove(db: &Connection, id: QueuedId) -> Result<()> {
    db.execute("DELETE FROM queue WHERE id = ?", [id.0])?;
    Ok(())
}

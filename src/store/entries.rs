//! The sessions' logs.

use std::ops::ControlFlow;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{sessions, time_at};
use crate::protocol::{Entry, Record, Seq, SessionId};

const IN_SESSION: &str = "FROM entries WHERE session = (SELECT number FROM sessions WHERE id = ?1)";

/// The kinds of entry that are looked up by kind.
#[derive(Clone, Copy)]
pub enum Kind {
    Setup,
    /// Or a message, which can start a turn too.
    Prompt,
    Reply,
    Compaction,
    TurnEnded,
    Other,
}

impl Kind {
    fn of(entry: &Entry) -> Self {
        match entry {
            Entry::Setup(_) => Self::Setup,
            Entry::Prompt { .. } | Entry::Message { .. } => Self::Prompt,
            Entry::Reply(_) => Self::Reply,
            Entry::Compaction(_) => Self::Compaction,
            Entry::TurnEnded(_) => Self::TurnEnded,
            _ => Self::Other,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Prompt => "prompt",
            Self::Reply => "reply",
            Self::Compaction => "compaction",
            Self::TurnEnded => "turn_ended",
            Self::Other => "other",
        }
    }
}

pub fn append(db: &Connection, session: &SessionId, entry: Entry) -> Result<Record> {
    let (seq, at) = (Seq(last_seq(db, session)?.0 + 1), Timestamp::now());
    db.prepare_cached("INSERT INTO entries SELECT number, ?2, ?3, ?4, ?5 FROM sessions WHERE id = ?1")?.execute(
        params![session.0, seq.0, at.as_microsecond(), Kind::of(&entry).name(), serde_json::to_string(&entry)?],
    )?;
    match &entry {
        Entry::Reply(reply) => sessions::touch(db, session, at, Some(&reply.model.name), reply.usage)?,
        Entry::Compaction(compaction) => sessions::touch(db, session, at, None, compaction.usage)?,
        Entry::Prompt { text } => sessions::prompted(db, session, at, text)?,
        Entry::Direct { call } => sessions::prompted(db, session, at, &format!("!{}", call.subject()))?,
        Entry::Rewind { to } => {
            let sql = "UPDATE entries SET kind = 'rewound' WHERE session = (SELECT number FROM sessions WHERE id = ?) AND seq >= ? AND seq < ?";
            db.execute(sql, params![session.0, to.0, seq.0])?;
        }
        _ => {}
    }
    Ok(Record { seq, at, entry })
}

pub fn last_seq(db: &Connection, session: &SessionId) -> Result<Seq> {
    let mut query = db.prepare_cached(&format!("SELECT seq {IN_SESSION} ORDER BY seq DESC LIMIT 1"))?;
    Ok(Seq(query.query_row([&session.0], |row| row.get(0)).optional()?.unwrap_or_default()))
}

/// The newest entry of this kind that can be read.
pub fn last(db: &Connection, session: &SessionId, kind: Kind) -> Result<Option<Record>> {
    let mut query = db.prepare_cached(&format!("SELECT seq, at, body {IN_SESSION} AND kind = ?2 ORDER BY seq DESC"))?;
    let mut rows = query.query(params![session.0, kind.name()])?;
    while let Some(row) = rows.next()? {
        if let Ok(record) = parse(row)? {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

/// An entry whose text can no longer be parsed.
pub struct Damaged {
    pub seq: Seq,
    at: Timestamp,
}

impl Damaged {
    /// What a person is shown in its place.
    pub fn into_notice(self) -> Record {
        let text = format!("Entry {} of this session's log is damaged, and is left out.", self.seq);
        Record { seq: self.seq, at: self.at, entry: Entry::Notice { text } }
    }
}

/// Visits the entries after `after` in order, holding one at a time. Those that have been rewound are passed over.
pub fn scan(
    db: &Connection,
    session: &SessionId,
    after: Seq,
    mut visit: impl FnMut(Result<Record, Damaged>) -> ControlFlow<()>,
) -> Result<()> {
    let mut query = db.prepare_cached(&format!(
        "SELECT seq, at, body {IN_SESSION} AND seq > ?2 AND kind != 'rewound' ORDER BY seq"
    ))?;
    let mut rows = query.query(params![session.0, after.0])?;
    while let Some(row) = rows.next()? {
        if visit(parse(row)?).is_break() {
            break;
        }
    }
    Ok(())
}

/// Up to `limit` entries after `after`, with a notice in place of each damaged one.
pub fn page(db: &Connection, session: &SessionId, after: Seq, limit: usize) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    scan(db, session, after, |record| {
        records.push(record.unwrap_or_else(Damaged::into_notice));
        if records.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(records)
}

/// At least `limit` of the entries before `before`, oldest first, or all of them. No result is parted from its call.
pub fn page_before(db: &Connection, session: &SessionId, before: Seq, limit: usize) -> Result<Vec<Record>> {
    let mut query = db.prepare_cached(&format!(
        "SELECT seq, at, body {IN_SESSION} AND seq < ?2 AND kind NOT IN ('rewound', 'setup') ORDER BY seq DESC"
    ))?;
    let (mut rows, mut records) = (query.query(params![session.0, before.0])?, Vec::new());
    while let Some(row) = rows.next()? {
        let record = parse(row)?.unwrap_or_else(Damaged::into_notice);
        let can_start = matches!(record.entry, Entry::Prompt { .. } | Entry::Reply(_) | Entry::Direct { .. });
        records.push(record);
        if can_start && records.len() >= limit {
            break;
        }
    }
    records.reverse();
    Ok(records)
}

/// The first thing that `pick` finds, looking only at entries whose stored JSON passes `sieve`.
pub fn search<T>(
    db: &Connection,
    session: &SessionId,
    sieve: &regex::bytes::Regex,
    pick: impl Fn(&Entry) -> Option<T>,
) -> Result<Option<T>> {
    let mut query =
        db.prepare_cached(&format!("SELECT seq, at, body {IN_SESSION} AND kind != 'setup' ORDER BY seq"))?;
    let mut rows = query.query([&session.0])?;
    while let Some(row) = rows.next()? {
        if sieve.is_match(body(row)?)
            && let Some(found) = parse(row)?.ok().and_then(|record| pick(&record.entry))
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn body<'a>(row: &'a Row) -> Result<&'a [u8]> {
    Ok(row.get_ref(2)?.as_bytes().unwrap_or_default())
}

fn parse(row: &Row) -> Result<Result<Record, Damaged>> {
    let (seq, at) = (Seq(row.get(0)?), time_at(row, 1)?);
    Ok(serde_json::from_slice(body(row)?).map(|entry| Record { seq, at, entry }).map_err(|_| Damaged { seq, at }))
}

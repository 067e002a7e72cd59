//! Storing which files a run saw, so that kitty can later say which of them changed.
//!
//! The list is cut after names whose hash ends a piece, and each piece is stored under its own hash. So a run on a
//! large project adds only the pieces that changed, and one row that lists them all.

use anyhow::Result;
use rusqlite::{Connection, params};
use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::Contents;

const FILES_A_PIECE: u64 = 128;

/// Returns the digest to [`load`] it by.
pub fn save(db: &Connection, Contents { files, .. }: &Contents) -> Result<u64> {
    let mut digests = Vec::new();
    for piece in files.split_inclusive(|(name, _)| xxh3_64(name).is_multiple_of(FILES_A_PIECE)) {
        let mut bytes = Vec::new();
        piece.iter().for_each(|(name, identity)| {
            [&name[..], b"\0", &identity.to_le_bytes()].iter().for_each(|part| bytes.extend_from_slice(part))
        });
        digests.extend(put(db, &bytes)?.to_le_bytes());
    }
    put(db, &digests)
}

pub fn load(db: &Connection, digest: u64) -> Result<Contents> {
    let mut files = Vec::new();
    for piece in get(db, digest)?.as_chunks().0 {
        let mut rest = &get(db, u64::from_le_bytes(*piece))?[..];
        while let Some(end) = memchr::memchr(0, rest)
            && let Some((identity, after)) = rest[end + 1..].split_first_chunk()
        {
            files.push((rest[..end].to_vec(), u64::from_le_bytes(*identity)));
            rest = after;
        }
    }
    Ok(Contents { files, folders: Vec::new() })
}

fn put(db: &Connection, bytes: &[u8]) -> Result<u64> {
    let digest = xxh3_64(bytes);
    db.prepare_cached("INSERT OR IGNORE INTO manifests VALUES (?, ?)")?.execute(params![digest as i64, bytes])?;
    Ok(digest)
}

fn get(db: &Connection, digest: u64) -> Result<Vec<u8>> {
    Ok(db
        .prepare_cached("SELECT bytes FROM manifests WHERE digest = ?")?
        .query_row([digest as i64], |row| row.get(0))?)
}

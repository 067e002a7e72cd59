//! Finding notes by their words, in a time that hardly depends on how many there are.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::Note;
use super::index::{self, IN_VIEW};
use crate::store::workspaces::WorkspaceId;

const MOST_TERMS: usize = 32;
/// Ranking costs a few microseconds for each note that matches. A term that is in more notes than this says little, so
/// it only narrows.
const MOST_RANKED: u32 = 1500;
const EMPTY_WORDS: &str = "a an and are as at be but by can could do does for from had has have how i if in into is it its me my \
    no not of on or our please should so than that the their them then there these they this to us use was we were what when where \
    which who why will with would you your";

/// Scripts that put no spaces between words.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}

/// With each run of such a script as its overlapping pairs, which FTS5 then takes for words.
pub fn spaced(text: &str, with_singles: bool) -> String {
    let (mut spaced, mut chars, mut is_in_run) = (String::with_capacity(text.len()), text.chars().peekable(), false);
    while let Some(c) = chars.next() {
        let next = chars.peek().copied().filter(|next| is_unspaced(*next));
        if !is_unspaced(c) {
            spaced.push(c);
        } else {
            next.into_iter().for_each(|next| spaced.extend([' ', c, next, ' ']));
            if with_singles || !is_in_run && next.is_none() {
                spaced.extend([' ', c, ' ']);
            }
        }
        is_in_run = is_unspaced(c);
    }
    spaced
}

/// The words inside each name such as `getUserById`, which FTS5 takes for one.
pub fn humps(text: &str) -> String {
    let has_hump = |word: &&str| {
        word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let letters =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(has_hump).flat_map(|word| word.chars().chain([' ']));
    letters.flat_map(|c| c.is_ascii_uppercase().then_some(' ').into_iter().chain([c])).collect()
}

/// Those with every term first, then those with the rarer ones.
pub fn by_words(
    db: &Connection,
    project: WorkspaceId,
    query: &str,
    most: usize,
    with_sessions: bool,
) -> Result<Vec<Note>> {
    let (query, mut seen) = (spaced(&query[..query.floor_char_boundary(4000)], false).to_lowercase(), HashSet::new());
    let mut terms = Vec::from_iter(
        query.split(|c: char| !c.is_alphanumeric()).filter(|term| !term.is_empty() && seen.insert(*term)),
    );
    let says_something = |term: &&str| !EMPTY_WORDS.split(' ').any(|empty| empty == *term);
    if terms.iter().any(says_something) {
        terms.retain(says_something);
    }
    let mut probe =
        db.prepare_cached("SELECT count(*) FROM (SELECT 1 FROM memory_words WHERE memory_words MATCH ? LIMIT ?)")?;
    let counted = terms
        .iter()
        .take(MOST_TERMS)
        .map(|term| format!("\"{term}\""))
        .map(|term| Ok((probe.query_row(params![term, MOST_RANKED + 1], |row| row.get(0))?, term)));
    let mut terms: Vec<(u32, String)> = counted.collect::<Result<_>>()?;
    terms.retain(|(count, _)| *count > 0);
    terms.sort();
    let mut ranked = 0;
    let rare = terms.iter().take_while(|(count, _)| {
        ranked += count;
        ranked <= MOST_RANKED
    });
    let (rare, is_all_rare) = (
        Vec::from_iter(rare.map(|(_, term)| term.as_str())),
        terms.iter().map(|(count, _)| count).sum::<u32>() <= MOST_RANKED,
    );
    let all = Vec::from_iter(terms.iter().map(|(_, term)| term.as_str()));
    let find = |terms: &[&str], joint: &str, order: &str| {
        let rest = format!(
            "JOIN memory_words ON memory_words.rowid = number WHERE memory_words MATCH ?2 AND {IN_VIEW} AND (?3 OR kind != 'session') ORDER BY {order} LIMIT ?4"
        );
        if terms.is_empty() {
            Ok(Vec::new())
        } else {
            index::notes(db, &rest, params![project.0, terms.join(joint), with_sessions, most as i64 * 2])
        }
    };
    // A note that was kept on purpose counts for more than something that was once said.
    let (by_rank, newest) = ("bm25(memory_words) * iif(kind = 'session', 0.5, 1)", "memory_words.rowid DESC");
    let mut found = if is_all_rare { Vec::new() } else { find(&all, " AND ", newest)? };
    if found.len() < most {
        found.extend(if rare.is_empty() {
            find(&all[..all.len().min(1)], "", newest)
        } else {
            find(&rare, " OR ", by_rank)
        }?);
    }
    Ok(distinct(found, most))
}

/// By the sum of the reciprocals of each note's ranks.
pub fn fuse(lists: [Vec<Note>; 2], most: usize) -> Vec<Note> {
    let worth = |note: &Note| {
        lists
            .iter()
            .filter_map(|list| list.iter().position(|other| other.number == note.number))
            .map(|rank| 1.0 / (10.0 + rank as f64))
            .sum::<f64>()
    };
    let mut all = lists.concat();
    all.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    distinct(all, most)
}

fn distinct(notes: Vec<Note>, most: usize) -> Vec<Note> {
    let mut seen = HashSet::new();
    notes.into_iter().filter(|note| seen.insert(note.id.clone())).take(most).collect()
}

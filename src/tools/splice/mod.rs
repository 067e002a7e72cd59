//! Replacing text in bytes of unknown encoding, touching no byte that the edit does not mean.
//!
//! The search is exact but for line endings. Only when that finds nothing are whole lines compared more loosely,
//! and a looser match must be as unique as an exact one. Similar text is offered as a hint, never edited.

mod find;
mod hint;
mod indent;
#[cfg(test)]
mod tests;

use std::ops::Range;

use find::Looseness;
use indent::Indents;
use memchr::{memchr, memchr_iter, memrchr};

use crate::git::diff::{self, Hunk};
use crate::util::text;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    #[error("old_text is empty. To create a file or replace all of it, use write.")]
    Empty,
    #[error("old_text and new_text are the same. Line endings are always kept; to convert them, use sed.")]
    Same,
    #[error("old_text was not found.{0}")]
    NotFound(String),
    #[error(
        "old_text matches {count} places (lines {lines}). Add neighbouring lines to make it unique, or set replace_all."
    )]
    Ambiguous { count: usize, lines: String },
    #[error("the file is not UTF-8, so only ASCII can be put in it without mixing encodings.")]
    MixesEncodings,
    #[error("the file is not UTF-8, and the match may start inside a character. Start old_text at a space or a line.")]
    SplitsCharacter,
}

#[derive(Debug)]
pub struct Replaced {
    pub text: Vec<u8>,
    first_line: usize,
    places: usize,
    looseness: Option<Looseness>,
}

impl Replaced {
    pub fn describe(&self) -> String {
        let place = match self.places {
            1 => format!("line {}", self.first_line),
            places => format!("{} from line {}", text::count(places, "place"), self.first_line),
        };
        match self.looseness {
            Some(looseness) => format!("{place} (matched ignoring {looseness})"),
            None => place,
        }
    }
}

pub fn replace(text: &[u8], old: &str, new: &str, all: bool) -> Result<Replaced, Miss> {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    // A model that copies line one from `cat` copies the byte-order mark too, which is no part of `text`.
    let (old, new) = match old.strip_prefix('\u{feff}') {
        Some(old) => (old, new.trim_start_matches('\u{feff}')),
        None => (old.as_str(), new.as_str()),
    };
    if old.is_empty() {
        return Err(Miss::Empty);
    }
    if old == new {
        return Err(Miss::Same);
    }
    let (mut places, looseness) =
        find::places(text, old, new.lines().count() > 1).ok_or_else(|| Miss::NotFound(hint::closest(text, old)))?;
    if places.len() > 1 && !all {
        let lines: Vec<_> = places.iter().take(8).map(|place| line_at(text, place.start).to_string()).collect();
        return Err(Miss::Ambiguous { count: places.len(), lines: lines.join(", ") });
    }
    places.dedup_by(|next, kept| next.start < kept.end);
    if str::from_utf8(text).is_err() {
        if !old.is_ascii() || !new.is_ascii() {
            return Err(Miss::MixesEncodings);
        }
        if places.iter().any(|place| may_split_character(text, place.start)) {
            return Err(Miss::SplitsCharacter);
        }
    }

    let change = LineChange::new(old, new);
    let (mut edited, mut copied) = (Vec::with_capacity(text.len() + new.len()), 0);
    for place in &places {
        edited.extend_from_slice(&text[copied..place.start]);
        change.write(text, place, looseness.is_some(), &mut edited);
        copied = place.end;
    }
    edited.extend_from_slice(&text[copied..]);
    Ok(Replaced { text: edited, first_line: line_at(text, places[0].start), places: places.len(), looseness })
}

/// An edit line by line, so that the lines it repeats only for context keep their own bytes.
struct LineChange<'a> {
    old: Vec<&'a str>,
    /// Each new line, and which old line it repeats or takes the place of.
    new: Vec<(&'a str, Origin)>,
}

#[derive(Clone, Copy)]
enum Origin {
    Repeats(usize),
    Replaces(usize),
    Inserted,
}

impl<'a> LineChange<'a> {
    fn new(old: &'a str, new: &'a str) -> Self {
        let hunks = diff::changes(format!("{old}\n").as_bytes(), format!("{new}\n").as_bytes());
        let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
        let mut hunks = hunks.unwrap_or_else(|_| vec![Hunk { old: 0..old.len(), new: 0..new.len() }]);
        hunks.push(Hunk { old: old.len()..old.len(), new: new.len()..new.len() });
        let (mut lines, mut repeated) = (Vec::with_capacity(new.len()), 0);
        for mut hunk in hunks {
            lines.extend((repeated..hunk.old.start).map(|from| (old[from], Origin::Repeats(from))));
            repeated = hunk.old.end;
            lines.extend(
                new[hunk.new].iter().map(|line| (*line, hunk.old.next().map_or(Origin::Inserted, Origin::Replaces))),
            );
        }
        Self { old, new: lines }
    }

    fn write(&self, text: &[u8], place: &Range<usize>, reindent: bool, out: &mut Vec<u8>) {
        let mut found: Vec<_> = text[place.clone()].split_inclusive(|byte| *byte == b'\n').map(split_ending).collect();
        found.resize(self.old.len(), (b"", b""));
        let indents = reindent.then(|| Indents::new(&self.old, found.iter().map(|(content, _)| *content)));
        let usual_ending = if self.new.len() > 1 { ending_near(text, place.start) } else { b"" };
        for (index, (line, origin)) in self.new.iter().enumerate() {
            match (origin, &indents) {
                (Origin::Repeats(from), _) => out.extend_from_slice(found[*from].0),
                (Origin::Replaces(from), Some(indents)) => {
                    out.extend_from_slice(
                        indents.translate(&in_the_files_style(line, self.old[*from], found[*from].0)).as_bytes(),
                    );
                }
                (_, Some(indents)) => out.extend_from_slice(indents.translate(line).as_bytes()),
                (_, None) => out.extend_from_slice(line.as_bytes()),
            }
            if index + 1 < self.new.len() {
                out.extend_from_slice(match origin {
                    Origin::Repeats(from) | Origin::Replaces(from) if !found[*from].1.is_empty() => found[*from].1,
                    _ => usual_ending,
                });
            }
        }
        // A loose match can take in a last line that has no ending. The file still should not gain one.
        if self.old.last() == Some(&"") && !text[..place.end].ends_with(b"\n") && self.new.len() > 1 {
            out.truncate(split_ending(out).0.len());
        }
    }
}

/// `new`, with the file's own characters wherever it starts and ends as `old` does. The two may differ in quotes,
/// dashes and spaces, which the model did not mean to change.
fn in_the_files_style(new: &str, old: &str, file: &[u8]) -> String {
    let letters = |line: &str| line.trim().chars().collect::<Vec<_>>();
    let (mut merged, old, file) = (letters(new), letters(old), letters(&String::from_utf8_lossy(file)));
    if old.len() != file.len() || merged.is_empty() {
        return new.into();
    }
    let start = merged.iter().zip(&old).take_while(|(a, b)| a == b).count();
    let end = merged[start..].iter().rev().zip(old[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let length = merged.len();
    merged[..start].copy_from_slice(&file[..start]);
    merged[length - end..].copy_from_slice(&file[file.len() - end..]);
    new.replacen(new.trim(), &String::from_iter(merged), 1)
}

fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    let content = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line);
    line.split_at(content.len())
}

fn ending_near(text: &[u8], at: usize) -> &'static [u8] {
    let newline = memchr(b'\n', &text[at..]).map(|offset| at + offset).or_else(|| memrchr(b'\n', text));
    if newline.is_some_and(|newline| text[..newline].ends_with(b"\r")) { b"\r\n" } else { b"\n" }
}

fn line_at(text: &[u8], offset: usize) -> usize {
    memchr_iter(b'\n', &text[..offset]).count() + 1
}

/// In GBK, Big5 and Shift JIS a character's second byte can look like ASCII from `0` up.
fn may_split_character(text: &[u8], at: usize) -> bool {
    let high_bytes_before = text[..at].iter().rev().take_while(|byte| !byte.is_ascii()).count();
    text[at] >= b'0' && high_bytes_before % 2 == 1
}

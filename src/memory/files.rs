//! The notes in a Markdown file. One with front matter is a single note. In any other, each item of a list and each
//! paragraph is one.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use pulldown_cmark::{Event, Parser, Tag};
use xxhash_rust::xxh3::xxh3_64;

use crate::util::fs;

const LARGEST_FILE: u64 = 256 << 20;

pub fn id_of(note: &str) -> String {
    format!("{:012x}", xxh3_64(note.as_bytes()) >> 16)
}

pub fn is_whole(text: &str) -> bool {
    text.starts_with("---\n")
}

pub fn read(path: &Path) -> io::Result<String> {
    fs::decode(File::open(path)?, LARGEST_FILE)
}

/// As it will read once it has been saved as an item.
pub fn as_note(words: &str) -> String {
    Vec::from_iter(words.trim().lines().map(str::trim_end).filter(|line| !line.is_empty())).join("\n")
}

/// Each with where it is.
pub fn notes(text: &str, is_one: bool) -> Vec<(Range<usize>, String)> {
    if is_one || is_whole(text.trim_start()) {
        return Vec::from_iter(Some((0..text.len(), text.trim().to_owned())).filter(|(_, note)| !note.is_empty()));
    }
    let mut found: Vec<(Range<usize>, String)> = Vec::new();
    for (event, place) in Parser::new(text).into_offset_iter() {
        let source = text[place.clone()].trim();
        let note = match event {
            _ if found.last().is_some_and(|(last, _)| place.start < last.end) => continue,
            Event::Start(Tag::Item) => source.split_once([' ', '\t']).unwrap_or_default().1.replace("\n  ", "\n"),
            Event::Start(Tag::Paragraph | Tag::CodeBlock(_) | Tag::BlockQuote(_)) => source.into(),
            _ => continue,
        };
        found.push((place, as_note(&note)));
    }
    found.retain(|(_, note)| !note.is_empty());
    found
}

pub fn append(path: &Path, note: &str) -> io::Result<()> {
    let (mut file, mut start, mut last) =
        (File::options().read(true).append(true).create(true).mode(fs::PRIVATE).open(path)?, [0; 2], [b'\n']);
    let item = format!("- {}\n", note.replace('\n', "\n  "));
    if file.read_at(&mut start, 0)? == 2 && (start == *b"--" || encoding_rs::Encoding::for_bom(&start).is_some()) {
        // It was saved as UTF-16, or has front matter. Neither can just be added to.
        let text = read(path)?;
        return match is_whole(&text) {
            true => append(&path.with_extension("more.md"), note),
            false => fs::replace(path, format!("{}\n{item}", text.trim_end()).as_bytes(), fs::PRIVATE),
        };
    }
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    file.write_all([if last == *b"\n" { "" } else { "\n" }, &item].concat().as_bytes())
}

pub fn remove(path: &Path, id: &str, is_one: bool) -> io::Result<()> {
    let mut text = read(path)?;
    let places = Vec::from_iter(notes(&text, is_one).into_iter().filter(|(_, note)| id_of(note) == id));
    places.into_iter().rev().for_each(|(place, _)| text.replace_range(place, ""));
    if text.trim().is_empty() { std::fs::remove_file(path) } else { fs::replace(path, text.as_bytes(), fs::PRIVATE) }
}

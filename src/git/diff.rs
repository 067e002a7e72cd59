//! Comparing texts by lines, with libgit2's engine.

use std::ops::Range;

use git2::{DiffOptions, Patch};

/// The unchanged lines on either side of a change in a unified diff.
const CONTEXT: u32 = 3;
/// libgit2 hashes all that it is given, so it gets only what differs, with at least this many bytes on either side.
const MARGIN: usize = 4096;

/// A run of old lines, and the new lines that take their place. Both count from zero, and either may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

fn patch<'a>(old: &'a [u8], new: &'a [u8], context: u32) -> Result<Patch<'a>, git2::Error> {
    Patch::from_buffers(old, None, new, None, Some(DiffOptions::new().context_lines(context).force_text(true)))
}

/// A line's index in the old text and in the new. One that was added or removed has only one of them.
pub type Line = (Option<u32>, Option<u32>);

/// The lines of each hunk of a unified diff.
pub fn lines(old: &[u8], new: &[u8]) -> Result<Vec<Vec<Line>>, git2::Error> {
    let patch = patch(old, new, CONTEXT)?;
    let hunk = |hunk| {
        let lines = (0..patch.num_lines_in_hunk(hunk)?).filter_map(|line| patch.line_in_hunk(hunk, line).ok());
        let lines = lines.filter(|line| matches!(line.origin(), ' ' | '+' | '-'));
        Ok(lines
            .map(|line| (line.old_lineno().map(|number| number - 1), line.new_lineno().map(|number| number - 1)))
            .collect())
    };
    (0..patch.num_hunks()).map(hunk).collect()
}

/// Those of a unified diff, each with its unchanged lines.
pub fn hunks(old: &[u8], new: &[u8]) -> Result<Vec<Hunk>, git2::Error> {
    hunks_with(old, new, CONTEXT)
}

/// Only the lines that differ. It skips the ends that both texts share, which can break a tie otherwise than Git does, so it
/// is not for hunks that people see or number.
pub fn changes(old: &[u8], new: &[u8]) -> Result<Vec<Hunk>, git2::Error> {
    let (start, end) = shared_ends(old, new);
    let above = memchr::memchr_iter(b'\n', &old[..start]).count();
    let moved = |lines: Range<usize>| above + lines.start..above + lines.end;
    let found = hunks_with(&old[start..old.len() - end], &new[start..new.len() - end], 0)?;
    Ok(found.into_iter().map(|hunk| Hunk { old: moved(hunk.old), new: moved(hunk.new) }).collect())
}

/// How many bytes of whole lines, at the start and at the end, are the same in both and far from any that are not.
fn shared_ends(one: &[u8], other: &[u8]) -> (usize, usize) {
    let same = |pairs: &mut dyn Iterator<Item = (&[u8], &[u8])>| {
        pairs.take_while(|(one, other)| one == other).count().saturating_sub(1) * MARGIN
    };
    let start = same(&mut one.chunks(MARGIN).zip(other.chunks(MARGIN)));
    // What is beyond the first difference, so that the two ends cannot meet.
    let [rest, other_rest] = [one, other].map(|text| text.get(start + 2 * MARGIN..).unwrap_or_default());
    let end = same(&mut rest.rchunks(MARGIN).zip(other_rest.rchunks(MARGIN)));
    (
        memchr::memrchr(b'\n', &one[..start]).map_or(0, |at| at + 1),
        memchr::memchr(b'\n', &one[one.len() - end..]).map_or(0, |at| end - at - 1),
    )
}

fn hunks_with(old: &[u8], new: &[u8], context: u32) -> Result<Vec<Hunk>, git2::Error> {
    // An empty run is numbered by the line before it.
    let range = |start: u32, lines: u32| {
        let start = (start - u32::from(lines > 0)) as usize;
        start..start + lines as usize
    };
    let patch = patch(old, new, context)?;
    let hunk = |index| {
        patch.hunk(index).map(|(at, _)| Hunk {
            old: range(at.old_start(), at.old_lines()),
            new: range(at.new_start(), at.new_lines()),
        })
    };
    (0..patch.num_hunks()).map(hunk).collect()
}

/// A unified diff's hunks, without the lines that name the files.
pub fn unified(old: &[u8], new: &[u8]) -> Result<Vec<u8>, git2::Error> {
    let text = patch(old, new, CONTEXT)?.to_buf()?;
    Ok(memchr::memmem::find(&text, b"\n@@ ").map_or_default(|start| text[start + 1..].to_vec()))
}

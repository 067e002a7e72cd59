//! Three-way merge by lines.
//!
//! Git's own merge calls two changes on neighbouring lines a conflict. That would stop most undos in a file that is
//! being worked on, so here changes conflict only if they overlap, or add lines at the very same place.

use anyhow::Result;

use crate::git::diff::{self, Hunk};

pub fn is_binary(contents: &[u8]) -> bool {
    contents[..contents.len().min(8000)].contains(&0)
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    let (ends, mut start) = (memchr::memchr_iter(b'\n', text).map(|at| at + 1).chain([text.len()]), 0);
    ends.map(|end| &text[std::mem::replace(&mut start, end)..end]).filter(|line| !line.is_empty()).collect()
}

/// `base` with the changes of both `ours` and `theirs`, or `None` if they conflict.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Option<Vec<u8>>> {
    if [base, ours, theirs].into_iter().any(is_binary) {
        return Ok(None);
    }
    let mut edits = Vec::new();
    for side in [ours, theirs] {
        let new = lines(side);
        let edit = |hunk: Hunk| (hunk.old.start, hunk.old.end, new[hunk.new].concat());
        edits.extend(diff::changes(base, side)?.into_iter().map(edit));
    }
    edits.sort();
    edits.dedup();
    let clash =
        |pair: &[(usize, usize, Vec<u8>)]| pair[1].0 < pair[0].1 || (pair[0].0, pair[0].1) == (pair[1].0, pair[1].1);
    // Lines that both sides add can be a hunk of their own on one side, and part of the next hunk on the other.
    let repeats = |pair: &[(usize, usize, Vec<u8>)]| {
        let [(start, end, first), (next_start, next_end, second)] = pair else { return false };
        let holds = |part: &[u8], whole: &[u8]| lines(whole).windows(lines(part).len()).any(|run| run.concat() == part);
        end == next_start
            && ((start == end && holds(first, second)) || (next_start == next_end && holds(second, first)))
    };
    if edits.windows(2).any(|pair| clash(pair) || repeats(pair)) {
        return Ok(None);
    }
    let (base, mut pieces, mut copied) = (lines(base), Vec::new(), 0);
    for (start, end, new) in &edits {
        pieces.extend(base[copied..*start].iter().copied().chain([&new[..]]));
        copied = *end;
    }
    pieces.extend(&base[copied..]);
    pieces.retain(|piece| !piece.is_empty());
    // A last line with no ending must not be joined to one that the other side added.
    Ok(pieces.iter().rev().skip(1).all(|piece| piece.ends_with(b"\n")).then(|| pieces.concat()))
}

/// `after` with one hunk of its diff taken back. Hunks count from 1, as `kitty diff` numbers them.
pub fn without_hunk(before: &[u8], after: &[u8], number: usize) -> Result<Option<Vec<u8>>> {
    let hunks = if is_binary(before) || is_binary(after) { Vec::new() } else { diff::hunks(before, after)? };
    let (old, new) = (lines(before), lines(after));
    let undo = |hunk: &Hunk| [&new[..hunk.new.start], &old[hunk.old.clone()], &new[hunk.new.end..]].concat().concat();
    Ok(number.checked_sub(1).and_then(|index| hunks.get(index)).map(undo))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_anywhere_in_a_long_file_merge() {
        let mut dice = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let base = Vec::from_iter((0..dice.usize(4..4000)).map(|line| format!("line {line}\n")));
            // Each side has lines of its own to replace, remove or add to.
            let mut sides = [base.clone(), base.clone(), base.clone()];
            for side in [0, 1, 0] {
                let at = dice.usize(..base.len() / 4) * 4 + 2 * side;
                let new = [format!("new {at}\n").repeat(dice.usize(..2000)), String::new()][dice.usize(..2)].clone();
                [sides[side][at], sides[2][at]] = [new.clone(), new];
            }
            let [ours, theirs, both] = sides.map(|lines| lines.concat().into_bytes());
            assert!(merge(base.concat().as_bytes(), &ours, &theirs).unwrap() == Some(both));
        }
    }

    #[test]
    fn neighbouring_changes_merge_and_overlapping_ones_do_not() {
        for (base, ours, theirs, merged) in [
            ("a\nb\n", "a\nb\nc\n", "a\n", Some("a\nc\n")),
            ("a\nb\n", "A\nb\n", "a\nB\n", Some("A\nB\n")),
            ("a\nb\n", "A\nb\n", "A\nb\n", Some("A\nb\n")),
            ("a\r\nb\r\n", "x\r\na\r\nb\r\n", "b\r\n", Some("x\r\nb\r\n")),
            ("a\nb\n", "a\nB\n", "a\nC\n", None),
            ("a\n", "a\nx\n", "a\ny\n", None),
            ("a\nb\nc\n", "a\nx\nb\nc\n", "c\n", None),
            ("a\nb\n", "a\nb\nc\n", "a\nb", None),
            ("a\nc\n", "a\nb\nC\n", "a\nb\nc\n", None),
            ("a\nc\n", "A\nb\nc\n", "a\nb\nc\n", None),
            ("\0a\n1\n", "\0a\n2\n", "\0b\n1\n", None),
        ] {
            let found = merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes()).unwrap();
            assert_eq!(found.as_deref(), merged.map(str::as_bytes), "{base:?} {ours:?} {theirs:?}");
        }
    }
}

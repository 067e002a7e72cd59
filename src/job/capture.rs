//! A command's output in bounded memory and bounded disk, however much of it there is.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use memchr::{memchr, memchr_iter, memrchr};

use crate::util::{fs, text};

/// The log keeps this much of the start,
const LOG_HEAD: u64 = 16 << 20;
/// and at least this much of the end.
const LOG_TAIL: usize = 256 << 10;

pub struct Capture {
    inline: usize,
    head: Vec<u8>,
    /// The latest bytes. It grows to twice [`LOG_TAIL`] between trims, so that trimming is rare.
    tail: Vec<u8>,
    bytes: u64,
    newlines: u64,
    log_path: PathBuf,
    /// `None` while all of the output still fits inline.
    log: Option<io::Result<File>>,
}

impl Capture {
    pub fn new(inline: usize, log_path: PathBuf) -> Self {
        let inline = inline.min(LOG_TAIL);
        Self { inline, head: Vec::new(), tail: Vec::new(), bytes: 0, newlines: 0, log_path, log: None }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        if self.log.is_none() && self.tail.len() + chunk.len() > self.inline {
            self.head = self.tail.iter().chain(chunk).take(self.inline / 3).copied().collect();
            self.log = Some(create(&self.log_path, &self.tail));
        }
        let room = LOG_HEAD.saturating_sub(self.bytes) as usize;
        write_log(&mut self.log, &chunk[..chunk.len().min(room)]);
        if self.tail.len() + chunk.len() > 2 * LOG_TAIL {
            self.tail.drain(..self.tail.len().saturating_sub(LOG_TAIL.saturating_sub(chunk.len())));
        }
        self.tail.extend_from_slice(chunk);
        self.bytes += chunk.len() as u64;
        self.newlines += count_newlines(chunk);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn latest_lines(&self) -> String {
        readable(from_line_start(last(&self.tail, 2_000), self.bytes > 2_000))
    }

    /// The text for the model, and the log's path and size if there is one.
    pub fn finish(mut self) -> (String, Option<(PathBuf, u64)>) {
        if self.log.is_none() {
            return (readable(&self.tail), None);
        }
        let unlogged = self.bytes.saturating_sub(LOG_HEAD);
        let ending = last(&self.tail, unlogged as usize);
        let dropped = unlogged - ending.len() as u64;
        if dropped > 0 {
            write_log(&mut self.log, format!("\n[{dropped} bytes were not kept]\n").as_bytes());
        }
        write_log(&mut self.log, ending);

        // Errors and totals come last, so the end gets the larger share.
        let head = memrchr(b'\n', &self.head)
            .filter(|end| *end > self.head.len() / 2)
            .map_or(&*self.head, |end| &self.head[..=end]);
        let tail = from_line_start(last(&self.tail, self.inline - self.head.len()), true);
        let missing = self.bytes - (head.len() + tail.len()) as u64;
        let first = count_newlines(head) + 1;
        let through = (self.newlines - count_newlines(tail)).max(first);
        let (note, log) = match self.log {
            Some(Err(error)) => (format!("; they could not be saved: {error}"), None),
            _ => (String::new(), Some((self.log_path, self.bytes - dropped))),
        };
        let (head, tail) = (readable(head), readable(tail));
        (
            format!(
                "{}\n[lines {first}-{through} left out, {missing} bytes{note}]\n{tail}",
                head.trim_end_matches('\n')
            ),
            log,
        )
    }
}

fn create(path: &Path, so_far: &[u8]) -> io::Result<File> {
    fs::create_private_dir(path.parent().unwrap_or(path))?;
    let mut file = File::create(path)?;
    file.write_all(so_far)?;
    Ok(file)
}

fn write_log(log: &mut Option<io::Result<File>>, bytes: &[u8]) {
    if let Some(Ok(file)) = log
        && let Err(error) = file.write_all(bytes)
    {
        *log = Some(Err(error));
    }
}

fn count_newlines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(count)..]
}

/// Drops the partial line that a cut left at the start, unless that line is most of what there is.
fn from_line_start(bytes: &[u8], was_cut: bool) -> &[u8] {
    memchr(b'\n', bytes).filter(|end| was_cut && *end < bytes.len() / 2).map_or(bytes, |end| &bytes[end + 1..])
}

pub fn readable(bytes: &[u8]) -> String {
    // NUL separates names in the output of `find -print0` and the like, so dropping it would join them.
    let text = String::from_utf8_lossy(bytes).replace('\0', "␀");
    // Of a progress bar, which redraws its line after a carriage return, only the last state is worth its tokens.
    let last_state = |line| match str::rsplit_once(str::trim_end_matches(line, '\r'), '\r') {
        Some((earlier, last)) if earlier.contains(['%', '\x1b']) => last,
        _ => line,
    };
    text::printable(&text.split('\n').map(last_state).collect::<Vec<_>>().join("\n")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(output: &[u8], chunk: usize, inline: usize) -> (String, Option<Vec<u8>>) {
        let folder = tempfile::tempdir().unwrap();
        let mut capture = Capture::new(inline, folder.path().join("logs/job.log"));
        output.chunks(chunk).for_each(|chunk| capture.push(chunk));
        let (text, log) = capture.finish();
        (text, log.map(|(path, _)| std::fs::read(path).unwrap()))
    }

    #[test]
    fn short_output_is_whole_and_needs_no_log() {
        assert_eq!(captured(b"a\n\xff\x1b[1mb\n", 1, 100), ("a\n\u{fffd}b\n".into(), None));
    }

    #[test]
    fn the_gap_names_exactly_the_missing_lines_whatever_the_chunks() {
        let output: String = (1..=1000).map(|n| format!("{n:04}\n")).collect();
        for chunk in [1, 7, 4096, 1 << 20] {
            let (text, log) = captured(output.as_bytes(), chunk, 33);
            assert_eq!(text, "0001\n0002\n[lines 3-996 left out, 4970 bytes]\n0997\n0998\n0999\n1000\n");
            assert_eq!(log.unwrap(), output.as_bytes());
        }
    }

    #[test]
    fn the_log_is_capped_and_keeps_both_ends() {
        let output = [b"first\n".as_slice(), &vec![b'x'; 20 << 20], b"\nlast\n"].concat();
        let (text, log) = captured(&output, 1 << 16, 1000);
        let log = log.unwrap();
        assert!(text.starts_with("first\n") && text.ends_with("\nlast\n") && text.len() < 1100);
        assert!(log.starts_with(b"first\n") && log.ends_with(b"\nlast\n") && log.len() < 17 << 20);
    }
}

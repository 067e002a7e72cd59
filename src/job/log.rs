//! What a background job leaves in its folder: its output, in numbered parts of which the last two are kept, and how
//! it ended. The keeper writes these, so they grow whether or not kitty is running.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::channel::End;
use crate::util::fs;

const PART: u64 = 8 << 20;

pub struct Writer {
    folder: PathBuf,
    file: Option<File>,
    length: u64,
}

/// Positions count from the job's first byte, however much has been dropped.
pub struct Log(pub PathBuf);

impl Writer {
    pub fn new(folder: PathBuf) -> Self {
        fs::create_private_dir(&folder).ok();
        Self { folder, file: None, length: 0 }
    }

    /// On a full disk the output is lost, and the job goes on.
    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (number, used) = (self.length / PART, self.length % PART);
            if used == 0 {
                number.checked_sub(2).map(|old| std::fs::remove_file(part(&self.folder, old)));
                self.file = File::create(part(&self.folder, number)).ok();
            }
            let (fitting, rest) = bytes.split_at(bytes.len().min((PART - used) as usize));
            self.file.iter_mut().for_each(|file| _ = file.write_all(fitting));
            (self.length, bytes) = (self.length + fitting.len() as u64, rest);
        }
    }

    pub fn finish(&self, end: &End) {
        fs::replace(&self.folder.join("end"), &serde_json::to_vec(end).unwrap_or_default(), fs::PRIVATE).ok();
    }
}

impl Log {
    pub fn end(&self) -> Option<End> {
        serde_json::from_slice(&std::fs::read(self.0.join("end")).ok()?).ok()
    }

    /// Bytes of output, as text that is fit to show.
    pub fn plain(bytes: &[u8]) -> String {
        super::capture::readable(bytes)
    }

    /// The positions that can still be read.
    pub fn kept(&self) -> std::ops::Range<u64> {
        let files = self.0.read_dir().into_iter().flatten().flatten();
        let parts = files.filter_map(|file| {
            Some((file.path().file_stem()?.to_str()?.parse::<u64>().ok()?, file.metadata().ok()?.len()))
        });
        parts
            .map(|(number, length)| number * PART..number * PART + length)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0)
    }

    /// Whatever of it is still there.
    pub fn read(&self, range: std::ops::Range<u64>) -> Vec<u8> {
        let read_part = |number: u64| {
            let (start, end) = (range.start.max(number * PART), range.end.min((number + 1) * PART));
            let mut bytes = vec![0; end.saturating_sub(start) as usize];
            File::open(part(&self.0, number))?.read_exact_at(&mut bytes, start % PART).map(|()| bytes)
        };
        (range.start / PART..=range.end / PART)
            .filter_map(|number| io::Result::ok(read_part(number)))
            .flatten()
            .collect()
    }

    /// As text, up to `most` bytes from the end. It says how much from `start` on is left out. Also gives its end.
    pub fn text_from(&self, start: u64, most: u64) -> (String, u64) {
        let kept = self.kept();
        let first = start.max(kept.start).max(kept.end.saturating_sub(most));
        let text = Self::plain(&self.read(first..kept.end));
        (if first > start { format!("[{} earlier bytes left out]\n{text}", first - start) } else { text }, kept.end)
    }
}

fn part(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number}.log"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_parts_go_and_positions_stay() {
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, log) = (Writer::new(folder.path().into()), Log(folder.path().into()));
        writer.push(&vec![b'x'; 3 * PART as usize - 3]);
        writer.push(b"across");
        assert_eq!(log.kept(), 2 * PART..3 * PART + 3);
        assert_eq!(log.text_from(3 * PART - 3, 100), ("across".into(), 3 * PART + 3));
        assert_eq!(log.text_from(0, 4).0, format!("[{} earlier bytes left out]\nross", 3 * PART - 1));
    }
}

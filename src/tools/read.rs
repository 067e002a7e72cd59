use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read as _, Seek};

use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::Xxh3Default;

use super::document::LARGEST_EDITABLE;
use super::{Target, blocking, image};
use crate::policy::Effect;
use crate::protocol::{FileVersion, ToolResult};
use crate::step::{Action, Call, Site, ToolError};
use crate::util::{fs, text};

const USUAL_LINES: u64 = 2000;
const LONGEST_LINE: usize = 4000;

#[derive(Deserialize)]
struct Arguments {
    path: String,
    offset: Option<u64>,
    limit: Option<u64>,
}

struct Read {
    target: Target,
    /// Counted from 1.
    first: u64,
    lines: u64,
}

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let Arguments { path, offset, limit } = serde_json::from_value(arguments)?;
    let lines = limit.filter(|limit| *limit > 0).unwrap_or(USUAL_LINES);
    Ok(Box::new(Read { target: Target::new(path, site)?, first: offset.unwrap_or(1).max(1), lines }))
}

impl Action for Read {
    fn effect(&self) -> Effect {
        Effect::Read(self.target.path.clone())
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("read {}", self.target.path.display()))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        let (budget, cancel) = (call.limits.result_bytes, call.limits.cancel.clone());
        Box::pin(blocking(move || {
            let result = match fs::open_regular(&self.target.path) {
                Ok(file) => self.file(file, budget, &cancel),
                Err(error) if error.kind() == ErrorKind::IsADirectory => self.folder(budget),
                Err(error) if error.kind() == ErrorKind::NotFound => return Err(self.target.missing()),
                Err(error) => Err(error),
            };
            result.map_err(|error| {
                if cancel.is_cancelled() { ToolError::cancelled() } else { self.target.error("read", &error) }
            })
        }))
    }
}

impl Read {
    fn folder(&self, budget: usize) -> io::Result<ToolResult> {
        let entries = self.target.path.read_dir()?.flatten().map(|entry| {
            let slash = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
            format!("{}{slash}\n", entry.file_name().display())
        });
        let mut names: Vec<_> = entries.collect();
        names.sort();
        let mut text = if names.is_empty() { "[the folder is empty]".into() } else { String::new() };
        for (name, number) in names.iter().zip(1..).skip(self.first as usize - 1) {
            if text.len() > budget || number - self.first >= self.lines {
                write!(text, "[{} entries in all; continue with offset {number}]", names.len()).ok();
                break;
            }
            text.push_str(name);
        }
        Ok(ToolResult { text, ..ToolResult::default() })
    }

    fn file(&self, mut file: File, budget: usize, cancel: &CancellationToken) -> io::Result<ToolResult> {
        let size = file.metadata()?.len();
        let mut start = Vec::new();
        file.by_ref().take(8192).read_to_end(&mut start)?;
        file.rewind()?;
        if image::format(&start).is_some() {
            return image::read(file);
        }
        if start.contains(&0) && encoding_rs::Encoding::for_bom(&start).is_none() {
            return Err(io::Error::other(format!(
                "it is binary ({size} bytes); inspect it with a command such as xxd"
            )));
        }
        // Taken before the text, so that a change in between makes an edit refuse rather than pass.
        let digest = (size <= LARGEST_EDITABLE).then(|| digest(&mut file)).transpose()?;
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let text = self.excerpt(BufReader::with_capacity(1 << 16, decoded), budget, cancel)?;
        let file = digest.map(|digest| FileVersion { path: self.target.path.clone(), digest });
        Ok(ToolResult { text, file, ..ToolResult::default() })
    }

    /// Holds one line at a time, and only the start of a long one.
    fn excerpt(&self, mut reader: impl BufRead, budget: usize, cancel: &CancellationToken) -> io::Result<String> {
        let mut number = 1;
        while number < self.first && reader.skip_until(b'\n')? > 0 {
            number += 1;
            if number % 4096 == 0 && cancel.is_cancelled() {
                return Err(ErrorKind::Interrupted.into());
            }
        }
        let (mut text, mut line, mut is_utf8) = (String::new(), Vec::new(), true);
        // A line that was asked for alone may use the whole allowance.
        let longest = if self.lines == 1 { budget } else { LONGEST_LINE.min(budget) };
        while !reader.fill_buf()?.is_empty() {
            if text.len() > budget || number - self.first >= self.lines {
                writeln!(text, "[more follows; continue with offset {number}]").ok();
                break;
            }
            line.clear();
            reader.by_ref().take(longest as u64).read_until(b'\n', &mut line)?;
            let rest = if line.ends_with(b"\n") { 0 } else { reader.skip_until(b'\n')? };
            is_utf8 &= str::from_utf8(&line).err().is_none_or(|error| rest > 0 && error.error_len().is_none());
            let shown = String::from_utf8_lossy(&line);
            write!(text, "{number}\t{}", shown.trim_end_matches('\n').trim_end_matches('\r')).ok();
            if rest > 1 {
                write!(text, " [cut: {rest} more bytes on this line]").ok();
            }
            text.push('\n');
            number += 1;
        }
        if !is_utf8 {
            text.push_str("[not UTF-8: each \u{fffd} stands for bytes that edit keeps but cannot match]\n");
        }
        Ok(match number - 1 {
            _ if !text.is_empty() => text,
            0 => "[the file is empty]".into(),
            total => format!("[the file has only {}]", text::count(total, "line")),
        })
    }
}

fn digest(file: &mut File) -> io::Result<u64> {
    let (mut hasher, mut reader) = (Xxh3Default::new(), BufReader::with_capacity(1 << 16, file));
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    reader.rewind()?;
    Ok(hasher.digest())
}

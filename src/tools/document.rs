//! What `edit` and `write` share: reading a file's text, and putting new text back the way the file had it.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use futures_util::future::BoxFuture;
use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

use super::{Target, blocking};
use crate::config::REDACTED;
use crate::git::diff;
use crate::policy::Effect;
use crate::protocol::{FileVersion, ToolResult};
use crate::step::{Action, Call, ToolError};
use crate::util::fs;

pub const LARGEST_EDITABLE: u64 = 128 << 20;

/// A file's text without its byte-order mark. UTF-16 is held as UTF-8; anything else is its own bytes.
pub struct Document<'a> {
    pub text: Cow<'a, [u8]>,
    bom: &'a [u8],
    encoding: &'static Encoding,
}

impl<'a> Document<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, ToolError> {
        let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (bom, rest) = bytes.split_at(bom_length);
        if encoding == UTF_8 {
            return Ok(Self { text: rest.into(), bom, encoding });
        }
        match encoding.decode_without_bom_handling_and_without_replacement(rest) {
            Some(text) => Ok(Self { text: text.into_owned().into_bytes().into(), bom, encoding }),
            None => {
                Err(ToolError::new("The file is damaged UTF-16, and saving it would lose bytes. Nothing was changed."))
            }
        }
    }

    /// `text` with this file's mark and encoding.
    pub fn encode(&self, text: &[u8]) -> Vec<u8> {
        if self.encoding == UTF_8 {
            return [self.bom, text].concat();
        }
        let to_bytes = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        self.bom.iter().copied().chain(String::from_utf8_lossy(text).encode_utf16().flat_map(to_bytes)).collect()
    }
}

/// A way to get a file's new bytes from its old ones.
pub trait Rewrite: Send + Sync + 'static {
    /// The new bytes, and what to tell the model. `old` is `None` if there is no file.
    fn apply(&self, target: &Target, old: Option<&[u8]>) -> Result<(Vec<u8>, String), ToolError>;
}

pub struct Change<R> {
    pub target: Target,
    pub rewrite: R,
}

struct Plan {
    old: Option<Vec<u8>>,
    new: Vec<u8>,
    report: String,
}

impl<R: Rewrite> Change<R> {
    /// `seen` is the digest of the file as the model last saw it, if it ever did.
    fn plan(&self, seen: Option<u64>) -> Result<Plan, ToolError> {
        let target = &self.target;
        let old = fs::read_bytes(&target.path, LARGEST_EDITABLE).map_err(|error| target.error("change", &error))?;
        if seen.zip(old.as_ref()).is_some_and(|(seen, old)| seen != xxh3_64(old)) {
            let name = &target.name;
            return Err(ToolError::new(format!(
                "{name} has changed since you last read it, so it was left alone. Read it again."
            )));
        }
        let (new, report) = self.rewrite.apply(target, old.as_deref())?;
        let marks = |bytes: &[u8]| memmem::find_iter(bytes, REDACTED).count();
        if marks(&new) > old.as_deref().map_or(0, marks) {
            return Err(ToolError::new(format!(
                "Nothing was changed: {REDACTED} only stands in for a secret, and must not be saved. Edit around it."
            )));
        }
        Ok(Plan { old, new, report })
    }

    /// Writers take turns at `locks`, in any process. A lock in the workspace could be one that the person holds.
    fn commit(&self, seen: Option<u64>, locks: &Path) -> Result<ToolResult, ToolError> {
        let (path, failed) = (&self.target.path, |error| self.target.error("write", &error));
        let folder = path.parent().unwrap_or(path);
        if !folder.exists() {
            // Only a change that will succeed may leave folders behind.
            self.plan(seen)?;
            std::fs::create_dir_all(folder).map_err(failed)?;
        }
        let _turn = fs::lock_folder(locks).map_err(failed)?;
        let Plan { old, new, report } = self.plan(seen)?;
        if old.as_ref() != Some(&new) {
            fs::replace_exactly(path, &new, fs::SHARED).map_err(failed)?;
        }
        let file = Some(FileVersion { path: path.clone(), digest: xxh3_64(&new) });
        Ok(ToolResult { text: report, file, ..ToolResult::default() })
    }
}

impl<R: Rewrite> Action for Change<R> {
    fn effect(&self) -> Effect {
        Effect::Write(self.target.path.clone())
    }

    fn preview(&self, call: &Call) -> Result<String, ToolError> {
        let Plan { old, new, .. } = self.plan(call.limits.seen.get(&self.target.path).copied())?;
        let before = if old.is_some() { call.scope.paths.show(&self.target.path) } else { "/dev/null".into() };
        let old = old.unwrap_or_default();
        let (old, new) = (UTF_8.decode(&old).0.replace("\r\n", "\n"), UTF_8.decode(&new).0.replace("\r\n", "\n"));
        let diff = diff::unified(old.as_bytes(), new.as_bytes()).map_err(anyhow::Error::from)?;
        let after = call.scope.paths.show(&self.target.path);
        Ok(format!("--- {before}\n+++ {after}\n{}", String::from_utf8_lossy(&diff)))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        let seen = call.limits.seen.get(&self.target.path).copied();
        let locks = call.scope.paths.home.join("sessions");
        Box::pin(blocking(move || self.commit(seen, &locks)))
    }
}

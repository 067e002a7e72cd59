use memchr::{memchr_iter, memmem};
use serde::Deserialize;
use serde_json::Value;

use super::Target;
use super::document::{Change, Document, Rewrite};
use crate::step::{Action, Site, ToolError};
use crate::util::text;

#[derive(Deserialize)]
struct Arguments {
    path: String,
    content: String,
}

struct Content(String);

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let Arguments { path, content } = serde_json::from_value(arguments)?;
    if path.ends_with('/') {
        return Err(ToolError::new(format!("{path} names a folder. Give the path of a file.")));
    }
    Ok(Box::new(Change { target: Target::new(path, site)?, rewrite: Content(content) }))
}

impl Rewrite for Content {
    /// The model never sees a file's mark, encoding or line endings, so it cannot be the one to keep them.
    fn apply(&self, target: &Target, old: Option<&[u8]>) -> Result<(Vec<u8>, String), ToolError> {
        let (Self(content), name) = (self, &target.name);
        let lines = text::count(content.lines().count(), "line");
        let Some(old) = old else { return Ok((content.clone().into(), format!("Created {name} ({lines})."))) };
        let document = Document::decode(old)?;
        if str::from_utf8(&document.text).is_err() && !content.is_ascii() {
            return Err(ToolError::new(format!(
                "{name} is not UTF-8, and this would change its encoding or lose characters. Nothing was changed. \
                 Use edit on its ASCII parts, or convert it with iconv."
            )));
        }
        let (endings, crlf) =
            (memchr_iter(b'\n', &document.text).count(), memmem::find_iter(&document.text, "\r\n").count());
        let keeps_crlf = crlf * 2 > endings && !content.contains('\r');
        let content = if keeps_crlf { &content.replace('\n', "\r\n") } else { content };
        let has_mark = encoding_rs::Encoding::for_bom(old).is_some();
        let content = content.strip_prefix('\u{feff}').filter(|_| has_mark).unwrap_or(content);
        let note = if keeps_crlf { ", keeping its CRLF line endings" } else { "" };
        Ok((document.encode(content.as_bytes()), format!("Replaced {name} ({lines}){note}.")))
    }
}

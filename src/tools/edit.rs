use serde::Deserialize;
use serde_json::Value;

use super::document::{Change, Document, Rewrite};
use super::{Target, splice};
use crate::config::REDACTED;
use crate::step::{Action, Site, ToolError};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
struct Edit {
    old_text: String,
    new_text: String,
    replace_all: Option<bool>,
}

struct Edits(Vec<Edit>);

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let Arguments { path, edits } = serde_json::from_value(arguments)?;
    if edits.is_empty() {
        return Err(ToolError::new("edits is empty. Give at least one old_text and new_text."));
    }
    Ok(Box::new(Change { target: Target::new(path, site)?, rewrite: Edits(edits) }))
}

impl Rewrite for Edits {
    fn apply(&self, target: &Target, old: Option<&[u8]>) -> Result<(Vec<u8>, String), ToolError> {
        let document = Document::decode(old.ok_or_else(|| target.missing())?)?;
        let (mut text, mut places) = (None::<Vec<u8>>, Vec::new());
        for (edit, number) in self.0.iter().zip(1..) {
            if edit.old_text.contains(REDACTED) && memchr::memmem::find(&document.text, REDACTED.as_bytes()).is_none() {
                return Err(ToolError::new(format!(
                    "Nothing was changed: the file has a secret where you see {REDACTED}. Edit around it."
                )));
            }
            let current = text.as_deref().unwrap_or(&document.text);
            let done = splice::replace(current, &edit.old_text, &edit.new_text, edit.replace_all == Some(true));
            let done = done.map_err(|miss| {
                let which = if self.0.len() > 1 { format!("in edit {number}, ") } else { String::new() };
                ToolError::new(format!("{} was not changed: {which}{miss}", target.name))
            })?;
            places.push(done.describe());
            text = Some(done.text);
        }
        Ok((document.encode(&text.unwrap_or_default()), format!("Edited {}: {}.", target.name, places.join("; "))))
    }
}

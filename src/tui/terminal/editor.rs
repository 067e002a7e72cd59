//! The person's own editor.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn edit(text: &str, folder: &Path) -> Result<String> {
    let chosen =
        ["VISUAL", "EDITOR"].into_iter().find_map(|name| std::env::var(name).ok().filter(|set| !set.trim().is_empty()));
    let editor = chosen.unwrap_or("vi".into());
    let mut file = tempfile::Builder::new().prefix("prompt-").suffix(".md").tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    // Through the shell, as Git does, since the variable may hold arguments.
    let status = Command::new("/bin/sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status()?;
    ensure!(
        status.success(),
        "{editor} ended with {status}, so the text is as it was. $VISUAL or $EDITOR names the editor"
    );
    let saved = std::fs::read(file.path()).context("cannot read what the editor saved")?;
    Ok(encoding_rs::UTF_8.decode(&saved).0.trim_end().into())
}

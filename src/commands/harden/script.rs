//! Putting a marked block of shell into a hook that may already exist, and taking it out again.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::Change;

const OPEN: &str = "# Added by `kitty harden`, down to its closing line.\n";
const CLOSE: &str = "# End of what `kitty harden` added.\n";
const SHEBANG: &str = "#!/bin/sh\n";
const ASIDE: &str = "before-kitty";

/// Gives the hook at `path` this block, or none. `ending` is what a hook needs when it has nothing else in it.
pub fn merge(path: &Path, block: Option<String>, ending: &str) -> Result<Vec<Change>> {
    let read = |path: &Path| match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    };
    let change = |path: &Path, contents: Option<Vec<u8>>| Change { path: path.into(), contents, is_program: true };
    let (aside, blank) = (path.with_extension(ASIDE), format!("{SHEBANG}{ending}"));
    let chain = format!("{SHEBANG}[ ! -x \"$0.{ASIDE}\" ] || exec \"$0.{ASIDE}\" \"$@\"\n{ending}");

    // The hook as it would be had kitty never touched it.
    let original = match read(path)?.map(without_block) {
        Some(rest) if rest == chain.as_bytes() => read(&aside)?,
        rest => rest.filter(|rest| rest != blank.as_bytes()),
    };
    let Some(block) = block else {
        return Ok(vec![change(path, original), change(&aside, None)]);
    };
    // One that is switched off must stay so, and one in another language cannot take the block.
    let is_on = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
    let (base, moved) = match original.as_deref().map(str::from_utf8) {
        None => (blank.as_str(), None),
        Some(Ok(text)) if is_on && is_shell(text) && !aside.exists() => (text, None),
        Some(_) => {
            (chain.as_str(), Some(Change { is_program: is_on && !aside.exists(), ..change(&aside, original.clone()) }))
        }
    };
    let (first, rest) =
        base.split_at(if base.starts_with("#!") { base.find('\n').map_or(0, |end| end + 1) } else { 0 });
    Ok(moved.into_iter().chain([change(path, Some(format!("{first}{OPEN}{block}{CLOSE}{rest}").into()))]).collect())
}

fn is_shell(script: &str) -> bool {
    let first = script.lines().next().unwrap_or_default();
    !first.starts_with("#!") || first.split([' ', '/']).any(|word| ["sh", "bash", "dash", "zsh"].contains(&word))
}

fn without_block(script: Vec<u8>) -> Vec<u8> {
    let parts = str::from_utf8(&script)
        .ok()
        .and_then(|text| text.split_once(OPEN))
        .and_then(|(before, rest)| Some((before, rest.split_once(CLOSE)?.1)));
    parts.map(|(before, after)| [before, after].concat().into()).unwrap_or(script)
}

//! A task's prompt, from the command line and standard input.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Beyond every model's window.
const LARGEST: u64 = 16 << 20;

/// `None` if there is nothing but white space.
pub fn prompt(words: &[String]) -> Result<Option<String>> {
    let typed = if words == ["-"] { String::new() } else { words.join(" ") };
    let piped = if io::stdin().is_terminal() { String::new() } else { read_all()? };
    let parts: Vec<_> = [typed.as_str(), piped.trim_end()].into_iter().filter(|part| !part.trim().is_empty()).collect();
    Ok((!parts.is_empty()).then(|| parts.join("\n\n")))
}

fn read_all() -> Result<String> {
    let stdin = io::stdin();
    // Giving up on a slow producer would drop its input silently, so this only explains the wait.
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec { tv_sec: 2, tv_nsec: 0 })) == Ok(0) {
        super::tell("Waiting for piped input. If none is coming, run kitty with </dev/null.");
    }
    let mut bytes = Vec::new();
    stdin.take(LARGEST + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    ensure!(
        bytes.len() as u64 <= LARGEST,
        "the piped input is over 16 MB; save it to a file and name that in the prompt"
    );
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    ensure!(!text.contains('\0'), "the piped input is binary; save it to a file and name that in the prompt");
    Ok(text.into_owned())
}

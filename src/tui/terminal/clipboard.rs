//! Copying, on this machine and over SSH.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Terminals drop a longer sequence, or stall on it.
const LARGEST: usize = 4 << 20;
/// Not the person's `PATH`, which can hold folders that an agent writes.
const SYSTEM_PATH: &str = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin";
/// A variable that shows where kitty runs, and the program that fills the clipboard there.
const HELPERS: [(&str, &[&str]); 4] = [
    ("TMUX", &["tmux", "load-buffer", "-w", "-"]),
    ("WAYLAND_DISPLAY", &["wl-copy"]),
    ("DISPLAY", &["xclip", "-selection", "clipboard"]),
    ("__CFBundleIdentifier", &["pbcopy"]),
];

/// The terminal's own sequence (OSC 52) crosses SSH. tmux and some local terminals ignore it, so helpers run too.
pub fn copy(text: String) -> Result<()> {
    ensure!(text.len() <= LARGEST, "that is over 4 MB, too much to copy; /export saves the session to a file");
    super::send(&format!("\x1b]52;c;{}\x07", STANDARD.encode(&text)))?;
    std::thread::spawn(move || {
        for (_, words) in HELPERS.iter().filter(|(variable, _)| std::env::var_os(variable).is_some()) {
            let mut helper = Command::new(words[0]);
            helper.args(&words[1..]).env("PATH", SYSTEM_PATH);
            let Ok(mut child) = helper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() else {
                continue;
            };
            child.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
            child.wait().ok();
        }
    });
    Ok(())
}

//! Taking over the terminal, talking to it, and giving it back.

mod canvas;
mod clipboard;
mod editor;
pub mod input;
mod paint;
pub mod restorer;
pub mod signals;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use canvas::Canvas;
use paint::Painter;
use restorer::Restorer;
use rustix::termios::{self, OptionalActions, Termios};

/// The alternate screen, with no wrapping at its edge, bracketed paste and reports of focus.
const ENTER: &str = "\x1b[?1049h\x1b[?7l\x1b[?2004h\x1b[?1004h";
/// Clicks, the wheel and drags. Plain motion is left out, since it would wake an idle workbench.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";
const LEAVE: &str =
    "\x1b[?2026l\x1b[?1006l\x1b[?1002l\x1b[?1000l\x1b[?1004l\x1b[?2004l\x1b[?7h\x1b[m\x1b[?1049l\x1b[?25h";

/// Restores the terminal when dropped, by a panic too. Its [`Restorer`] covers the exits that run no code.
pub struct Screen {
    painter: Painter,
    shell_modes: Termios,
    has_mouse: bool,
    _restorer: Option<Restorer>,
}

impl Screen {
    pub fn open(crashes: &Path, has_mouse: bool) -> Result<Self> {
        let shell_modes = termios::tcgetattr(io::stdout()).context("cannot use this terminal")?;
        let mut screen =
            Self { painter: Painter::default(), shell_modes, has_mouse, _restorer: Restorer::start(crashes).ok() };
        screen.enter().context("cannot use this terminal")?;
        Ok(screen)
    }

    /// A blank frame of the terminal's size.
    pub fn canvas(&mut self, background: ratatui::style::Style) -> Canvas {
        // A serial line, or a container's terminal just after it starts, has no size.
        let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        let (columns, rows) = size.map_or((80, 24), |size| (size.ws_col, size.ws_row));
        self.painter.canvas(columns, rows, background)
    }

    /// Sends only what differs from the last frame, which may be nothing.
    pub fn show(&mut self, canvas: Canvas) -> io::Result<()> {
        send(self.painter.changes(canvas))
    }

    /// Forgets what is on the screen, so that the next frame is drawn whole.
    pub fn repaint(&mut self) {
        self.painter = Painter::default();
    }

    pub fn has_mouse(&self) -> bool {
        self.has_mouse
    }

    pub fn use_mouse(&mut self, has_mouse: bool) -> io::Result<()> {
        self.has_mouse = has_mouse;
        send(if has_mouse { MOUSE_ON } else { MOUSE_OFF })
    }

    /// Rings the bell, after a desktop notice if one is given. Those words are never a model's.
    pub fn alert(&self, notice: Option<&'static str>) -> io::Result<()> {
        send(&notice.map_or("\x07".into(), |notice| format!("\x1b]9;{notice}\x1b\\\x07")))
    }

    pub fn copy(&self, text: String) -> Result<()> {
        clipboard::copy(text)
    }

    /// Lets the person change `text` in their own editor. Its file is made in `folder`.
    pub fn edit(&mut self, text: &str, folder: &Path) -> Result<String> {
        // When the editor is suspended, kitty must stop with it, or the shell would never get the terminal back.
        let stops_too =
            signal_hook::flag::register_conditional_default(signal_hook::consts::SIGTSTP, Arc::new(true.into()))?;
        let edited = self.lend(|| editor::edit(text, folder));
        signal_hook::low_level::unregister(stops_too);
        edited?
    }

    /// Returns once the shell has brought kitty back.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.lend(|| signal_hook::low_level::raise(signal_hook::consts::SIGSTOP))?
    }

    fn lend<T>(&mut self, borrower: impl FnOnce() -> T) -> io::Result<T> {
        self.leave()?;
        let outcome = borrower();
        self.enter().map(|()| outcome)
    }

    fn enter(&mut self) -> io::Result<()> {
        let mut raw = self.shell_modes.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdout(), OptionalActions::Now, &raw)?;
        self.repaint();
        send(&[ENTER, if self.has_mouse { MOUSE_ON } else { "" }].concat())
    }

    fn leave(&self) -> io::Result<()> {
        let sent = send(LEAVE);
        termios::tcsetattr(io::stdout(), OptionalActions::Now, &self.shell_modes)?;
        sent
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.leave().ok();
    }
}

fn send(sequence: &str) -> io::Result<()> {
    // Standard output's own buffer would cut a frame in two at its last line feed.
    let mut rest = sequence.as_bytes();
    while !rest.is_empty() {
        rest = &rest[rustix::io::retry_on_intr(|| rustix::io::write(rustix::stdio::stdout(), rest))?..];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    /// It runs itself again in a pseudo-terminal, and panics there.
    #[test]
    fn a_panic_restores_the_terminal() {
        if std::env::var_os("IN_TERMINAL").is_some() {
            let _screen = Screen::open(Path::new("no-such-test"), true).unwrap();
            panic!("on purpose");
        }
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.arg("a_panic_restores_the_terminal");
        command.env("IN_TERMINAL", "1");
        let modes = pty.master.get_termios();
        assert!(!pty.slave.spawn_command(command).unwrap().wait().unwrap().success());
        assert_eq!(pty.master.get_termios(), modes);
        drop(pty.slave);
        let mut sent = Vec::new();
        pty.master.try_clone_reader().unwrap().read_to_end(&mut sent).ok();
        let sent = String::from_utf8_lossy(&sent);
        assert!(sent.split_once(ENTER).is_some_and(|(_, after)| after.contains(LEAVE)), "{sent:?}");
    }
}

//! Taking over the terminal, and giving it back.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;

use anyhow::{Context, Result};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, style};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;

use super::restorer::Restorer;

/// Restores the terminal when dropped, by a panic too. Its [`Restorer`] covers the exits that run no code.
pub struct Screen {
    terminal: ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    _restorer: Option<Restorer>,
}

impl Screen {
    pub fn open(crashes: &Path) -> Result<Self> {
        let restorer = Restorer::start(crashes).ok();
        let terminal = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        let screen = Self { terminal, _restorer: restorer };
        enter().context("cannot use this terminal")?;
        Ok(screen)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(render).map(drop)
    }

    /// Returns once the shell has brought kitty back.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave()?;
        signal_hook::low_level::raise(signal_hook::consts::SIGSTOP)?;
        enter()?;
        self.repaint()
    }

    /// Forgets what is on the screen, so that the next frame is drawn whole.
    pub fn repaint(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave().ok();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)
}

fn leave() -> io::Result<()> {
    let reset = reset_modes(&mut io::stdout());
    terminal::disable_raw_mode().and(reset)
}

pub fn reset_modes(out: &mut impl Write) -> io::Result<()> {
    execute!(out, DisableBracketedPaste, style::ResetColor, LeaveAlternateScreen, cursor::Show)
}

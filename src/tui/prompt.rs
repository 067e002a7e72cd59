//! The prompt box.

use crossterm::event::KeyEvent;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};
use tui_textarea::{TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use crate::util::text;

const MOST_ROWS: usize = 8;
/// Marks the caret's cell while the text area draws, so that the terminal's own cursor can be put there.
const CARET: Modifier = Modifier::RAPID_BLINK;

pub struct Prompt(TextArea<'static>);

impl Default for Prompt {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::Glyph);
        area.set_cursor_line_style(Style::new());
        area.set_cursor_style(CARET.into());
        area.set_placeholder_text("Describe a task, or type /help");
        Self(area)
    }
}

impl Prompt {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self) -> String {
        self.0.lines().join("\n")
    }

    pub fn take(&mut self) -> String {
        let text = self.text();
        self.clear();
        text
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn key(&mut self, key: KeyEvent) {
        self.0.input(key);
    }

    pub fn insert(&mut self, pasted: &str) {
        self.0.insert_str(text::printable(pasted));
    }

    pub fn height(&self, width: u16) -> u16 {
        let rows = self.0.lines().iter().take(MOST_ROWS).map(|line| line.width() / usize::from(width.max(1)) + 1);
        rows.sum::<usize>().min(MOST_ROWS) as u16
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        frame.render_widget(&self.0, area);
        // Input methods compose at the real cursor.
        if let Some(caret) = area.positions().find(|cell| frame.buffer_mut()[*cell].modifier.contains(CARET)) {
            frame.buffer_mut()[caret].modifier.remove(CARET);
            frame.set_cursor_position(caret);
        }
    }
}

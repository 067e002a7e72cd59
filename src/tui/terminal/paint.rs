//! Turning frames into the few bytes that take a terminal from one to the next.

use std::fmt::Write;
use std::ops::Range;

use ratatui::layout::{Position, Rect};
use ratatui::style::{Modifier, Style};

use super::canvas::{Canvas, Cell, Glyph, Ink, Pen};

/// No screen is larger, and a terminal that claims to be must not exhaust memory.
const LONGEST_SIDE: u16 = 2000;
const MOST_CLUSTERS: usize = 2000;
/// Writing this many cells again is shorter than jumping over them.
const SHORT_GAP: usize = 6;
/// A scroll must spare at least this many rows from being drawn.
const WORTH_SCROLLING: usize = 4;
const UNKNOWN: Cell = Cell { glyph: Glyph::UNKNOWN, pen: Pen::PLAIN };

/// The terminal shows a frame only once it is whole, and no cursor moves about meanwhile.
const OPEN: &str = "\x1b[?2026h\x1b[?25l";
const CLOSE: &str = "\x1b[?2026l";

#[derive(Default)]
pub struct Painter {
    shown: Canvas,
    spare: Vec<Cell>,
    /// `None` while it is not known.
    pen: Option<Pen>,
    out: String,
}

impl Painter {
    pub fn canvas(&mut self, columns: u16, rows: u16, background: Style) -> Canvas {
        if self.shown.clusters.len() > MOST_CLUSTERS {
            *self = Self::default();
        }
        let area = Rect::new(0, 0, columns.min(LONGEST_SIDE), rows.min(LONGEST_SIDE));
        let (cells, clusters) = (std::mem::take(&mut self.spare), std::mem::take(&mut self.shown.clusters));
        let mut canvas = Canvas { area, caret: None, cells, clusters };
        canvas.cells.resize(area.area() as usize, UNKNOWN);
        canvas.clear(area, background);
        canvas
    }

    /// Nothing at all if the frame is the same as the last.
    pub fn changes(&mut self, next: Canvas) -> &str {
        self.out.clear();
        self.out.push_str(OPEN);
        if self.shown.area != next.area {
            self.shown.cells = vec![UNKNOWN; next.cells.len()];
        }
        let width = usize::from(next.area.width);
        let row = |y: usize| y * width..(y + 1) * width;
        let mut is_stale =
            Vec::from_iter((0..next.area.height.into()).map(|y| self.shown.cells[row(y)] != next.cells[row(y)]));
        self.scroll(&next.cells, width, &mut is_stale);
        (0..is_stale.len()).filter(|y| is_stale[*y]).for_each(|y| self.paint_row(&next, row(y), y as u16));
        let is_same = self.out.len() == OPEN.len() && self.shown.caret == next.caret;
        if let Some(caret) = next.caret {
            self.move_to(caret);
            self.out.push_str("\x1b[?25h");
        }
        self.out.push_str(CLOSE);
        self.spare = std::mem::replace(&mut self.shown, next).cells;
        if is_same { "" } else { &self.out }
    }

    /// When text has moved up, as it does while it streams in, the terminal moves it and only the new rows are sent.
    fn scroll(&mut self, next: &[Cell], width: usize, is_stale: &mut [bool]) {
        let (old, new): (Vec<_>, Vec<_>) = (self.shown.cells.chunks(width).collect(), next.chunks(width).collect());
        let stale: Vec<_> = (0..new.len()).filter(|y| is_stale[*y]).collect();
        let has_moved = |y: usize, by: usize| old.get(y + by) == Some(&new[y]);
        // The first few rows that differ show how far it went, and then the rest are counted.
        let is_likely = |by: &usize| {
            stale.iter().take(WORTH_SCROLLING).filter(|y| has_moved(**y, *by)).count() >= WORTH_SCROLLING - 1
        };
        let Some(by) = (1..new.len() / 2).find(is_likely) else { return };
        let moved: Vec<_> = stale.iter().copied().filter(|y| has_moved(*y, by)).collect();
        if moved.len() < WORTH_SCROLLING {
            return;
        }
        let (top, end) = (moved[0], moved[moved.len() - 1] + by + 1);
        is_stale[top..end].fill(true);
        moved.iter().for_each(|y| is_stale[*y] = false);
        write!(self.out, "\x1b[{};{end}r\x1b[{end};1H{}\x1b[r", top + 1, "\n".repeat(by)).ok();
        self.shown.cells.copy_within((top + by) * width..end * width, top * width);
        self.shown.cells[(end - by) * width..end * width].fill(UNKNOWN);
    }

    fn paint_row(&mut self, next: &Canvas, row: Range<usize>, y: u16) {
        // Where the terminal's cursor is known to be.
        let mut at = None;
        for index in row.clone() {
            let cell = next.cells[index];
            if cell == self.shown.cells[index] || cell.glyph == Glyph::COVERED {
                continue;
            }
            let is_plain = |skipped: &Cell| skipped.glyph.is_surely_narrow() && Some(skipped.pen) == self.pen;
            match at.map(|at| &next.cells[at..index]).filter(|gap| gap.len() <= SHORT_GAP && gap.iter().all(is_plain)) {
                Some(gap) => gap.iter().for_each(|skipped| next.spell(skipped.glyph, &mut self.out)),
                None => self.move_to(Position::new((index - row.start) as u16, y)),
            }
            self.change_pen(cell.pen);
            // A terminal that takes a wide glyph for a narrow one must not be left with the old second cell.
            if next.cells.get(index + 1).is_some_and(|after| after.glyph == Glyph::COVERED) {
                self.out.push_str("\x1b[2X");
            }
            next.spell(cell.glyph, &mut self.out);
            at = cell.glyph.is_surely_narrow().then_some(index + 1);
        }
    }

    fn move_to(&mut self, Position { x, y }: Position) {
        write!(self.out, "\x1b[{};{}H", y + 1, x + 1).ok();
    }

    fn change_pen(&mut self, pen: Pen) {
        const CODES: [(Modifier, &str); 6] = [
            (Modifier::BOLD, "1;"),
            (Modifier::DIM, "2;"),
            (Modifier::ITALIC, "3;"),
            (Modifier::UNDERLINED, "4;"),
            (Modifier::REVERSED, "7;"),
            (Modifier::CROSSED_OUT, "9;"),
        ];
        let old = self.pen.replace(pen);
        if old == Some(pen) {
            return;
        }
        // Anything is taken away by starting afresh.
        let keeps = |old: Ink, new: Ink| new != Ink::DEFAULT || old == Ink::DEFAULT;
        let old =
            old.filter(|old| pen.attributes.contains(old.attributes) && keeps(old.fg, pen.fg) && keeps(old.bg, pen.bg));
        self.out.push_str(if old.is_some() { "\x1b[" } else { "\x1b[0;" });
        let old = old.unwrap_or(Pen::PLAIN);
        self.out.extend(
            CODES
                .iter()
                .filter(|(attribute, _)| (pen.attributes - old.attributes).contains(*attribute))
                .map(|(_, code)| *code),
        );
        for (colour, _, base) in
            [(pen.fg, old.fg, 30), (pen.bg, old.bg, 40)].into_iter().filter(|(new, old, _)| new != old)
        {
            select(colour, base, &mut self.out);
        }
        self.out.pop();
        self.out.push('m');
    }
}

fn select(ink: Ink, base: u8, out: &mut String) {
    match ink.0.to_be_bytes() {
        [Ink::RGB, red, green, blue] => write!(out, "{};2;{red};{green};{blue};", base + 8),
        [Ink::INDEXED, .., index] => write!(out, "{};5;{index};", base + 8),
        [Ink::NAMED, .., index] => write!(out, "{};", base + index % 8 + index / 8 * 60),
        _ => Ok(()),
    }
    .ok();
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use ratatui::style::Color;

    use super::*;
    use crate::tui::text::Row;

    #[test]
    fn a_terminal_ends_up_the_same_by_changes_as_by_whole_frames() {
        let (words, mut random) = (["a", "word ", "中文", "e\u{301}", "─", "  "], fastrand::Rng::with_seed(9));
        let styles = [
            Style::new(),
            Style::new().bold(),
            Style::new().red().on_blue(),
            Style::new().fg(Color::Rgb(1, 2, 3)).italic(),
        ];
        let terminal = || vt100::Parser::new(NonZeroU16::new(14).unwrap(), NonZeroU16::new(20).unwrap(), 0);
        let (mut painter, mut gradual, mut rows, mut scrolls) =
            (Painter::default(), terminal(), vec![Row::default(); 14], 0);
        for _ in 0..400 {
            let parts = (0..random.usize(..9))
                .map(|_| (words[random.usize(..words.len())], styles[random.usize(..styles.len())]));
            let new =
                parts.collect::<Vec<_>>().into_iter().fold(Row::default(), |row, (word, style)| row.with(word, style));
            rows.remove(random.usize(..14));
            rows.insert(random.usize(10..14), new);
            let cover = Rect::new(random.u16(..20), random.u16(..40), 3, 2);
            let draw = |painter: &mut Painter, terminal: &mut vt100::Parser| {
                let mut canvas = painter.canvas(20, 14, Style::new().on_black());
                rows.iter().zip(canvas.area.rows()).for_each(|(row, line)| row.paint(&mut canvas, line));
                canvas.clear(cover, Style::new().on_green());
                let changes = painter.changes(canvas);
                terminal.process(changes.as_bytes());
                changes.contains('\n')
            };
            let mut whole = terminal();
            scrolls += usize::from(draw(&mut painter, &mut gradual));
            draw(&mut Painter::default(), &mut whole);
            let shown = |terminal: &vt100::Parser| Vec::from_iter(terminal.screen().rows_formatted(0, 20));
            assert_eq!(shown(&gradual), shown(&whole));
        }
        assert!(scrolls > 50, "{scrolls}");
    }
}

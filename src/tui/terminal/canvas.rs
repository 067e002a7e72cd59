//! One frame's cells.
//!
//! ratatui's own buffer spends most of a frame on comparing and clearing strings. These cells are plain numbers.

use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Modifier, Style};

/// The first glyph that is no character. It and those after it are places in the table of clusters.
const FIRST_CLUSTER: u32 = char::MAX as u32 + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub glyph: Glyph,
    pub pen: Pen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Glyph(u32);

impl Glyph {
    pub const SPACE: Self = Self(b' ' as u32);
    /// The second cell of a wide glyph.
    pub const COVERED: Self = Self(0);
    /// What the terminal shows here is not known.
    pub const UNKNOWN: Self = Self(1);

    /// Terminals disagree on the width of most others.
    pub fn is_surely_narrow(self) -> bool {
        matches!(self.0, 0x20..0x7f | 0x2500..0x2580)
    }
}

/// A colour, as the numbers that select it: the kind in the top byte, then red, green and blue, or an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ink(pub u32);

impl Ink {
    pub const DEFAULT: Self = Self(0);
    pub const NAMED: u8 = 1;
    pub const INDEXED: u8 = 2;
    pub const RGB: u8 = 3;
}

impl From<Color> for Ink {
    fn from(colour: Color) -> Self {
        use Color::*;
        const NAMED: [Color; 16] = [
            Black,
            Red,
            Green,
            Yellow,
            Blue,
            Magenta,
            Cyan,
            Gray,
            DarkGray,
            LightRed,
            LightGreen,
            LightYellow,
            LightBlue,
            LightMagenta,
            LightCyan,
            White,
        ];
        Self(u32::from_be_bytes(match colour {
            Rgb(red, green, blue) => [Self::RGB, red, green, blue],
            Indexed(index) => [Self::INDEXED, 0, 0, index],
            _ => {
                NAMED.iter().position(|named| *named == colour).map_or([0; 4], |index| [Self::NAMED, 0, 0, index as u8])
            }
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pen {
    pub fg: Ink,
    pub bg: Ink,
    pub attributes: Modifier,
}

impl Pen {
    pub const PLAIN: Self = Self { fg: Ink::DEFAULT, bg: Ink::DEFAULT, attributes: Modifier::empty() };

    fn under(self, style: Style) -> Self {
        Self {
            fg: style.fg.map_or(self.fg, Ink::from),
            bg: style.bg.map_or(self.bg, Ink::from),
            attributes: self.attributes | style.add_modifier,
        }
    }
}

#[derive(Default)]
pub struct Canvas {
    pub area: Rect,
    /// Where the terminal's own cursor goes, since that is where an input method composes.
    pub caret: Option<Position>,
    pub(super) cells: Vec<Cell>,
    /// The graphemes of more than one character. It is handed from frame to frame, so that their glyphs stay equal.
    pub(super) clusters: Vec<String>,
}

impl Canvas {
    /// Blanks `area`, for something that lies over what has been drawn.
    pub fn clear(&mut self, area: Rect, style: Style) {
        for line in area.intersection(self.area).rows().filter(|line| line.width > 0) {
            let start = self.index(line.as_position());
            let end = start + usize::from(line.width);
            [start, end].into_iter().for_each(|edge| self.split_at(edge));
            self.cells[start..end].fill(Cell { glyph: Glyph::SPACE, pen: Pen::PLAIN.under(style) });
        }
    }

    /// One grapheme, or a run of ASCII. `style` is laid over the first cell's own. They must be inside the canvas.
    pub fn put(&mut self, at: Position, text: &str, width: usize, style: Style) {
        let start = self.index(at);
        [start, start + width].into_iter().for_each(|edge| self.split_at(edge));
        let (pen, mut characters) = (self.cells[start].pen.under(style), text.chars());
        if text.is_ascii() {
            let cells = self.cells[start..start + width].iter_mut().zip(text.bytes());
            return cells.for_each(|(cell, byte)| *cell = Cell { glyph: Glyph(byte.into()), pen });
        }
        self.cells[start..start + width].fill(Cell { glyph: Glyph::COVERED, pen });
        self.cells[start].glyph = match (characters.next(), characters.next()) {
            (Some(only), None) => Glyph(only.into()),
            _ => self.cluster(text),
        };
    }

    /// Lays `style` over the first line of `area`, which must be inside the canvas, and blank.
    pub fn tint(&mut self, area: Rect, style: Style) {
        let start = self.index(area.as_position());
        if let cells @ [_, ..] = &mut self.cells[start..start + usize::from(area.width)] {
            cells.fill(Cell { glyph: Glyph::SPACE, pen: cells[0].pen.under(style) });
        }
    }

    pub(super) fn spell(&self, glyph: Glyph, out: &mut String) {
        match char::from_u32(glyph.0) {
            Some(character) => out.push(character),
            None => out.push_str(&self.clusters[(glyph.0 - FIRST_CLUSTER) as usize]),
        }
    }

    fn index(&self, at: Position) -> usize {
        usize::from(at.y) * usize::from(self.area.width) + usize::from(at.x)
    }

    /// Blanks a wide glyph that lies across this edge, since half of one cannot be shown.
    fn split_at(&mut self, edge: usize) {
        let is_covered = |cell: &&Cell| cell.glyph == Glyph::COVERED;
        if let after @ 1.. = self.cells[edge..].iter().take_while(is_covered).count() {
            let before = self.cells[..edge].iter().rev().take_while(is_covered).count() + 1;
            self.cells[edge - before..edge + after].iter_mut().for_each(|cell| cell.glyph = Glyph::SPACE);
        }
    }

    fn cluster(&mut self, grapheme: &str) -> Glyph {
        let index = self.clusters.iter().position(|known| known == grapheme).unwrap_or_else(|| {
            self.clusters.push(grapheme.into());
            self.clusters.len() - 1
        });
        Glyph(FIRST_CLUSTER + index as u32)
    }
}

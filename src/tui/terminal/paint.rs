//! Turning frames into the fewest bytes that a terminal needs to show them.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell, CellWidth};
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Modifier, Style};

/// No screen is larger, and a terminal that claims to be must not exhaust memory.
const LONGEST_SIDE: u16 = 2000;

/// One frame, while it is drawn.
pub struct Canvas {
    pub cells: Buffer,
    /// Where the terminal's own cursor goes, since that is where an input method composes.
    pub caret: Option<Position>,
}

impl Canvas {
    /// Blanks `area`, for something that lies over what has been drawn.
    pub fn clear(&mut self, area: Rect, style: Style) {
        let area = area.intersection(self.cells.area);
        for position in area.positions() {
            self.cells[position] = Cell::EMPTY;
            self.cells[position].set_style(style);
            // A wide character just to the left would cover this cell.
            if let Some(left) =
                position.x.checked_sub(1).filter(|_| position.x == area.x).map(|x| &mut self.cells[(x, position.y)])
                && left.cell_width() > 1
            {
                left.set_symbol(" ");
            }
        }
    }
}

#[derive(Default)]
pub struct Painter {
    shown: Buffer,
    spare: Buffer,
    caret: Option<Position>,
    out: String,
}

impl Painter {
    pub fn canvas(&mut self, columns: u16, rows: u16, background: Style) -> Canvas {
        let (mut cells, mut blank) = (std::mem::take(&mut self.spare), Cell::EMPTY);
        blank.set_style(background);
        cells.resize(Rect::new(0, 0, columns.min(LONGEST_SIDE), rows.min(LONGEST_SIDE)));
        cells.content.fill(blank);
        Canvas { cells, caret: None }
    }

    /// What takes the terminal from the last frame to this one.
    pub fn changes(&mut self, Canvas { cells, caret }: Canvas) -> &str {
        const OPEN: &str = "\x1b[?2026h\x1b[?25l";
        let out = &mut self.out;
        out.clear();
        out.push_str(OPEN);
        if self.shown.area != cells.area {
            out.push_str("\x1b[m\x1b[2J");
            self.shown = Buffer::empty(cells.area);
        }
        let (mut at, mut pen) = (None, None);
        for (x, y, cell) in self.shown.diff_iter(&cells) {
            if at != Some((x, y)) {
                move_to(out, Position { x, y });
            }
            if pen.replace((cell.fg, cell.bg, cell.modifier)) != Some((cell.fg, cell.bg, cell.modifier)) {
                change_pen(out, cell);
            }
            out.push_str(cell.symbol());
            // Terminals disagree on the width of some characters, and an error must not spread along the row.
            at = is_surely_narrow(cell.symbol()).then_some((x + 1, y));
        }
        self.spare = std::mem::replace(&mut self.shown, cells);
        if std::mem::replace(&mut self.caret, caret) == caret && out.len() == OPEN.len() {
            return "";
        }
        if let Some(caret) = caret {
            move_to(out, caret);
            out.push_str("\x1b[?25h");
        }
        out.push_str("\x1b[?2026l");
        out
    }
}

fn is_surely_narrow(symbol: &str) -> bool {
    symbol.len() == 1 || symbol == "─"
}

fn move_to(out: &mut String, Position { x, y }: Position) {
    write!(out, "\x1b[{};{}H", y + 1, x + 1).ok();
}

fn change_pen(out: &mut String, cell: &Cell) {
    const CODES: [(Modifier, &str); 6] = [
        (Modifier::BOLD, ";1"),
        (Modifier::DIM, ";2"),
        (Modifier::ITALIC, ";3"),
        (Modifier::UNDERLINED, ";4"),
        (Modifier::REVERSED, ";7"),
        (Modifier::CROSSED_OUT, ";9"),
    ];
    const NAMED: [Color; 16] = {
        use Color::*;
        [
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
        ]
    };
    out.push_str("\x1b[0");
    out.extend(CODES.iter().filter(|(modifier, _)| cell.modifier.contains(*modifier)).map(|(_, code)| *code));
    for (colour, base) in [(cell.fg, 30), (cell.bg, 40)] {
        match colour {
            Color::Rgb(red, green, blue) => write!(out, ";{};2;{red};{green};{blue}", base + 8),
            Color::Indexed(index) => write!(out, ";{};5;{index}", base + 8),
            _ => match NAMED.iter().position(|named| *named == colour) {
                Some(index) => write!(out, ";{}", base + index % 8 + index / 8 * 60),
                None => Ok(()),
            },
        }
        .ok();
    }
    out.push('m');
}

//! Dialogs. They form a stack over the panes, and the topmost has the keys.

mod ask;
mod form;
mod page;
mod picker;
mod waiting;

pub use ask::Ask;
pub use form::{Field, Form};
pub use page::Page;
pub use picker::{Entry, Picker};
use ratatui::layout::Rect;
use ratatui::style::Style;
pub use waiting::Waiting;

use super::component::{cut_top, inset};
use super::look::{Role, Theme};
use super::terminal::Canvas;
use super::text::{Breaks, Row};

/// The width of a dialog's contents on a screen that has the room.
const USUAL_WIDTH: u16 = 84;

/// How wide the contents of a box in `area` can be.
fn inner_width(area: Rect, wanted: u16) -> u16 {
    wanted.min(area.width.saturating_sub(4))
}

/// Draws a box for contents of this size, and returns where they go. Its top stays put as its height changes.
fn frame(canvas: &mut Canvas, area: Rect, (width, height): (u16, u16), title: &str, theme: &Theme) -> Rect {
    let (width, height) = (inner_width(area, width) + 4, height.saturating_add(2).min(area.height));
    let top = (area.height.saturating_sub(16) / 4).min(area.height - height);
    let outer =
        Rect::new(area.x + area.width.saturating_sub(width) / 2, area.y + top, width, height).intersection(area);
    canvas.clear(outer, theme[Role::Text].patch(theme[Role::Dialog]));
    let (border, across) = (theme[Role::Accent], usize::from(outer.width.saturating_sub(2)));
    for line in outer.rows() {
        let row = if line.y == outer.y {
            let title = Row::of("─ ", border).with(title, theme[Role::Heading]).with(" ", border).clipped(across);
            let rest = "─".repeat(across - title.width());
            Row::of("╭", border).then(&title).with(&rest, border).with("╮", border)
        } else if line.bottom() == outer.bottom() {
            Row::of(&format!("╰{}╯", "─".repeat(across)), border)
        } else {
            Row::of("│", border).with(&" ".repeat(across), Style::new()).with("│", border)
        };
        row.paint(canvas, line);
    }
    let mut inner = inset(inset(outer));
    cut_top(&mut inner, 1);
    Rect { height: inner.height.saturating_sub(1), ..inner }
}

/// Sentences, wrapped.
fn paragraph(text: &str, width: u16, style: Style) -> Vec<Row> {
    text.lines().flat_map(|line| Row::of(line, style).wrap(width.max(1).into(), Breaks::BetweenWords)).collect()
}

/// Paints rows at the top of `area`, which is left with the rest.
fn paint_all(rows: &[Row], canvas: &mut Canvas, area: &mut Rect) {
    rows.iter().for_each(|row| row.paint(canvas, cut_top(area, 1)));
}

//! Cards in dependency order, with the critical path picked out.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::feed::Loaded;
use super::kanban::{ink, role};
use crate::board::{self, Card};
use crate::tui::component::{cut_top, inset};
use crate::tui::list::List;
use crate::tui::look::{Role, Theme};
use crate::tui::terminal::Canvas;
use crate::tui::text::Row;
use crate::util::text;

const DEEPEST_INDENT: usize = 8;
const MOST_PREREQUISITES_NAMED: usize = 2;

/// `places` are those of the cards to list.
pub fn draw(list: &mut List, canvas: &mut Canvas, mut area: Rect, loaded: &Loaded, places: &[usize], theme: &Theme) {
    let (cards, path, line) = (&loaded.sight.view.cards, &loaded.critical_path, inset(cut_top(&mut area, 2)));
    let steps = Vec::from_iter(path.iter().take(usize::from(line.width) / 8).map(ToString::to_string));
    let heading = match path.len() {
        0 => Row::of("Nothing is left to do.", theme[Role::Muted]),
        count => Row::of(&format!("┃ Critical path, {}: ", text::count(count, "task")), theme[Role::Warning])
            .with(&steps.join(" → "), theme[Role::Muted]),
    };
    heading.clipped(line.width.into()).paint(canvas, line);
    let chosen = list.cursor.and_then(|at| places.get(at)).map(|place| &cards[*place].task);
    list.draw(canvas, area, places.len(), theme, |at, width| {
        let Card { task, status, depth, .. } = &cards[places[at]];
        // Which way it is tied to the card under the cursor.
        let tie = match chosen {
            Some(chosen) if chosen.after.binary_search(&task.id).is_ok() => "↑",
            Some(chosen) if task.after.binary_search(&chosen.id).is_ok() => "↓",
            _ => " ",
        };
        let (named, more) = task.after.split_at(task.after.len().min(MOST_PREREQUISITES_NAMED));
        let after = match more.len() {
            _ if named.is_empty() => String::new(),
            0 => format!(" after {}", board::list(named)),
            more => format!(" after {} +{more}", board::list(named)),
        };
        let left = Row::of(if loaded.is_critical[places[at]] { "┃" } else { " " }, theme[Role::Warning])
            .with(tie, theme[Role::Accent])
            .with(&format!(" {} ", task.id), theme[Role::Muted])
            .with(&"· ".repeat((*depth).min(DEEPEST_INDENT)), theme[Role::Border])
            .with(status.mark(), ink(role(*status), theme))
            .with(
                &format!(" {}", text::headline(&task.subject, width)),
                if task.is_settled() { theme[Role::Muted] } else { Style::new() },
            );
        left.spread(&Row::of(&after, theme[Role::Muted]), width)
    });
}

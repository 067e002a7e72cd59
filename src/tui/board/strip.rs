//! A plan's progress in one line.

use ratatui::style::Style;

use super::kanban::{ink, role};
use crate::board::{Status, View};
use crate::tui::look::{Role, Theme};
use crate::tui::text::Row;

const BAR_CELLS: usize = 10;

/// Such as `━━━━━━──── 3/5 ✓ 2 verified • 1 done`. The words go if there is no room for them.
pub fn progress(view: &View, width: usize, theme: &Theme) -> Row {
    let (good, all) = (view.count(Status::Verified) + view.count(Status::Done), view.cards.len());
    let filled = (good * BAR_CELLS).checked_div(all).unwrap_or_default();
    let bar =
        Row::of(&"━".repeat(filled), theme[Role::Good]).with(&"─".repeat(BAR_CELLS - filled), theme[Role::Border]);
    let bar = bar.with(&format!(" {good}/{all}"), Style::new());
    let with_counts = |has_words: bool| {
        let shown = [Status::Failed, Status::NeedsRecheck, Status::Verified, Status::Done]
            .into_iter()
            .filter(|status| view.count(*status) > 0);
        shown.fold(bar.clone(), |row, status| {
            let word =
                if has_words { format!(" {}", status.name().replace("needs_recheck", "stale")) } else { String::new() };
            row.with(&format!("  {} {}{word}", status.mark(), view.count(status)), ink(role(status), theme))
        })
    };
    Some(with_counts(true)).filter(|row| row.width() <= width).unwrap_or_else(|| with_counts(false))
}

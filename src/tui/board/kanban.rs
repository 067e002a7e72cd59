//! Cards in columns.

use std::cmp::Reverse;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use crate::board::{Card, Status, words};
use crate::protocol::TaskId;
use crate::tui::component::{cut_left, cut_top};
use crate::tui::look::{Role, Theme};
use crate::tui::terminal::Canvas;
use crate::tui::text::{Breaks, Row};
use crate::util::text;

const NARROWEST: u16 = 16;
const MOST_SUBJECT_ROWS: usize = 3;
const MOST_BADGE_ROWS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    ToDo,
    Running,
    Failed,
    Finished,
}

impl Column {
    pub const ALL: [Self; 4] = [Self::ToDo, Self::Running, Self::Failed, Self::Finished];

    fn of(card: &Card) -> Self {
        match card.status {
            Status::Ready | Status::Blocked => Self::ToDo,
            Status::Running => Self::Running,
            Status::Failed => Self::Failed,
            Status::Done | Status::Verified | Status::NeedsRecheck => Self::Finished,
        }
    }

    /// The places of its cards: what would be claimed next comes first, and so does what was finished last.
    pub fn choose(self, cards: &[Card]) -> Vec<usize> {
        let mut places = Vec::from_iter((0..cards.len()).filter(|at| Self::of(&cards[*at]) == self));
        places.sort_by_key(|at| {
            let Card { task, status, .. } = &cards[*at];
            (*status == Status::Blocked, Reverse(task.finished_at()), Reverse(task.priority))
        });
        places
    }

    fn title(self) -> &'static str {
        ["To do", "Running", "Failed", "Finished"][self as usize]
    }
}

pub fn role(status: Status) -> Role {
    match status {
        Status::Verified => Role::Good,
        Status::Failed => Role::Error,
        Status::Running => Role::Accent,
        Status::Ready => Role::Text,
        Status::Blocked | Status::Done | Status::NeedsRecheck => Role::Muted,
    }
}

/// For text over a row that may be filled.
pub fn ink(role: Role, theme: &Theme) -> Style {
    if role == Role::Text { Style::new() } else { theme[role] }
}

#[derive(Default)]
pub struct Kanban {
    /// The first card in view in each column.
    tops: [usize; Column::ALL.len()],
    drawn: Vec<(Rect, TaskId)>,
}

impl Kanban {
    pub fn hit(&self, at: Position) -> Option<TaskId> {
        self.drawn.iter().find(|(area, _)| area.contains(at)).map(|(_, id)| *id)
    }

    /// `cursor` is a column and a position in it.
    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        mut area: Rect,
        (cards, columns): (&[Card], &[Vec<usize>]),
        (cursor, has_focus): (Option<(usize, usize)>, bool),
        theme: &Theme,
    ) {
        let (fitting, mut shown) = (usize::from(area.width / NARROWEST).max(1), Column::ALL.to_vec());
        shown.retain(|column| {
            !columns[*column as usize].is_empty() || *column != Column::Failed && fitting >= Column::ALL.len()
        });
        // Those that do not fit come into view with the cursor.
        let first = shown
            .iter()
            .position(|column| Some(*column as usize) == cursor.map(|(column, _)| column))
            .unwrap_or_default();
        let shown = Vec::from_iter(shown.into_iter().skip((first + 1).saturating_sub(fitting)).take(fitting));
        let width = area.width / shown.len().max(1) as u16;
        self.drawn.clear();
        for column in shown {
            let (places, mut room) = (&columns[column as usize], cut_left(&mut area, width));
            let (chosen, top) =
                (cursor.filter(|(of, _)| *of == column as usize).map(|(_, at)| at), &mut self.tops[column as usize]);
            let (title, rule) = (cut_top(&mut room, 1), cut_top(&mut room, 1));
            let inner = usize::from(width.saturating_sub(2));
            let rows = |at: usize| rows_of(&cards[places[at]], inner, theme);
            // The first card that can be at the top with this one still in view.
            let first_showing = |last: usize| {
                let mut left = usize::from(room.height) + 1;
                (0..=last)
                    .rev()
                    .take_while(|at| left.checked_sub(rows(*at).len() + 1).inspect(|rest| left = *rest).is_some())
                    .last()
                    .unwrap_or(last)
            };
            *top = (*top).min(places.len().checked_sub(1).map_or(0, first_showing));
            *top = chosen.map_or(*top, |at| (*top).clamp(first_showing(at), at));
            let mut next = *top;
            while next < places.len() && room.height > 0 {
                let (rows, is_chosen) = (rows(next), chosen == Some(next));
                let place = Rect { width: width.saturating_sub(1), ..cut_top(&mut room, rows.len() as u16) };
                let (edge, fill) =
                    if is_chosen && has_focus { ("▌", theme[Role::Cursor]) } else { (" ", Style::new()) };
                rows.iter().zip(place.rows()).for_each(|(row, line)| {
                    Row::of(edge, theme[Role::Accent]).then(row).filled(fill).paint(canvas, line)
                });
                self.drawn.push((place, cards[places[next]].task.id));
                cut_top(&mut room, 1);
                next += 1;
            }
            let more =
                [(*top > 0, "↑"), (next < places.len(), "↓")].map(|(has, arrow)| if has { arrow } else { "" }).concat();
            let heading = Row::of(
                &format!(" {}", column.title()),
                theme[if column == Column::Failed { Role::Error } else { Role::Key }].bold(),
            );
            heading
                .with(&format!(" {}", places.len()), theme[Role::Muted])
                .spread(&Row::of(&more, theme[Role::Muted]), inner + 1)
                .paint(canvas, title);
            Row::of(&format!(" {}", "─".repeat(inner)), theme[Role::Border]).paint(canvas, rule);
        }
    }
}

fn rows_of(card: &Card, width: usize, theme: &Theme) -> Vec<Row> {
    let (status, width) = (card.status, width.saturating_sub(2).max(1));
    let subject = Row::of(
        &text::headline(&card.task.subject, MOST_SUBJECT_ROWS * width + 1),
        if status == Status::Blocked { theme[Role::Muted] } else { Style::new() },
    );
    let badge = match status {
        Status::Done => Row::of("done, no check", theme[Role::Muted]),
        Status::NeedsRecheck => Row::of("needs recheck", theme[Role::Quote]),
        Status::Verified | Status::Failed => Row::of(status.name(), theme[role(status)]),
        Status::Ready | Status::Running | Status::Blocked => Row::of(status.name(), theme[Role::Muted]),
    };
    let id = Row::of(&format!("{} ", card.task.id), theme[Role::Muted]);
    let mut badges =
        if id.width() + badge.width() <= width { vec![id.then(&badge)] } else { vec![id, badge.clipped(width)] };
    let role_of = |remark: &String| {
        if words::warnings(&card.task).any(|warning| warning == remark) { Role::Warning } else { Role::Muted }
    };
    badges.extend(
        words::remarks(card)
            .iter()
            .flat_map(|remark| Row::of(remark, theme[role_of(remark)]).wrap(width, Breaks::BetweenWords)),
    );
    let rows = at_most(subject.wrap(width, Breaks::BetweenWords), MOST_SUBJECT_ROWS, width).into_iter().chain(at_most(
        badges,
        MOST_BADGE_ROWS,
        width,
    ));
    let marks = [status.mark()].into_iter().chain(std::iter::repeat(" "));
    marks
        .zip(rows)
        .map(|(mark, row)| Row::of(mark, ink(role(status), theme)).with(" ", Style::new()).then(&row))
        .collect()
}

/// The last of them takes in what it can of the rest.
fn at_most(mut rows: Vec<Row>, most: usize, width: usize) -> Vec<Row> {
    if rows.len() > most {
        let rest = rows.split_off(most - 1);
        rows.push(
            rest.iter()
                .fold(Row::default(), |all, row| all.then(&row.trimmed()).with(" ", Style::new()))
                .clipped(width),
        );
    }
    rows
}

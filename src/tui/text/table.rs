//! A Markdown table, fitted to a width.

use pulldown_cmark::Alignment;
use ratatui::style::Style;

use super::{Breaks, Row};
use crate::tui::look::{Role, Theme};

const RULE: &str = " │ ";
const RULE_WIDTH: usize = 3;
/// Rather than make a column narrower, each record is set as a list.
const NARROWEST: usize = 8;

pub struct Table {
    alignments: Vec<Alignment>,
    /// Row by row, the heading first.
    cells: Vec<Row>,
}

impl Table {
    pub fn new(alignments: Vec<Alignment>) -> Self {
        Self { alignments, cells: Vec::new() }
    }

    pub fn push(&mut self, cell: Row) {
        self.cells.push(cell);
    }

    pub fn extend_last(&mut self, more: &Row) {
        self.cells.last_mut().into_iter().for_each(|last| *last = std::mem::take(last).then(more));
    }

    pub fn rows(self, width: usize, theme: &Theme) -> Vec<Row> {
        let (columns, border) = (self.alignments.len().max(1), theme[Role::Border]);
        let natural = |column| self.cells.iter().skip(column).step_by(columns).map(Row::width).max().unwrap_or(0);
        let natural: Vec<_> = (0..columns).map(natural).collect();
        let room = width.saturating_sub(RULE_WIDTH * (columns - 1));
        let fits = |cap: &usize| natural.iter().map(|width| width.min(cap)).sum::<usize>() <= room;
        let Some(cap) = (NARROWEST..=room).rev().find(fits) else { return self.as_lists(columns, width) };
        let widths: Vec<_> = natural.iter().map(|width| *width.min(&cap)).collect();
        let across = Row::of(&widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join("─┼─"), border);
        let wraps = self.cells.iter().filter(|cell| cell.width() > cap).count() * 3 > self.cells.len() / columns;

        let mut rows = Vec::new();
        for (index, record) in self.cells.chunks(columns).enumerate() {
            // Many records of several lines would run together without a rule between them.
            rows.extend((index == 1 || (index > 1 && wraps)).then(|| across.clone()));
            let cells: Vec<_> = record
                .iter()
                .zip(&widths)
                .map(|(cell, width)| cell.clone().wrap(*width, Breaks::BetweenWords))
                .collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let parts = cells.iter().zip(&widths).zip(&self.alignments).enumerate();
                rows.push(parts.fold(Row::default(), |row, (column, ((cell, width), alignment))| {
                    let part = cell.get(line).cloned().unwrap_or_default().trimmed();
                    let spare = width.saturating_sub(part.width());
                    let before = match alignment {
                        Alignment::Right => spare,
                        Alignment::Center => spare / 2,
                        Alignment::Left | Alignment::None => 0,
                    };
                    row.with(if column > 0 { RULE } else { "" }, border)
                        .then(&Row::default().fitted(before).then(&part).fitted(*width))
                }));
            }
        }
        rows
    }

    fn as_lists(&self, columns: usize, width: usize) -> Vec<Row> {
        let (heading, records) = self.cells.split_at(columns.min(self.cells.len()));
        if records.is_empty() {
            return heading.iter().flat_map(|name| name.clone().wrap(width, Breaks::BetweenWords)).collect();
        }
        let field = |(name, value): (&Row, &Row)| {
            name.clone().with(": ", Style::new()).then(value).wrap(width, Breaks::BetweenWords)
        };
        let lists = records
            .chunks(columns)
            .flat_map(|record| [Row::default()].into_iter().chain(heading.iter().zip(record).flat_map(field)));
        lists.skip(1).collect()
    }
}

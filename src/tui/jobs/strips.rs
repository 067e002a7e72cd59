//! What Chat says of agents and jobs, above the prompt box.

use std::cmp::Reverse;

use ratatui::style::Style;

use super::look_of;
use crate::commands::roster::{self, Line};
use crate::protocol::{Roster, Standing};
use crate::tui::look::{Role, Theme};
use crate::tui::text::Row;

/// No screen has room for more.
const MOST_NAMED: usize = 12;

pub fn under_way(roster: &Roster, theme: &Theme) -> Option<Row> {
    let tally = Some(roster::tally(roster)).filter(|tally| !tally.is_empty())?;
    let links = roster.jobs.iter().flat_map(|job| &job.links);
    Some(links.fold(Row::of(&tally, theme[Role::Accent]), |row, link| {
        row.with("  ", Style::new()).with(link, theme[Role::Link])
    }))
}

/// For someone who has come back: what has finished, latest first, and what waits for them.
pub fn recap(roster: &Roster, theme: &Theme) -> Vec<Row> {
    let mut lines = roster::tree(roster);
    lines.sort_by_key(|line| Reverse(line.ended));
    let listed = |label: &str, states: &[Standing]| {
        let lines = Vec::from_iter(lines.iter().filter(|line| states.contains(&line.state)));
        let name = |row: Row, line: &&Line| {
            let (mark, role) = look_of(line.state);
            row.with(&format!("  {mark} "), theme[role]).with(&line.name, Style::new())
        };
        let label = Row::of(&format!("{} {label}", lines.len()), theme[Role::Muted]);
        (!lines.is_empty()).then(|| lines.iter().take(MOST_NAMED).fold(label, name))
    };
    let finished = listed("finished:", &[Standing::Done, Standing::Failed]);
    finished.into_iter().chain(listed("waiting for you:", &[Standing::Waiting])).collect()
}

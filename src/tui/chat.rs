//! The conversation. Only the lines in view are ever wrapped, so a frame costs the same however long it is.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::Line;

use crate::commands::transcript::{self, describe_call, describe_result};
use crate::protocol::{CallId, CallStatus, Delta, Entry, Part, Record, Seq};
use crate::util::text;

const MOST_LINES: usize = 50_000;
/// A longer line is kept in pieces, to bound the work of wrapping one.
const LONGEST_LINE: usize = 4_000;
const LIVE_OUTPUT_LINES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Voice {
    Person,
    Model,
    Reasoning,
    Call,
    Output,
    Notice,
    Error,
}

impl Voice {
    fn look(self) -> (&'static str, Style) {
        match self {
            Self::Person => ("▌ ", Style::new().fg(Color::Cyan).bold()),
            Self::Model => ("  ", Style::new()),
            Self::Reasoning => ("  ", Style::new().dim().italic()),
            Self::Call => ("• ", Style::new().fg(Color::Blue)),
            Self::Output => ("    ", Style::new().dim()),
            Self::Notice => ("  ", Style::new().fg(Color::Yellow)),
            Self::Error => ("  ", Style::new().fg(Color::Red)),
        }
    }
}

/// A line's index, and a row within it once it is wrapped.
type Position = (usize, usize);

#[derive(Default)]
pub struct Chat {
    lines: VecDeque<(Voice, String)>,
    /// How many of the last lines show work in progress. The entry that records that work replaces them.
    provisional: usize,
    /// The latest reply's calls that have no result yet.
    calls: HashMap<CallId, String>,
    /// The top row while the person has scrolled up. Otherwise the view follows the end.
    held: Option<Position>,
    area: Rect,
    /// How many lines the last command printed, if no entry has come since.
    printed: usize,
    /// Each prompt's first line.
    prompts: BTreeMap<Seq, usize>,
}

impl Chat {
    pub fn entry(&mut self, Record { seq, entry, .. }: &Record) {
        self.discard_progress();
        let printed = std::mem::take(&mut self.printed);
        match entry {
            Entry::Prompt { text } => {
                self.prompts.insert(*seq, self.lines.len());
                self.paragraph(Voice::Person, text);
            }
            Entry::Reply(reply) => {
                for part in &reply.parts {
                    match part {
                        Part::Text { text, .. } => self.paragraph(Voice::Model, text),
                        Part::Reasoning { text, .. } => self.paragraph(Voice::Reasoning, &text::headline(text, 100)),
                        Part::Call(call) => drop(self.calls.insert(call.id.clone(), describe_call(call))),
                    }
                }
            }
            Entry::Result(result) => {
                let call = self.calls.remove(&result.call).unwrap_or_default();
                self.paragraph(Voice::Call, &call);
                match result.status {
                    CallStatus::Ok => self.push(Voice::Output, &describe_result(result)),
                    _ => self.push(Voice::Error, &format!("  {}", describe_result(result))),
                }
            }
            Entry::Notice { text } => self.notice(text),
            Entry::Rewind { to } => {
                let first = self.prompts.split_off(to).into_values().next().unwrap_or(self.lines.len());
                // What the command said of the files may have come first.
                let said = self.lines.split_off(self.lines.len().saturating_sub(printed));
                self.lines.truncate(first);
                self.notice(transcript::REWOUND);
                self.lines.extend(said);
            }
            Entry::Compaction(_) => self.notice(transcript::COMPACTED),
            Entry::TurnEnded(outcome) => self.error(transcript::describe_outcome(outcome).unwrap_or_default()),
            Entry::Setup(_) | Entry::Mode { .. } | Entry::Instructions { .. } | Entry::Reminder { .. } => {}
        }
    }

    pub fn delta(&mut self, delta: &Delta) {
        let (voice, more) = match delta {
            Delta::Text(more) => (Voice::Model, more),
            Delta::Reasoning(more) => (Voice::Reasoning, more),
        };
        let before = self.lines.len();
        match self.lines.pop_back_if(|(last, _)| self.provisional > 0 && *last == voice) {
            Some((_, start)) => self.push(voice, &(start + more)),
            None => {
                self.push(Voice::Model, "");
                self.push(voice, more);
            }
        }
        self.provisional += self.lines.len() - before;
    }

    /// Shows a running call, with the last of what it has printed.
    pub fn running(&mut self, call: &CallId, output: &str) {
        self.discard_progress();
        let before = self.lines.len();
        self.paragraph(Voice::Call, &self.calls.get(call).cloned().unwrap_or_default());
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(LIVE_OUTPUT_LINES)..].iter().for_each(|line| self.push(Voice::Output, line));
        self.provisional = self.lines.len() - before;
    }

    pub fn discard_progress(&mut self) {
        self.lines.truncate(self.lines.len() - std::mem::take(&mut self.provisional));
        let excess = self.lines.len().saturating_sub(MOST_LINES);
        self.lines.drain(..excess);
        self.prompts.values_mut().for_each(|line| *line = line.saturating_sub(excess));
        self.held = self.held.map(|(line, row)| (line.saturating_sub(excess), row));
    }

    pub fn notice(&mut self, text: &str) {
        self.aside(Voice::Notice, text);
    }

    pub fn error(&mut self, text: &str) {
        self.aside(Voice::Error, text);
    }

    pub fn output(&mut self, text: &str) {
        let before = self.lines.len();
        self.aside(Voice::Model, text);
        self.printed = self.lines.len().saturating_sub(before);
    }

    /// Moves the view by this many screens, up if negative.
    pub fn scroll(&mut self, pages: isize) {
        let (end, distance) =
            (self.last_top(), usize::from(self.area.height.saturating_sub(2).max(1)) * pages.unsigned_abs());
        let from = self.held.unwrap_or(end).min(end);
        let to = if pages < 0 {
            self.above(from, distance)
        } else {
            self.rows_from(from).nth(distance).map_or(end, |(at, ..)| at)
        };
        self.held = (to < end).then_some(to);
    }

    pub fn follow(&mut self) {
        self.held = None;
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        self.area = area;
        let top = self.held.map_or(self.last_top(), |held| held.min(self.last_top()));
        for ((_, voice, row), cells) in self.rows_from(top).zip(area.rows()) {
            let (margin, style) = voice.look();
            frame.render_widget(Line::from_iter([Cow::from(margin), row]).style(style), cells);
        }
    }

    /// Goes above any work in progress, which must stay last.
    fn aside(&mut self, voice: Voice, text: &str) {
        let mut progress = self.lines.split_off(self.lines.len() - self.provisional);
        self.paragraph(voice, text);
        self.lines.append(&mut progress);
    }

    fn paragraph(&mut self, voice: Voice, text: &str) {
        if !text.trim().is_empty() {
            self.push(Voice::Model, "");
            self.push(voice, text.trim_matches('\n'));
        }
    }

    fn push(&mut self, voice: Voice, text: &str) {
        for mut line in text::printable(text).replace('\t', "    ").split('\n') {
            while line.len() > LONGEST_LINE {
                let (piece, rest) = line.split_at(line.floor_char_boundary(LONGEST_LINE));
                self.lines.push_back((voice, piece.into()));
                line = rest;
            }
            self.lines.push_back((voice, line.into()));
        }
    }

    fn wrap(&self, line: usize) -> Vec<Cow<'_, str>> {
        let (voice, text) = &self.lines[line];
        textwrap::wrap(text, usize::from(self.area.width).saturating_sub(voice.look().0.chars().count()).max(1))
    }

    fn rows_from(&self, (first, skip): Position) -> impl Iterator<Item = (Position, Voice, Cow<'_, str>)> {
        let rows = move |line| {
            self.wrap(line).into_iter().enumerate().map(move |(row, text)| ((line, row), self.lines[line].0, text))
        };
        (first..self.lines.len()).flat_map(rows).skip(skip)
    }

    fn above(&self, (mut line, mut row): Position, distance: usize) -> Position {
        while row < distance && line > 0 {
            line -= 1;
            row += self.wrap(line).len();
        }
        (line, row.saturating_sub(distance))
    }

    /// The top row when the last one is at the bottom.
    fn last_top(&self) -> Position {
        self.above((self.lines.len(), 0), self.area.height.into())
    }
}

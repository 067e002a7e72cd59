//! Comments on lines, which go to the agent together. Until then they are kept like any draft.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::patch::{Line, NEW, OLD, Patch};
use crate::board::Concern;
use crate::runtime::Drafts;
use crate::runtime::transcript::fenced;
use crate::tui::component::{Cx, Effect};
use crate::tui::dialog::Ask;
use crate::util::text;

const DRAFT: &str = "review";
const LONGEST_QUOTE: usize = 4000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comment {
    pub path: String,
    /// The side that its lines are numbered on, and the first and last of them, from zero.
    side: usize,
    lines: (u32, u32),
    /// The text of the last, by which it is found again when lines above it come or go.
    last_line: String,
    quote: String,
    pub text: String,
}

impl Comment {
    /// One with no line, or whose line is not shown, goes under the file's name.
    pub fn of_reviewer(Concern { severity, file, line, description }: &Concern) -> Option<Self> {
        let (path, line) = (file.as_ref()?.trim_start_matches("./").into(), line.unwrap_or(0).wrapping_sub(1));
        let text = text::printable(&format!("Reviewer, {}: {description}", severity.name())).into();
        Some(Self { path, side: NEW, lines: (line, line), last_line: String::new(), quote: String::new(), text })
    }

    /// It is shown under its last line.
    pub fn is_on(&self, line: &Line) -> bool {
        line.shows[self.side] == Some(self.lines.1)
    }

    fn place(&self) -> String {
        let (first, last) = (self.lines.0 + 1, self.lines.1 + 1);
        let lines = if first == last { first.to_string() } else { format!("{first}-{last}") };
        format!("{}:{lines}{}", self.path, if self.side == OLD { " (before the change)" } else { "" })
    }
}

/// Shared with the dialog in which a comment is written.
#[derive(Clone)]
pub struct Comments {
    all: Rc<RefCell<Vec<Comment>>>,
    drafts: Drafts,
}

impl Comments {
    pub fn recover(drafts: Drafts, adopt: bool) -> Self {
        let mut all: Vec<Comment> = drafts.recover(DRAFT, adopt).unwrap_or_default();
        all.retain(|comment| comment.side <= NEW);
        Self { all: Rc::new(all.into()), drafts }
    }

    pub fn all(&self) -> std::cell::Ref<'_, Vec<Comment>> {
        self.all.borrow()
    }

    /// Asks for a comment on these lines, or for a change to the one that they have.
    pub fn write(&self, patch: &Patch, lines: &[Line], cx: &mut Cx) {
        let side = if lines.iter().any(|line| line.shows[NEW].is_some()) { NEW } else { OLD };
        let mut numbers = lines.iter().filter_map(|line| line.shows[side]);
        let Some(first) = numbers.next() else { return cx.warn("Move to a line of the file to comment on it") };
        let quote = text::both_ends(&patch.quote(lines), LONGEST_QUOTE).into_owned();
        let last = numbers.next_back().unwrap_or(first);
        let last_line = patch.text(side, last).into();
        let blank =
            Comment { path: patch.path.clone(), side, lines: (first, last), last_line, quote, text: String::new() };
        let known = self
            .all()
            .iter()
            .position(|known| (&known.path, known.side, known.lines.1) == (&blank.path, side, blank.lines.1));
        let comment = known.map_or(blank, |index| self.all()[index].clone());
        let (title, note, words, comments) =
            (format!("Comment on {}", comment.place()), comment.quote.clone(), comment.text.clone(), self.clone());
        let ask = Ask::new(title, note, move |text, cx| {
            let written = (!text.is_empty()).then(|| Comment { text: text.into(), ..comment.clone() });
            comments
                .change(|all| drop(all.splice(known.map_or(all.len()..all.len(), |index| index..index + 1), written)));
            cx.emit(Effect::Close);
            Ok(())
        });
        cx.open(ask.starting_with(&words));
    }

    /// Moves each to the nearest line that has its text, if the file has changed under it.
    pub fn follow(&self, files: &[Arc<Patch>]) {
        let mut all = self.all().clone();
        for comment in &mut all {
            let Some(patch) = files.iter().find(|patch| patch.path == comment.path) else { continue };
            let same = (0..patch.sides[comment.side].count() as u32)
                .filter(|line| patch.text(comment.side, *line) == comment.last_line);
            let (first, last) = comment.lines;
            comment.lines = same
                .min_by_key(|line| line.abs_diff(last))
                .map_or((first, last), |line| (line.saturating_sub(last.saturating_sub(first)), line));
        }
        if all != *self.all() {
            self.change(|old| *old = all);
        }
    }

    /// All of them as one message. None is left.
    pub fn take(&self) -> String {
        let mut review = String::from("I reviewed the changes. Address each comment.");
        for comment in self.all().iter() {
            write!(review, "\n\n{}\n{}\n{}", comment.place(), fenced(&comment.quote), comment.text).ok();
        }
        self.change(Vec::clear);
        review
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Comment>)) {
        change(&mut self.all.borrow_mut());
        self.drafts.keep(DRAFT, Some(self.all().clone()).filter(|all| !all.is_empty()));
    }
}

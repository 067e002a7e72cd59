//! Laying out a document's blocks, and keeping the layouts that are in view.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use ratatui::style::Style;

use super::document::{Block, Document, Format, Kind, language_of};
use super::{Breaks, Highlighter, Row, Tokens, markdown};
use crate::tui::look::{Role, Theme};

/// Layouts are kept for about this many blocks beyond those in view.
const SPARE: usize = 256;

/// How a document is set off from its neighbours.
#[derive(Clone, Copy)]
pub struct Dress {
    /// At the start of every row.
    pub margin: (&'static str, Role),
    /// Under the text, out to the edge.
    pub text: Option<Role>,
}

impl Dress {
    pub const BARE: Self = Self { margin: ("", Role::Text), text: None };
}

pub struct Typesetter {
    pub theme: Rc<Theme>,
    pub width: usize,
    highlighter: Highlighter,
    laid: HashMap<(u64, usize), Laid>,
    frame: u64,
}

struct Laid {
    block: Block,
    rows: Option<Rc<[Row]>>,
    /// For each piece of code in the block.
    tokens: Vec<Tokens>,
    last_used: u64,
}

/// What laying out one block has to work with.
pub struct Press<'a> {
    pub theme: &'a Theme,
    highlighter: &'a Highlighter,
    tokens: std::slice::IterMut<'a, Tokens>,
    /// Those of pieces of code that the block did not have before.
    fresh: Vec<Tokens>,
}

impl Typesetter {
    pub fn new(theme: Rc<Theme>, highlighter: Highlighter) -> Self {
        Self { theme, width: 80, highlighter, laid: HashMap::new(), frame: 0 }
    }

    pub fn begin_frame(&mut self, theme: &Rc<Theme>, width: usize) {
        if !Rc::ptr_eq(theme, &self.theme) || width != self.width {
            (self.theme, self.width) = (theme.clone(), width);
            self.laid.values_mut().for_each(|laid| laid.rows = None);
        }
        if self.laid.len() > SPARE {
            self.laid.retain(|_, laid| laid.last_used == self.frame);
        }
        self.frame += 1;
    }

    pub fn rows(&mut self, document: &mut Document, index: usize, dress: Dress) -> Rc<[Row]> {
        let Some(block) = document.blocks().get(index).cloned() else { return Rc::default() };
        let blank = || Laid { block: block.clone(), rows: None, tokens: Vec::new(), last_used: 0 };
        let laid = self.laid.entry((document.id, index)).or_insert_with(blank);
        if (&laid.block.kind, laid.block.range.start) != (&block.kind, block.range.start) {
            *laid = blank();
        }
        let answers = laid.tokens.iter_mut().map(Tokens::receive).filter(|has_come| *has_come).count();
        laid.last_used = self.frame;
        if let Some(rows) = laid.rows.as_ref().filter(|_| laid.block == block && answers == 0) {
            return rows.clone();
        }
        let (theme, highlighter) = (&*self.theme, &self.highlighter);
        let margin = Row::of(dress.margin.0, theme[dress.margin.1]);
        let mut press = Press { theme, highlighter, tokens: laid.tokens.iter_mut(), fresh: Vec::new() };
        let rows = press.block(document.text(), &block, self.width.saturating_sub(margin.width()).max(1));
        let fresh = press.fresh;
        laid.tokens.extend(fresh);
        let dressed = block.has_gap_above.then(Row::default).into_iter().chain(rows).map(|row| match dress.text {
            Some(role) => margin.clone().then(&row.filled(theme[role])),
            None => margin.clone().then(&row),
        });
        laid.block = block;
        laid.rows.insert(dressed.collect()).clone()
    }
}

/// Each line's range, without its ending.
pub fn lines(text: &str, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    text[part.clone()].split_inclusive('\n').scan(part.start, |start, line| {
        let range = *start..*start + line.trim_end_matches('\n').len();
        *start += line.len();
        Some(range)
    })
}

impl Press<'_> {
    fn block(&mut self, text: &str, block: &Block, width: usize) -> Vec<Row> {
        let range = block.range.clone();
        match &block.kind {
            Kind::Markdown(number) => markdown::rows(text, range, *number, width, self),
            Kind::Fence => self.label(language_of(&text[range])).into_iter().collect(),
            Kind::Code { language, start } => {
                let part = range.start - start..range.end - start;
                self.code(language, &text[*start..], part, width, |line| start + line)
            }
            Kind::Lines(format) => lines(text, range).flat_map(|line| self.line(text, line, *format, width)).collect(),
        }
    }

    fn line(&self, text: &str, line: Range<usize>, format: Format, width: usize) -> Vec<Row> {
        let role = match text[line.clone()].as_bytes() {
            _ if format != Format::Patch => None,
            [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'@' | b'd', ..] => Some(Role::Hunk),
            [b'+', ..] => Some(Role::Added),
            [b'-', ..] => Some(Role::Removed),
            _ => None,
        };
        let row = Row::accented(text, line, Style::new(), std::iter::empty());
        let breaks = if format == Format::Prose { Breaks::BetweenWords } else { Breaks::Anywhere };
        row.filled(role.map(|role| self.theme[role]).unwrap_or_default()).wrap(width, breaks)
    }

    /// The row above a code block.
    pub fn label(&self, language: &str) -> Option<Row> {
        let label = Row::of(" ", Style::new()).with(language, self.theme[Role::Muted]);
        (!language.is_empty()).then(|| label.filled(self.theme[Role::CodeBlock]))
    }

    /// `source_of` says where in the document a line of `code` is, by its offset.
    pub fn code(
        &mut self,
        language: &str,
        code: &str,
        part: Range<usize>,
        width: usize,
        source_of: impl Fn(usize) -> usize,
    ) -> Vec<Row> {
        let tokens = match self.tokens.next() {
            Some(tokens) => tokens,
            None => self.fresh.push_mut(Tokens::default()),
        };
        self.highlighter.ask(tokens, language, code, part.clone());
        let (theme, inset) = (self.theme, Row::of(" ", Style::new()));
        let rows = lines(code, part).flat_map(|line| {
            let accents = tokens.after(line.start).map(|(range, role)| (range, theme[role]));
            let row = Row::accented(code, line.clone(), Style::new(), accents).moved(line.start, source_of(line.start));
            row.wrap(width.saturating_sub(1).max(1), Breaks::Anywhere)
        });
        rows.map(|row| inset.clone().then(&row).filled(theme[Role::CodeBlock])).collect()
    }
}

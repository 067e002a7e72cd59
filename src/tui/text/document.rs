//! Source text, cut into blocks that can each be laid out alone and quickly.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// Runs of lines are cut at about this size, and so is a longer line.
const CHUNK: usize = 2048;
/// Any more Markdown in one paragraph, quotation or list item is shown as it was written.
const LONGEST_PROSE: usize = 16 << 10;
const LONGEST_TABLE: usize = 64 << 10;

pub const DIALECT: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Markdown,
    Prose,
    /// Lined up in columns, perhaps, so it wraps at the edge and not between words.
    Output,
    Shell,
    /// A unified diff.
    Patch,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub range: Range<usize>,
    pub kind: Kind,
    pub has_gap_above: bool,
    /// Where the piece of Markdown starts that this is a part of.
    origin: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With its number, if it is an item of a numbered list.
    Markdown(Option<u64>),
    Lines(Format),
    /// The line that opens a code block.
    Fence,
    /// Lines of the code block that starts at `start`.
    Code {
        language: String,
        start: usize,
    },
}

pub struct Document {
    /// For caches.
    pub id: u64,
    text: String,
    /// Where each part starts, and its format. Only the last can grow.
    parts: Vec<(usize, Format)>,
    blocks: Vec<Block>,
    /// How much of the text the blocks cover.
    cut_to: usize,
}

impl Document {
    pub fn new(format: Format, text: impl Into<String>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            id: MADE.fetch_add(1, Ordering::Relaxed),
            text: text.into(),
            parts: vec![(0, format)],
            blocks: Vec::new(),
            cut_to: 0,
        }
    }

    /// With a further part, on a line of its own.
    pub fn and(mut self, format: Format, text: &str) -> Self {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.parts.push((self.text.len(), format));
        self.text.push_str(text);
        self
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, more: &str) {
        self.text.push_str(more);
    }

    /// Nothing is cut until it is looked at, and then only what is new.
    pub fn blocks(&mut self) -> &[Block] {
        if self.cut_to < self.text.len() {
            // New text can change the last piece, or join it to the one before, but no more than that.
            let last = self.blocks.last().map_or(0, |block| block.origin);
            let from = self.blocks.iter().rfind(|block| block.origin < last).map_or(0, |block| block.origin);
            let kept = self.blocks.partition_point(|block| block.origin < from);
            let had_gap = self.blocks.get(kept).is_some_and(|block| block.has_gap_above);
            let number = self
                .blocks
                .get(kept)
                .and_then(|block| if let Kind::Markdown(number) = block.kind { number } else { None });
            self.blocks.truncate(kept);
            let ends = self.parts.iter().skip(1).map(|(start, _)| *start).chain([self.text.len()]);
            for ((start, format), end) in self.parts.iter().zip(ends).filter(|(_, end)| *end > from) {
                let mut cutter = Cutter { text: &self.text[..end], blocks: &mut self.blocks, done: from.max(*start) };
                match format {
                    Format::Markdown => cutter.markdown(number),
                    Format::Shell => {
                        cutter.lines(cutter.done..end, &Kind::Code { language: "sh".into(), start: *start }, None)
                    }
                    _ => cutter.lines(cutter.done..end, &Kind::Lines(*format), None),
                }
            }
            self.blocks.iter_mut().skip(kept).take(1).for_each(|block| block.has_gap_above = had_gap);
            self.cut_to = self.text.len();
        }
        &self.blocks
    }

    pub fn block_at(&mut self, offset: usize) -> usize {
        self.blocks().partition_point(|block| block.range.start <= offset).saturating_sub(1)
    }

    /// A selection's source, with the Markdown marks that belong to the words at its ends.
    pub fn excerpt(&mut self, range: Range<usize>) -> String {
        let (mut start, mut end) =
            (self.text.floor_char_boundary(range.start), self.text.ceil_char_boundary(range.end));
        let [opens_marked, closes_marked] = [start, end.saturating_sub(1)].map(|at| {
            let index = self.block_at(at);
            self.blocks.get(index).is_some_and(|block| matches!(block.kind, Kind::Markdown(_)))
        });
        // In a list or a quotation, each line of a code block starts with the margin that its fence has.
        let block = self.block_at(start);
        let above =
            self.blocks.get(block).and_then(|block| self.text.get(block.range.start..start)).filter(|_| opens_marked);
        let fences: Vec<_> = above.into_iter().flat_map(str::lines).filter_map(|line| line.find("```")).collect();
        if let Some(margin) = fences.last().filter(|_| fences.len() % 2 == 1) {
            let mut lines = self.text[start..end.max(start)].split('\n');
            let unindented = |line: &'_ str| {
                line[line.bytes().take(*margin).take_while(|byte| b" >".contains(byte)).count()..].to_owned()
            };
            return Vec::from_iter(lines.next().map(String::from).into_iter().chain(lines.map(unindented))).join("\n");
        }
        if opens_marked {
            start = self.text[..start].trim_end_matches(['*', '`', '~', '[']).len();
            let line = self.text[..start].rfind('\n').map_or(0, |end| end + 1);
            let before = self.text[line..start].trim();
            if !before.is_empty() && before.bytes().all(|byte| byte.is_ascii_digit() || b"#>-*+.| ".contains(&byte)) {
                start = line;
            }
        }
        if closes_marked {
            end = self.text.len() - self.text[end..].trim_start_matches(['*', '`', '~']).len();
        }
        self.text[start..end.max(start)].into()
    }
}

struct Cutter<'a> {
    text: &'a str,
    blocks: &'a mut Vec<Block>,
    done: usize,
}

impl Cutter<'_> {
    /// Each item of a list is a piece of its own, so that a long list is no long block. `resumed` is the number of
    /// the item that it starts at.
    fn markdown(&mut self, mut resumed: Option<u64>) {
        let (base, mut depth, mut code_end) = (self.done, 0, 0);
        let (mut language, mut follows_item, mut next_number) = (None, false, None);
        for (event, range) in Parser::new_ext(&self.text[base..], DIALECT).into_offset_iter() {
            let range = base + range.start..base + range.end;
            match &event {
                Event::Start(Tag::List(first)) if depth == 0 => {
                    next_number = resumed.take().or(*first);
                    continue;
                }
                Event::End(TagEnd::List(_)) if depth == 0 => {
                    next_number = None;
                    continue;
                }
                Event::Start(tag) => {
                    if let (0, Tag::CodeBlock(CodeBlockKind::Fenced(info))) = (depth, tag) {
                        language = Some(language_of(info).to_owned());
                    }
                    depth += 1;
                }
                Event::End(_) => depth -= 1,
                Event::Text(_) => code_end = range.end,
                _ => {}
            }
            if depth > 0 {
                continue;
            }
            let start = self.text[..range.start].rfind('\n').map_or(0, |end| end + 1).max(self.done);
            // A definition decides how the lines straight after it are read, so they are one piece.
            let origin = self.unparsed(start);
            let is_item = event == Event::End(TagEnd::Item);
            let above = &self.text[self.text[..start].trim_end().len()..start];
            let is_tight = std::mem::replace(&mut follows_item, is_item) && is_item && above.matches('\n').count() < 2;
            let (first, number) = (self.blocks.len(), next_number);
            next_number = number.map(|number| number + 1);
            let longest = if event == Event::End(TagEnd::Table) { LONGEST_TABLE } else { LONGEST_PROSE };
            match language.take() {
                Some(language) => {
                    let body = self.text[start..range.end].find('\n').map_or(range.end, |end| start + end + 1);
                    self.blocks.push(Block { range: start..body, kind: Kind::Fence, has_gap_above: false, origin });
                    self.lines(body..code_end.max(body), &Kind::Code { language, start: body }, Some(origin));
                }
                None if range.len() > longest => {
                    self.lines(start..range.end, &Kind::Lines(Format::Prose), Some(origin))
                }
                None => self.blocks.push(Block {
                    range: start..range.end,
                    kind: Kind::Markdown(number),
                    has_gap_above: false,
                    origin,
                }),
            }
            self.blocks[first].has_gap_above = first > 0 && !is_tight;
            self.done = range.end;
        }
        self.unparsed(self.text.len());
    }

    /// The definitions of links make no events, and must not vanish. Returns where they start.
    fn unparsed(&mut self, end: usize) -> usize {
        let between = &self.text[self.done..end];
        let (start, first) = (end - between.trim_start().len(), self.blocks.len());
        self.lines(start..start + between.trim().len(), &Kind::Lines(Format::Prose), Some(start));
        self.blocks.iter_mut().skip(first).take(1).for_each(|block| block.has_gap_above = first > 0);
        start
    }

    fn lines(&mut self, range: Range<usize>, kind: &Kind, origin: Option<usize>) {
        let mut start = range.start;
        while start < range.end {
            let most = self.text.floor_char_boundary((start + CHUNK).min(range.end));
            let at_line = self.text[start..most].rfind('\n').filter(|_| most < range.end);
            let end = at_line.map_or(most, |end| start + end + 1);
            self.blocks.push(Block {
                range: start..end,
                kind: kind.clone(),
                has_gap_above: false,
                origin: origin.unwrap_or(start),
            });
            start = end;
        }
    }
}

/// As in `rust`, `rust,ignore` or `ts title="a.ts"`.
pub fn language_of(info: &str) -> &str {
    info.trim_start_matches(['`', '~', ' ']).split([' ', ',', '\n']).next().unwrap_or_default()
}

/// The language and text of each code block in some Markdown, without a list's indentation.
pub fn code_blocks(markdown: &str) -> Vec<(String, String)> {
    let (mut blocks, mut is_inside) = (Vec::<(String, String)>::new(), false);
    for event in Parser::new_ext(markdown, DIALECT) {
        match (event, blocks.last_mut()) {
            (Event::Start(Tag::CodeBlock(kind)), _) => {
                let language = if let CodeBlockKind::Fenced(info) = &kind { language_of(info) } else { "" };
                blocks.push((language.into(), String::new()));
                is_inside = true;
            }
            (Event::Text(text), Some((_, code))) if is_inside => code.push_str(&text),
            // Pasted into a shell, a final line feed would run the command unread.
            (Event::End(TagEnd::CodeBlock), Some((_, code))) => {
                code.truncate(code.trim_end_matches('\n').len());
                is_inside = false;
            }
            _ => {}
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECES: [&str; 20] = [
        "# Title\n",
        "plain 中文 line\n",
        "\n",
        "\n",
        "- item\n",
        "  - inner\n",
        "1. one\n",
        "   more\n",
        "```rust\n",
        "```\n",
        "| a | b |\n",
        "|---|---|\n",
        "> quoted\n",
        "===\n",
        "---\n",
        "[ref]: http://example.com\n",
        "    indented\n",
        "<div>\n",
        "**bo",
        "ld**",
    ];

    #[test]
    fn text_that_streams_in_is_cut_as_if_it_had_come_at_once() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let whole: String = (0..random.usize(1..25)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            let (mut streamed, mut rest) = (Document::new(Format::Markdown, ""), whole.as_str());
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rest.ceil_char_boundary(random.usize(1..9)));
                streamed.push(piece);
                streamed.blocks();
                rest = after;
            }
            assert_eq!(streamed.blocks(), Document::new(Format::Markdown, &whole).blocks(), "{whole:?}");
        }
    }

    #[test]
    fn no_block_is_large_whatever_the_text() {
        for line in ["word ", "line\n", "- item\n", "> quote\n", "  - deep\n", "|a|b|\n|-|-|\n"] {
            for opening in ["", "```\n", "- list\n"] {
                let mut document = Document::new(Format::Markdown, opening.to_owned() + &line.repeat(20_000));
                assert!(
                    document.blocks().iter().all(|block| block.range.len() <= LONGEST_PROSE),
                    "{opening:?} {line:?}"
                );
            }
        }
    }
}

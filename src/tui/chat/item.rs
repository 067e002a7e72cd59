//! One thing in the conversation, and how it looks.

use std::time::Instant;

use ratatui::style::Style;

use crate::protocol::{CallId, CallStatus, ChangeId, Seq, ToolCall, ToolResult};
use crate::runtime::transcript::{self, describe_millis};
use crate::tui::look::{Role, Theme};
use crate::tui::status::spinner;
use crate::tui::text::{Document, Dress, Format, Row};
use crate::util::text;

/// How much of a running command's output shows while its line is closed.
const LIVE_LINES: usize = 5;
const UNDER_A_LINE: (&str, Role) = ("  │ ", Role::Border);

pub struct Item {
    /// The entry that it shows. `None` for what is still arriving, and for what only this workbench has said.
    pub seq: Option<Seq>,
    pub kind: Kind,
    pub body: Document,
    /// Only reasoning, calls and messages can be closed.
    pub is_open: bool,
}

pub enum Kind {
    Prompt,
    Answer,
    Reasoning,
    Call(Box<Call>),
    /// From the agent or the job that is named.
    Message(String),
    Notice,
    Error,
    /// What a slash command printed, under a heading.
    Output(Vec<Vec<(Role, String)>>),
}

pub struct Call {
    pub id: CallId,
    pub tool: String,
    pub subject: String,
    is_direct: bool,
    pub state: State,
    /// What it changed, until that diff has been asked for.
    pub unshown_change: Option<ChangeId>,
}

pub enum State {
    Waiting,
    Running(Instant),
    Done { status: CallStatus, gist: String, millis: u64 },
}

impl Item {
    pub fn new(seq: Option<Seq>, kind: Kind, text: &str) -> Self {
        let format = match kind {
            Kind::Answer | Kind::Reasoning => Format::Markdown,
            _ => Format::Prose,
        };
        Self { seq, kind, body: Document::new(format, text::printable(text)), is_open: false }
    }

    pub fn of_call(seq: Seq, call: &ToolCall, is_direct: bool) -> Self {
        let (id, tool, subject) = (call.id.clone(), text::headline(&call.name, 24), call.subject());
        let call = Call { id, tool, subject, is_direct, state: State::Waiting, unshown_change: None };
        let (body, is_open) = (call.body(""), is_direct && call.tool == "bash");
        Self { seq: Some(seq), kind: Kind::Call(call.into()), body, is_open }
    }

    pub fn call(&self) -> Option<&Call> {
        if let Kind::Call(call) = &self.kind { Some(call) } else { None }
    }

    pub fn run(&mut self, output: &str) {
        if let Kind::Call(call) = &mut self.kind {
            if matches!(call.state, State::Waiting) {
                call.state = State::Running(Instant::now());
            }
            self.body = call.body(output);
        }
    }

    pub fn finish(&mut self, result: &ToolResult) {
        if let Kind::Call(call) = &mut self.kind {
            // A file tool's report starts by repeating the path.
            let gist = transcript::gist_of(result).replacen(&format!(" {}", call.subject), "", 1);
            let gist = gist.split_once(". ").map_or(&*gist, |(first, _)| first);
            call.state = State::Done {
                status: result.status,
                gist: gist.trim_matches(['[', ']', '.']).into(),
                millis: result.millis,
            };
            call.unshown_change = result.change;
            let rest = result.full_output.as_ref().map(|log| format!("\n[All of it is in {}]", log.display()));
            self.body = call.body(&(result.text.clone() + &rest.unwrap_or_default()));
        }
    }

    pub fn can_close(&self) -> bool {
        matches!(self.kind, Kind::Reasoning | Kind::Call(_) | Kind::Message(_))
    }

    pub fn shows_body(&self) -> bool {
        self.is_open || !self.can_close()
    }

    /// Whether the body's first block would only repeat the line above it.
    pub fn repeats_subject(&self, width: usize) -> bool {
        self.call().is_some_and(|call| {
            let gist = if let State::Done { gist, .. } = &call.state { gist.len().min(width / 2) } else { 0 };
            !call.subject.contains(char::is_control) && call.subject.len() + call.tool.len() + gist + 20 < width
        })
    }

    pub fn dress(&self) -> Dress {
        let (margin, text) = match self.kind {
            Kind::Prompt => (("▌ ", Role::Accent), Some(Role::Prompt)),
            Kind::Answer | Kind::Output(_) => (("  ", Role::Text), None),
            Kind::Reasoning => (UNDER_A_LINE, Some(Role::Quote)),
            Kind::Call(_) | Kind::Message(_) => (UNDER_A_LINE, None),
            Kind::Notice => (("  ", Role::Text), Some(Role::Warning)),
            Kind::Error => (("  ", Role::Text), Some(Role::Error)),
        };
        Dress { margin, text }
    }

    /// The rows above its body.
    pub fn heading(&self, width: usize, theme: &Theme) -> Vec<Row> {
        let fold = if self.is_open { " ▾" } else { " ▸" };
        match &self.kind {
            Kind::Reasoning => {
                let text = self.body.text().trim();
                let gist = if self.seq.is_none() { text.lines().next_back() } else { text.lines().next() };
                let gist = gist.filter(|_| !self.is_open).map(|line| text::headline(line, width)).unwrap_or_default();
                let row = Row::of("∴ thinking ", theme[Role::Muted]).with(gist.trim_matches('*'), theme[Role::Quote]);
                vec![row.spread(&Row::of(fold, theme[Role::Muted]), width)]
            }
            Kind::Call(call) => {
                let mut rows = vec![call.line(fold, width, theme)];
                if matches!(call.state, State::Running(_)) && !self.is_open {
                    let output = self.body.text().get(call.subject.len() + 1..).unwrap_or_default();
                    let margin = Row::of(UNDER_A_LINE.0, theme[UNDER_A_LINE.1]);
                    let tail = output.lines().skip(output.lines().count().saturating_sub(LIVE_LINES));
                    rows.extend(tail.map(|line| margin.clone().with(line, theme[Role::Muted]).clipped(width)));
                }
                rows
            }
            Kind::Message(from) => {
                let gist = if self.is_open { String::new() } else { text::headline(self.body.text(), width) };
                let row = Row::of("← ", theme[Role::Accent])
                    .with(from, theme[Role::Key])
                    .with(&format!(" {gist}"), Style::new());
                vec![row.spread(&Row::of(fold, theme[Role::Muted]), width)]
            }
            Kind::Output(lines) => {
                let row = |line: &Vec<(Role, String)>| {
                    line.iter().fold(Row::default(), |row, (role, text)| row.with(text, theme[*role]))
                };
                lines.iter().map(|line| row(line).clipped(width)).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Call {
    /// The subject is not cleaned, since a hidden character in a command is something to see.
    fn body(&self, output: &str) -> Document {
        let format = if self.tool == "bash" { Format::Shell } else { Format::Prose };
        Document::new(format, format!("{}\n", self.subject)).and(Format::Output, text::printable(output).trim_end())
    }

    fn line(&self, fold: &str, width: usize, theme: &Theme) -> Row {
        let (mark, role, gist, millis) = match &self.state {
            State::Waiting => ("·", Role::Muted, "", None),
            State::Running(since) => {
                (spinner(*since), Role::Accent, "", Some(since.elapsed().as_secs() * 1000).filter(|millis| *millis > 0))
            }
            State::Done { status: CallStatus::Ok, gist, millis } => ("✓", Role::Good, gist.as_str(), Some(*millis)),
            State::Done { status: CallStatus::Failed, gist, millis } => {
                ("✗", Role::Error, gist.as_str(), Some(*millis))
            }
            State::Done { gist, .. } => ("–", Role::Warning, gist.as_str(), None),
        };
        let tool = match (self.is_direct, self.tool.as_str()) {
            (true, "bash") => "!",
            (true, _) => "attached",
            (false, tool) => tool,
        };
        let mut left = Row::of(mark, theme[role]).with(&format!(" {tool} "), theme[Role::Key]);
        left.push(&text::headline(&self.subject, width), Style::new(), Some(0..self.subject.len()));
        let time = format!("{:>7}{fold}", millis.map(describe_millis).unwrap_or_default());
        let room = width.saturating_sub(left.width() + 12).max((width / 2).saturating_sub(9));
        let gist = Row::of(gist, theme[if role == Role::Good { Role::Muted } else { role }]).clipped(room);
        left.spread(&gist.with(&time, theme[Role::Muted]), width)
    }
}

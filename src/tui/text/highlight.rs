//! Syntax highlighting, on a thread of its own that starts when there is first some code to show.
//!
//! It finds roles and not colours, so its work suits any theme. Code is shown plain until the answer comes.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;
use std::task::Waker;

use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};
use tokio::sync::oneshot;

use crate::tui::look::Role;

/// How far above a piece of code its parsing may start.
const LEAD_IN: usize = 8 << 10;
/// A longer line is data, and can take a grammar seconds.
const LONGEST_LINE: usize = 1000;

/// The first of these that a scope starts with gives its role. An inner scope outranks an outer one.
const ROLES: [(Role, &str); 10] = [
    (Role::Comment, "comment"),
    (
        Role::Property,
        "entity.name.tag entity.other.attribute-name support.type.property-name variable.other.readwrite.shell",
    ),
    (Role::String, "string markup.raw"),
    (Role::Constant, "constant support.constant variable.language"),
    (Role::Text, "keyword.operator.assignment keyword.operator.arithmetic meta.interpolation meta.template.expression"),
    (Role::Keyword, "keyword storage markup.heading"),
    (Role::Function, "entity.name.function support.function support.macro variable.function"),
    (Role::Type, "entity.name entity.other.inherited-class support.type support.class"),
    (Role::Good, "markup.inserted"),
    (Role::Error, "markup.deleted"),
];
const ALIASES: [(&str, &str); 7] = [
    ("shell", "sh"),
    ("console", "sh"),
    ("docker", "dockerfile"),
    ("golang", "go"),
    ("csharp", "cs"),
    ("jsonc", "json"),
    ("jsx", "tsx"),
];

type Found = Vec<(Range<usize>, Role)>;

struct Job {
    language: String,
    text: String,
    answer: oneshot::Sender<Found>,
}

#[derive(Clone)]
pub struct Highlighter {
    asked: Rc<RefCell<Vec<Job>>>,
    jobs: OnceCell<mpsc::Sender<Job>>,
    waker: Waker,
}

/// What is known of one piece of code.
#[derive(Default)]
pub struct Tokens {
    /// The part of the code that was last asked about.
    asked: Range<usize>,
    pending: Option<oneshot::Receiver<Found>>,
    found: Found,
}

impl Tokens {
    /// Says whether an answer has just come.
    pub fn receive(&mut self) -> bool {
        let Some(found) = self.pending.as_mut().and_then(|pending| pending.try_recv().ok()) else { return false };
        let start = self.asked.start;
        self.found = found.into_iter().map(|(range, role)| (start + range.start..start + range.end, role)).collect();
        self.pending = None;
        true
    }

    /// Those that end after `offset`, in order.
    pub fn after(&self, offset: usize) -> impl Iterator<Item = (Range<usize>, Role)> {
        self.found[self.found.partition_point(|(range, _)| range.end <= offset)..].iter().cloned()
    }
}

impl Highlighter {
    pub fn new(waker: Waker) -> Self {
        Self { asked: Rc::default(), jobs: OnceCell::new(), waker }
    }

    /// Asks about the whole lines in `part` of `code`, unless that has been done. `language` may be a file's name.
    pub fn ask(&self, tokens: &mut Tokens, language: &str, code: &str, part: Range<usize>) {
        let Some(end) = code[part.clone()].rfind('\n').map(|end| part.start + end + 1) else { return };
        // One question at a time, so that code which keeps growing still gets answers.
        if language.is_empty() || tokens.asked.end == end || tokens.pending.is_some() {
            return;
        }
        let (answer, pending) = oneshot::channel();
        (tokens.asked, tokens.pending) = (lead_in(code, part.start)..end, Some(pending));
        self.asked.borrow_mut().push(Job {
            language: language.into(),
            text: code[tokens.asked.clone()].into(),
            answer,
        });
    }

    /// Hands over what it and its clones have asked. Call this once the frame is out, since a thread that is woken
    /// can take the core from the one that woke it.
    pub fn start(&self) {
        for job in self.asked.take() {
            let jobs = self.jobs.get_or_init(|| {
                let ((jobs, waiting), waker) = (mpsc::channel(), self.waker.clone());
                std::thread::spawn(move || serve(&waiting, &waker));
                jobs
            });
            jobs.send(job).ok();
        }
    }
}

/// Where a grammar can safely start: the top, or else an unindented line after a blank one.
fn lead_in(code: &str, start: usize) -> usize {
    if start <= LEAD_IN {
        return 0;
    }
    let from = code.ceil_char_boundary(start - LEAD_IN);
    let starts = code[from..start].rmatch_indices("\n\n").map(|(at, _)| from + at + 2);
    starts.into_iter().find(|at| code[*at..].starts_with(|c: char| !c.is_whitespace())).unwrap_or(start)
}

/// A text as far as it has been parsed. A longer one that starts with it goes on from here.
struct Parsed {
    language: String,
    text: String,
    state: Option<ParseState>,
    scopes: ScopeStack,
    found: Found,
}

fn serve(waiting: &mpsc::Receiver<Job>, waker: &Waker) {
    let syntaxes = two_face::syntax::extra_newlines();
    let scopes = |(role, names): &(Role, &'static str)| {
        let role = *role;
        names.split(' ').filter_map(move |name| Some((Scope::new(name).ok()?, role)))
    };
    let roles: Vec<_> = ROLES.iter().flat_map(scopes).collect();
    let (mut jobs, mut known, mut last) = (Vec::new(), HashMap::new(), None::<Parsed>);
    // The newest first, since that is what is on the screen.
    while let Some(Job { language, text, answer }) = {
        jobs.extend(waiting.try_iter());
        jobs.pop().or_else(|| waiting.recv().ok())
    } {
        if answer.is_closed() {
            continue;
        }
        let resumed = last.take().filter(|last| last.language == language && text.starts_with(&last.text));
        let parsed = last.insert(resumed.unwrap_or_else(|| {
            let state =
                known.entry(language.clone()).or_insert_with(|| find(&syntaxes, &language)).map(ParseState::new);
            Parsed { language, text: String::new(), state, scopes: ScopeStack::new(), found: Vec::new() }
        }));
        for line in text[parsed.text.len()..].split_inclusive('\n') {
            parsed.add(line, &syntaxes, &roles);
        }
        answer.send(parsed.found.clone()).ok();
        waker.wake_by_ref();
    }
}

fn find<'a>(syntaxes: &'a SyntaxSet, language: &str) -> Option<&'a SyntaxReference> {
    let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(language)).map(|(_, name)| *name);
    let path = Path::new(language);
    let parts = [path.file_name(), path.file_stem().filter(|stem| *stem == "Dockerfile"), path.extension()];
    alias
        .into_iter()
        .chain(parts.into_iter().filter_map(|part| part?.to_str()))
        .find_map(|token| syntaxes.find_syntax_by_token(token))
}

impl Parsed {
    fn add(&mut self, line: &str, syntaxes: &SyntaxSet, roles: &[(Scope, Role)]) {
        let start = self.text.len();
        self.text.push_str(line);
        let state = self.state.as_mut().filter(|_| line.len() <= LONGEST_LINE);
        let Some(Ok(changes)) = state.map(|state| state.parse_line(line, syntaxes)) else { return };
        for (range, change) in ScopeRangeIterator::new(&changes, line) {
            self.scopes.apply(change).ok();
            let role_of =
                |scope: &Scope| roles.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope)).map(|(_, role)| *role);
            let role = self
                .scopes
                .as_slice()
                .iter()
                .rev()
                .find_map(role_of)
                .filter(|role| *role != Role::Text && !range.is_empty());
            self.found.extend(role.map(|role| (start + range.start..start + range.end, role)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn languages_are_found_by_a_fence_or_a_file_name() {
        let highlighter = Highlighter::new(Waker::noop().clone());
        for (language, code, word, role) in [
            ("rust", "fn main() {}\n", "main", Role::Function),
            ("typescript", "interface A { b: number }\n", "interface", Role::Keyword),
            ("src/a.tsx", "const a = <b>x</b>; // c\n", " c", Role::Comment),
            ("TOML", "[a]\nb = 12\n", "12", Role::Constant),
            ("dockerfile", "FROM debian\n", "FROM", Role::Keyword),
            ("ci/Dockerfile.dev", "FROM a\nRUN true\n", "RUN", Role::Keyword),
            ("shell", "echo 'hi'\n", "hi", Role::String),
        ] {
            let mut tokens = Tokens::default();
            highlighter.ask(&mut tokens, language, code, 0..code.len());
            highlighter.start();
            let found = tokens.pending.unwrap().blocking_recv().unwrap();
            assert!(
                found.iter().any(|(range, found)| code[range.clone()].contains(word) && *found == role),
                "{language}: {found:?}"
            );
        }
    }
}

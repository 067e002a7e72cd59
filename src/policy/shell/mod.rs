//! Finding every command that a line of bash would run.

mod heredoc;
mod spacing;
mod words;
mod wrappers;

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// Stands in a word for whatever is known only once the line runs.
pub const UNKNOWN: char = '\u{fffc}';
/// How deeply `sh -c` and the like are followed.
const DEEPEST: usize = 8;
/// How many scripts, and how many bytes of variables' values, are followed in all. A short line can multiply either without end.
const MOST_SCRIPTS: usize = 1000;
const MOST_EXPANDED: usize = 1 << 20;
/// The grammar's recovery from errors is quadratic, and would take minutes over a megabyte.
const PATIENCE: Duration = Duration::from_secs(2);
/// Setting these changes nothing about which code runs.
const INERT_VARIABLES: [&str; 9] =
    ["LANG", "LC_", "TZ", "NO_COLOR", "CI", "GIT_AUTHOR_", "GIT_COMMITTER_", "RUST_BACKTRACE", "RUST_LOG"];

#[derive(Debug, Default)]
pub struct Script {
    pub parts: Vec<Part>,
    pub redirects: Vec<Redirect>,
    /// Why `parts` may not be everything that would run.
    pub unclear: Option<String>,
    /// The line sets variables or defines functions, so a name in it may not mean the usual program.
    pub is_altered: bool,
}

/// One program with its arguments, quotes removed and variables filled in.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Without its folder.
    pub program: String,
    /// Git's own options are taken out, so that its subcommand comes first.
    pub arguments: Vec<String>,
    /// `None` after a `cd` to somewhere unknown.
    pub cwd: Option<PathBuf>,
    /// It only runs another part, as `env` and `sh -c` do.
    pub is_wrapper: bool,
    /// It may run other code than its name suggests: `./git`, or `git -c core.pager=…`.
    pub is_altered: bool,
    place: Place,
}

/// Where a part is in the text, which tells whose input its output is.
#[derive(Clone, Debug, Default)]
struct Place {
    source: usize,
    span: Range<usize>,
    pipeline_end: usize,
}

#[derive(Debug)]
pub struct Redirect {
    pub target: String,
    pub cwd: Option<PathBuf>,
    pub writes: bool,
}

impl Part {
    /// Through a pipe or a substitution.
    pub fn feeds(&self, other: &Self) -> bool {
        let (this, other) = (&self.place, &other.place);
        let is_inside = other.span.start < this.span.start && this.span.end <= other.span.end;
        this.source == other.source && (is_inside || (this.span.end..this.pipeline_end).contains(&other.span.start))
    }

    pub fn text(&self) -> String {
        [&self.program]
            .into_iter()
            .chain(&self.arguments)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(" ")
            .replace(UNKNOWN, "…")
    }
}

pub fn parse(line: &str, cwd: &Path) -> Script {
    let home = std::env::home_dir().map(|home| ("HOME".to_owned(), home.to_string_lossy().into_owned()));
    let mut reader = Reader {
        script: Script::default(),
        cwd: Some(cwd.into()),
        variables: home.into_iter().collect(),
        depth: 0,
        sources: 0,
        expanded: Cell::new(0),
        deadline: Instant::now() + PATIENCE,
    };
    reader.read(line);
    if reader.expanded.get() > MOST_EXPANDED {
        reader.doubt("its variables grow too long to follow");
    }
    reader.script
}

struct Reader {
    script: Script,
    cwd: Option<PathBuf>,
    /// Those whose value is known at this point in the line.
    variables: HashMap<String, String>,
    depth: usize,
    sources: usize,
    /// The bytes that variables have stood for so far.
    expanded: Cell<usize>,
    deadline: Instant,
}

impl Reader {
    fn doubt(&mut self, why: impl Into<String>) {
        self.script.unclear.get_or_insert_with(|| why.into());
    }

    /// Reads a script that runs in a shell of its own.
    fn read_nested(&mut self, source: &str) {
        if self.depth >= DEEPEST {
            return self.doubt("it nests shells too deeply to follow");
        } else if self.sources >= MOST_SCRIPTS {
            return self.doubt("it has too many scripts in it to follow");
        }
        let cwd = self.cwd.clone();
        self.depth += 1;
        self.read(source);
        self.depth -= 1;
        self.cwd = cwd;
    }

    /// Visits the nodes in the order of the text, with no recursion: a long `&&` chain is a deep tree.
    fn read(&mut self, source: &str) {
        let Some(tree) = tree_of(source, self.deadline) else { return self.doubt("it takes too long to parse") };
        let has_error = tree.root_node().has_error();
        if has_error || spacing::is_misread(&tree, source) {
            if let Some(simpler) = heredoc::as_here_strings(source, self.deadline) {
                return self.read_nested(&simpler);
            }
            self.doubt(if has_error { "its syntax is not understood" } else { "it is not plain where its words end" });
        }
        self.sources += 1;
        let mut place = Place { source: self.sources, ..Place::default() };
        let (mut pending, mut subshells) = (vec![(tree.root_node(), None)], Vec::new());
        while let Some((node, redirected)) = pending.pop() {
            while let Some((_, cwd)) = subshells.pop_if(|(end, _)| *end <= node.start_byte()) {
                self.cwd = cwd;
            }
            match node.kind() {
                "command" => self.command(node, redirected, source, Place { span: node.byte_range(), ..place.clone() }),
                "pipeline" => place.pipeline_end = place.pipeline_end.max(node.end_byte()),
                "subshell" | "command_substitution" | "process_substitution" => {
                    subshells.push((node.end_byte(), self.cwd.clone()))
                }
                "file_redirect" => self.redirect(node, source),
                "variable_assignment" => self.assign(node, source),
                "for_statement" => self.set(
                    node.child_by_field_name("variable").map_or_default(|name| &source[name.byte_range()]),
                    UNKNOWN.into(),
                ),
                "function_definition" => self.script.is_altered = true,
                "heredoc_redirect" => self.heredoc(node, source),
                "word" | "regex" => self.backticks(&source[node.byte_range()]),
                _ => {}
            }
            // The grammar hangs `a && b > f` on the whole list, though the redirect is only the last command's.
            let redirected = if node.kind() == "redirected_statement" { Some(node) } else { redirected };
            let children: Vec<_> = node.named_children(&mut node.walk()).collect();
            let body_end =
                redirected.and_then(|statement| statement.child_by_field_name("body")).map(|body| body.end_byte());
            pending.extend(
                children
                    .into_iter()
                    .rev()
                    .map(|child| (child, redirected.filter(|_| Some(child.end_byte()) == body_end))),
            );
        }
    }

    fn command(&mut self, node: Node, redirected: Option<Node>, source: &str, place: Place) {
        let mut nodes: Vec<_> =
            node.child_by_field_name("name").and_then(|name| name.named_child(0)).into_iter().collect();
        nodes.extend(node.children_by_field_name("argument", &mut node.walk()));
        let mut input = None;
        for owner in [Some(node), redirected].into_iter().flatten() {
            for redirect in owner.named_children(&mut owner.walk()) {
                // Words after a redirect's target are the command's arguments.
                nodes.extend(redirect.children_by_field_name("destination", &mut redirect.walk()).skip(1));
                input = match redirect.kind() {
                    "herestring_redirect" => redirect.named_child(0).map(|word| self.word(word, source)),
                    "heredoc_redirect" => {
                        nodes.extend(redirect.children_by_field_name("argument", &mut redirect.walk()));
                        child_of_kind(redirect, "heredoc_body").map(|body| source[body.byte_range()].to_owned())
                    }
                    _ => input,
                };
            }
        }
        let words = self.words(&nodes, source);
        self.invocation(&words, input.as_deref(), &place);
    }

    fn redirect(&mut self, node: Node, source: &str) {
        let Some(destination) =
            node.child_by_field_name("destination").filter(|word| word.kind() != "process_substitution")
        else {
            return;
        };
        let (operator, target) = (&source[node.start_byte()..destination.start_byte()], self.word(destination, source));
        let is_descriptor = operator.trim_end().ends_with('&')
            && target.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        if !is_descriptor {
            self.script.redirects.push(Redirect { target, cwd: self.cwd.clone(), writes: operator.contains('>') });
        }
    }

    fn assign(&mut self, node: Node, source: &str) {
        let name = node.child_by_field_name("name").map_or_default(|name| &source[name.byte_range()]);
        let appends = source[node.byte_range()][name.len()..].starts_with('+');
        let value = node.child_by_field_name("value").map(|value| self.word(value, source)).unwrap_or_default();
        self.set(name, if appends { UNKNOWN.into() } else { value });
    }

    fn set(&mut self, name: &str, value: String) {
        let is_inert =
            INERT_VARIABLES.iter().any(|inert| name == *inert || (inert.ends_with('_') && name.starts_with(inert)));
        let accepts_message = name.ends_with("EDITOR") && matches!(value.as_str(), "true" | ":");
        // Programs read names in capitals. One in lower case is the line's own, unless it is a proxy's.
        let is_local =
            name.bytes().all(|byte| !byte.is_ascii_uppercase()) && !name.contains("proxy") && !name.contains("config");
        self.script.is_altered |= !(is_inert || accepts_message || is_local);
        // Which of two assignments holds can depend on how earlier commands went.
        let is_settled = self.variables.get(name).is_none_or(|earlier| *earlier == value);
        self.variables.insert(name.into(), if is_settled { value } else { UNKNOWN.into() });
    }

    /// The grammar finds `$(…)` in a here-document, but not backticks.
    fn heredoc(&mut self, node: Node, source: &str) {
        if let Some(body) = heredoc::expanding_body(node, source) {
            self.backticks(&source[body.byte_range()]);
        }
    }

    fn backticks(&mut self, text: &str) {
        if text.contains('`') {
            let text = text.replace(r"\\", "").replace(r"\`", "");
            text.split('`').skip(1).step_by(2).for_each(|inner| self.read_nested(inner));
        }
    }
}

fn tree_of(source: &str, deadline: Instant) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut go_on =
        |_: &ParseState| if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut text_from = |offset: usize, _| source.as_bytes().get(offset..).unwrap_or_default();
    parser.parse_with_options(&mut text_from, None, Some(ParseOptions::new().progress_callback(&mut go_on)))
}

fn child_of_kind<'a>(node: Node<'a>, kind: &str) -> Option<Node<'a>> {
    node.named_children(&mut node.walk()).find(|child| child.kind() == kind)
}

#[test]
fn parsing_stops_at_its_deadline() {
    assert!(tree_of(&"<div>".repeat(20_000), Instant::now()).is_none());
}

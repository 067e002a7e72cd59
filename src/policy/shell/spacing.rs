//! The grammar and bash disagree on what separates words. The grammar skips a carriage return, a form feed or an escaped
//! space, and so can take the rest of a line for a comment. It takes a continued line for a space, which to bash is nothing.
//! And it can run a command on past the end of its line.

use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::child_of_kind;
use super::heredoc::expanding_body;

const CONTINUATION: &str = "\\\n";
const SEPARATORS: [char; 9] = [' ', '\t', '\n', ';', '&', '|', '(', ')', '`'];
/// Between these nodes' children lies quoted text.
const QUOTING: [&str; 4] = ["string", "translated_string", "heredoc_body", "expansion"];
/// For bash, these end at the first space.
const ONE_WORD: [&str; 2] = ["concatenation", "variable_assignment"];
/// For bash, these end where their line does.
const ONE_LINE: [&str; 9] = [
    "command",
    "concatenation",
    "declaration_command",
    "unset_command",
    "variable_assignment",
    "variable_assignments",
    "redirected_statement",
    "file_redirect",
    "herestring_redirect",
];

/// Whether bash would divide the text differently.
pub fn is_misread(tree: &Tree, source: &str) -> bool {
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        if is_misread_itself(node, source) {
            return true;
        }
        pending.extend(node.named_children(&mut node.walk()));
    }
    false
}

fn is_misread_itself(node: Node, source: &str) -> bool {
    let whole = match node.kind() {
        "comment" => return !ends_a_word(&source[..node.start_byte()]),
        "word" => return source[node.byte_range()].starts_with('\n'),
        // A lone `$` is taken with the next word for a variable. In quotes that matters only if it takes another `$`.
        "simple_expansion" => {
            let text = source[node.byte_range()].trim_start();
            return text.contains(char::is_whitespace)
                && (text.ends_with('$') || node.parent().is_none_or(|parent| !QUOTING.contains(&parent.kind())));
        }
        "heredoc_redirect" if body_starts_late(node, source) || has_doubtful_end(node, source) => return true,
        "heredoc_redirect" if has_unread_code(node, source) => return true,
        // What follows the `$` may make it a substitution, even in quotes.
        "program" if source.contains("$\\\n") => return true,
        "program" => 0..source.len(),
        kind if QUOTING.contains(&kind) || node.child_count() == 0 => return false,
        _ => node.byte_range(),
    };
    let (mut end, mut follows_argument) = (whole.start, false);
    for child in node.children(&mut node.walk()) {
        let gap = end..child.start_byte();
        // `words` joins the halves of an argument. Those of a command's first word could be a keyword or an assignment.
        if child.kind() == "``" || is_odd(node, source, gap.clone()) || !follows_argument && splits_a_word(source, gap)
        {
            return true;
        }
        end = child.end_byte();
        follows_argument = node.kind() == "command" && !matches!(child.kind(), "command_name" | "variable_assignment");
    }
    is_odd(node, source, end..whole.end)
}

/// For bash it starts on the next line, even after a `|` or a `&&`.
fn body_starts_late(redirect: Node, source: &str) -> bool {
    let body = child_of_kind(redirect, "heredoc_body").or_else(|| child_of_kind(redirect, "heredoc_end"));
    let head = body.and_then(|body| source.get(redirect.start_byte()..body.start_byte()));
    head.is_some_and(|head| head.trim_end().replace(CONTINUATION, "").contains('\n'))
}

/// The grammar reads a delimiter up to the next space, and lets a body that it finds no end for take all that follows.
fn has_doubtful_end(redirect: Node, source: &str) -> bool {
    let [start, end] = ["heredoc_start", "heredoc_end"]
        .map(|kind| child_of_kind(redirect, kind).map_or_default(|part| &source[part.byte_range()]));
    start.contains([';', '&', '|', '<', '>', '(', ')']) || start.replace(['\'', '"', '\\'], "").trim() != end.trim()
}

/// Whether a body has a substitution that the grammar has taken for text, as it does after a line's indent.
fn has_unread_code(redirect: Node, source: &str) -> bool {
    expanding_body(redirect, source).is_some_and(|body| {
        let (mut cursor, mut end) = (body.walk(), body.start_byte());
        let read = body.named_children(&mut cursor).filter(|child| child.kind() != "heredoc_content");
        read.map(|child| child.byte_range()).chain(std::iter::once(body.end_byte()..body.end_byte())).any(|code| {
            let text = source.get(std::mem::replace(&mut end, code.end)..code.start).unwrap_or_default();
            text.replace(r"\\", "").replace(r"\$", "").contains("$(")
        })
    })
}

fn ends_a_word(text: &str) -> bool {
    text.trim_end_matches(CONTINUATION).chars().next_back().is_none_or(|last| SEPARATORS.contains(&last))
}

fn splits_a_word(source: &str, gap: Range<usize>) -> bool {
    source.get(gap.clone()).is_some_and(|gap| gap.ends_with(CONTINUATION))
        && !ends_a_word(&source[..gap.end])
        && !source[gap.end..].starts_with(SEPARATORS)
}

fn is_odd(node: Node, source: &str, gap: Range<usize>) -> bool {
    source.get(gap).unwrap_or_default().split(CONTINUATION).any(|gap| {
        gap.contains(['\r', '\u{b}', '\u{c}', '\u{feff}', '\\'])
            || gap.contains('\n') && ONE_LINE.contains(&node.kind())
            || !gap.is_empty() && ONE_WORD.contains(&node.kind())
    })
}

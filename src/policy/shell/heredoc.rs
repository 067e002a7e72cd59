//! The grammar fails on some valid here-documents, such as `cat <<E 2>&1 | tail`. It has no trouble with the same
//! text as a here-string. A line that is wrongly taken for a body would go unseen, so only plain ones are rewritten.

use std::ops::Range;
use std::time::Instant;

use tree_sitter::Node;

use super::{child_of_kind, tree_of};

/// Where a here-document has gone in the rewritten text.
struct Rewrite {
    operator: &'static str,
    string: Range<usize>,
    line_end: usize,
}

/// The body, unless a quoted delimiter makes it mere text.
pub fn expanding_body<'a>(redirect: Node<'a>, source: &str) -> Option<Node<'a>> {
    let is_quoted = child_of_kind(redirect, "heredoc_start")
        .is_some_and(|start| source[start.byte_range()].contains(['\'', '"', '\\']));
    child_of_kind(redirect, "heredoc_body").filter(|_| !is_quoted)
}

/// `None` if there is no here-document in `source`, or anything that looks like one is not plain.
pub fn as_here_strings(source: &str, deadline: Instant) -> Option<String> {
    let (mut rewritten, mut lines, mut rewrites) = (String::new(), source.split('\n'), Vec::new());
    while let Some(line) = lines.next() {
        let Some((before, after)) = line.split_once("<<").filter(|(_, after)| !after.starts_with('<')) else {
            rewritten += &format!("{line}\n");
            continue;
        };
        let indent: &[char] = if after.starts_with('-') { &['\t'] } else { &[] };
        let after = after.trim_prefix('-').trim_start_matches([' ', '\t']);
        let (word, rest) = after.split_at(after.find([' ', ';', '|', '&', '<', '>', ')']).unwrap_or(after.len()));
        let delimiter = delimiter_in(word).filter(|_| !rest.ends_with('\\'))?;
        let length = lines.clone().position(|line| line.trim_start_matches(indent) == delimiter)?;
        let body = lines.by_ref().take(length + 1).collect::<Vec<_>>()[..length].join("\n");
        let string = if word == delimiter { expanding(&body)? } else { format!("'{}'", body.replace('\'', "'\"'\"'")) };
        // Nor does it take a here-string after another redirect. As a file's name, the text is still searched.
        let operator = if before.contains('>') { "<" } else { "<<<" };
        rewritten += &format!("{before}{operator} ");
        let start = rewritten.len();
        rewritten += &format!("{string}{rest}\n");
        rewrites.push(Rewrite { operator, string: start..start + string.len(), line_end: rewritten.len() - 1 });
    }
    let tree = (!rewrites.is_empty()).then(|| tree_of(&rewritten, deadline))??;
    rewrites.iter().all(|rewrite| rewrite.is_redirect_in(tree.root_node())).then_some(rewritten)
}

fn delimiter_in(word: &str) -> Option<&str> {
    let between = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    let delimiter = between('\'').or(between('"')).unwrap_or(word.trim_prefix('\\'));
    let is_plain = !delimiter.is_empty() && delimiter.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    is_plain.then_some(delimiter)
}

/// The body in double quotes, and so without its own.
fn expanding(body: &str) -> Option<String> {
    let may_quote_code = body.contains('"') && ["$(", "${", "`"].iter().any(|start| body.contains(start));
    (!may_quote_code && !body.ends_with('\\') && !body.contains("\\\n"))
        .then(|| format!("\"{}\"", body.replace('"', "")))
}

impl Rewrite {
    /// A `<<` in a comment, in quotes or in a sum starts no here-document. Nor does a body start in a quote that is still open.
    fn is_redirect_in(&self, root: Node) -> bool {
        let start = self.string.start - 1 - self.operator.len();
        let is_redirect = root.descendant_for_byte_range(start, self.string.start - 1).is_some_and(|token| {
            token.kind() == self.operator
                && token.parent().is_some_and(|parent| parent.kind().ends_with("_redirect"))
                && token.next_sibling().is_some_and(|target| target.byte_range() == self.string)
        });
        let around_end = root.named_descendant_for_byte_range(self.line_end, self.line_end + 1);
        is_redirect && around_end.is_some_and(|node| node.start_byte() <= start)
    }
}

//! What the words of a command come to, as far as that can be known without running it.

use tree_sitter::Node;

use super::{Reader, UNKNOWN};

impl Reader {
    pub(super) fn words(&self, nodes: &[Node], source: &str) -> Vec<String> {
        let (mut words, mut end) = (Vec::<String>::new(), 0);
        for node in nodes {
            let word = self.word(*node, source);
            let is_bare_variable = node.kind().ends_with("expansion");
            match words.last_mut() {
                // The grammar takes a continued line for a space, and bash takes it for nothing.
                Some(last) if source.get(end..node.start_byte()) == Some("\\\n") => last.push_str(&word),
                _ if is_bare_variable => words.extend(word.split_whitespace().map(String::from)),
                _ => words.extend(expand_braces(&word, node.kind() == "concatenation")),
            }
            end = node.end_byte();
        }
        words
    }

    pub(super) fn word(&self, node: Node, source: &str) -> String {
        let word = match node.kind() {
            "concatenation" => node.children(&mut node.walk()).map(|piece| self.piece(piece, source)).collect(),
            _ => self.piece(node, source),
        };
        match word.strip_prefix('~').filter(|_| source[node.byte_range()].starts_with('~')) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => self.variable("HOME") + rest,
            Some(_) => UNKNOWN.into(),
            None => word,
        }
    }

    fn piece(&self, node: Node, source: &str) -> String {
        let text = &source[node.byte_range()];
        match node.kind() {
            "word" | "number" | "regex" | "==" | "=~" | "$" if !text.contains('`') => unescape(text, |_| true),
            "raw_string" => text.trim_matches('\'').into(),
            "ansi_c_string" if !text.contains('\\') => text[1..].trim_matches('\'').into(),
            "string" => {
                let literal = |from: usize, to: usize| {
                    unescape(source.get(from..to).unwrap_or_default(), |c| "$`\"\\\n".contains(c))
                };
                let (mut string, mut at) = (String::new(), node.start_byte() + 1);
                for inner in node.named_children(&mut node.walk()).filter(|inner| inner.kind() != "string_content") {
                    // The grammar counts the spaces before an expansion as part of it.
                    let start = inner.end_byte() - source[inner.byte_range()].trim_start().len();
                    string += &(literal(at, start) + &self.piece(inner, source));
                    at = inner.end_byte();
                }
                string + &literal(at, node.end_byte() - 1)
            }
            "simple_expansion" | "expansion" => {
                self.variable(text.trim_start().trim_start_matches('$').trim_matches(['{', '}']))
            }
            _ => UNKNOWN.into(),
        }
    }

    fn variable(&self, name: &str) -> String {
        let cwd = self.cwd.as_ref().filter(|_| name == "PWD").map(|cwd| cwd.to_string_lossy().into_owned());
        // The sandbox has a `TMPDIR` of its own, and no credentials.
        let is_inherited = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !matches!(name, "" | "_" | "TMPDIR" | "PWD" | "OLDPWD")
            && !crate::config::is_credential_name(name);
        let inherited = || is_inherited.then(|| std::env::var(name).ok())?;
        self.variables.get(name).cloned().or(cwd).or_else(inherited).unwrap_or_else(|| UNKNOWN.into())
    }
}

fn unescape(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let (mut plain, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && is_escapable(*next)) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}

/// `a{b,c}` is two words. Only the first list is expanded, so a word cannot multiply without bound.
fn expand_braces(word: &str, is_unquoted: bool) -> Vec<String> {
    let list = word.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    match list.filter(|(_, (items, _))| is_unquoted && items.contains(',') && items.len() < 1000) {
        Some((before, (items, after))) => {
            let after = if after.contains('{') { UNKNOWN.to_string() } else { after.into() };
            items.split(',').map(|item| format!("{before}{item}{after}")).filter(|word| !word.is_empty()).collect()
        }
        None => vec![word.into()],
    }
}

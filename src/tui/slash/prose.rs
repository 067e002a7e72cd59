//! Splitting the commands that mix prose with a shell command, where a shell's own rules would mangle both.

use std::ops::Range;

/// A quote counts only around a whole word, so an apostrophe is just that, and nothing starts a comment.
fn spans(text: &str) -> Vec<(Range<usize>, String)> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = text[at..].find(|c: char| !c.is_whitespace()).map(|gap| at + gap) {
        let rest = &text[start..];
        let plain = &rest[..rest.find(char::is_whitespace).unwrap_or(rest.len())];
        if plain.starts_with("--check=") {
            at = start + "--check=".len();
            found.push((start..at, "--check".into()));
            continue;
        }
        let option = plain.find('=').filter(|_| plain.starts_with("--")).map_or(0, |at| at + 1);
        let ends = rest.match_indices(char::is_whitespace).map(|(end, _)| end).chain([rest.len()]);
        let mut wholes =
            ends.filter(|end| rest[option..].starts_with(['"', '\'']) && rest[..*end].ends_with(['"', '\'']));
        let quoted =
            wholes.find_map(|end| Some((end, shlex::split(&rest[..end]).filter(|words| words.len() == 1)?.concat())));
        let (length, word) = quoted.unwrap_or((plain.len(), plain.into()));
        at = start + length;
        found.push((start..at, word));
    }
    found
}

pub fn plain_words(text: &str) -> Vec<String> {
    spans(text).into_iter().map(|(_, word)| word).collect()
}

/// What follows `--check` is one command up to the next of `options`, whether or not it is in quotes. So is the text
/// before any option, if `starts_with_prose`.
pub fn words(text: &str, options: &[&str], starts_with_prose: bool) -> Vec<String> {
    let (spans, mut words, mut at) = (spans(text), Vec::new(), 0);
    let is_option = |at: &usize, names: &[&str]| {
        let name = text[spans[*at].0.clone()].strip_prefix("--").and_then(|option| option.split('=').next());
        name.is_some_and(|name| names.contains(&name))
    };
    let joined = |words: Range<usize>| match &spans[words] {
        [] => String::new(),
        [(_, only)] => only.clone(),
        [(first, _), .., (last, _)] => text[first.start..last.end].into(),
    };
    let others = Vec::from_iter(options.iter().copied().filter(|name| *name != "check"));
    while at < spans.len() {
        let until = |names| (at + 1..spans.len()).find(|at| is_option(at, names)).unwrap_or(spans.len());
        let (end, word) = if is_option(&at, &["check"]) {
            let is_quoted = spans.get(at + 1).is_some_and(|(span, word)| span.len() > word.len());
            let end = if is_quoted && at == 0 { 2 } else { until(&others) };
            (end, format!("--check={}", joined(at + 1..end)))
        } else if starts_with_prose && !spans[at].1.starts_with('-') {
            (until(options), joined(at..until(options)))
        } else {
            (at + 1, spans[at].1.clone())
        };
        words.push(word);
        at = end;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::words;

    #[test]
    fn a_check_is_never_cut_short() {
        for (line, expected) in [
            ("don't  stop #12 --check cargo fmt --check", &["don't  stop #12", "--check=cargo fmt --check"][..]),
            ("fix --check 'cargo fmt --check'", &["fix", "--check=cargo fmt --check"]),
            ("'a --check b' --check=grep 'it is' x && y", &["a --check b", "--check=grep 'it is' x && y"]),
            ("--check \"make test\" fix Bob's and Al's", &["--check=make test", "fix Bob's and Al's"]),
        ] {
            assert_eq!(words(line, &["check"], true), expected);
        }
        let line = "add Bob's #1 --check cargo test --lib --path 'a b' --after=c";
        assert_eq!(
            words(line, &["check", "path", "after"], false),
            ["add", "Bob's", "#1", "--check=cargo test --lib", "--path", "a b", "--after=c"]
        );
    }
}

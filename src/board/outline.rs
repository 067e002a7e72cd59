//! Reading the steps of a plan that is written in Markdown.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::fields::Fields;
use crate::util::text;

/// The words that can stand around a check's commands. Any other means that its code is not a command.
const AROUND_COMMANDS: [&str; 9] = ["run", "and", "then", "passes", "pass", "succeeds", "should", "exits", "0"];

/// A numbered list. One that goes on counting after a gap is the same list.
#[derive(Default)]
struct List {
    is_headed_steps: bool,
    steps: Vec<Fields>,
}

#[derive(Default)]
struct Item {
    words: String,
    /// What has followed `Check:`.
    check: Option<(Vec<String>, String)>,
}

/// The numbered list that is most likely the steps, as a chain.
pub fn steps(markdown: &str) -> Vec<Fields> {
    let (mut lists, mut item, mut above) = (Vec::<List>::new(), Item::default(), String::new());
    // Whether each list around this point is numbered.
    let (mut around, mut is_in_code) = (Vec::new(), false);
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        match event {
            Event::Start(Tag::List(first)) => {
                if around.is_empty() && first.is_some_and(|first| first <= 1 || lists.is_empty()) {
                    lists.push(List { is_headed_steps: above.to_lowercase().contains("step"), steps: Vec::new() });
                }
                around.push(first.is_some());
                item.words.push('\n');
            }
            Event::End(TagEnd::List(_)) => _ = around.pop(),
            Event::Start(Tag::Heading { .. } | Tag::Paragraph) if around.is_empty() => above.clear(),
            Event::Text(words) if around.is_empty() => above.push_str(&words),
            Event::Start(Tag::Item) if around == [true] => item = Item::default(),
            Event::End(TagEnd::Item)
                if around == [true]
                    && let Some(List { steps, .. }) = lists.last_mut() =>
            {
                steps.push(std::mem::take(&mut item).into_step(&markdown[range], steps.len()));
            }
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => is_in_code ^= true,
            Event::Text(code) if is_in_code => code.lines().for_each(|line| item.code(line)),
            Event::Code(code) => item.code(&code),
            Event::Text(words) => item.text(&words),
            Event::SoftBreak => item.text(" "),
            Event::HardBreak | Event::End(TagEnd::Paragraph) => item.text("\n"),
            _ => {}
        }
    }
    let checks = |list: &List| list.steps.iter().filter(|step| step.check.is_some()).count();
    lists
        .into_iter()
        .max_by_key(|list| (checks(list), list.is_headed_steps, list.steps.len()))
        .unwrap_or_default()
        .steps
}

impl Item {
    fn text(&mut self, text: &str) {
        match (&mut self.check, text.split_once("Check:")) {
            (Some((_, between)), _) => between.push_str(text),
            (None, Some((before, after))) => {
                self.words.push_str(before);
                self.check = Some((Vec::new(), after.into()));
            }
            (None, None) => self.words.push_str(text),
        }
    }

    fn code(&mut self, code: &str) {
        match &mut self.check {
            Some((commands, _)) => commands.extend(Some(code.trim().to_owned()).filter(|code| !code.is_empty())),
            None => self.words.push_str(code),
        }
    }

    fn into_step(self, source: &str, before: usize) -> Fields {
        let line = self.words.lines().find(|line| !line.trim().is_empty()).unwrap_or("(no words)");
        let subject = text::headline(line.trim_end_matches([' ', '(', '-', '—']), 100);
        let description = source
            .trim()
            .split_once(char::is_whitespace)
            .map(|(_, rest)| text::both_ends(rest.trim(), 8000).into_owned());
        let is_only_commands = |(_, between): &(_, String)| {
            let mut words = between.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            words.all(|word| AROUND_COMMANDS.contains(&&*word.to_lowercase()))
        };
        Fields {
            id: Some(format!("step {}", before + 1)),
            after: (before > 0).then(|| vec![format!("step {before}")]),
            check: self
                .check
                .filter(is_only_commands)
                .map(|(commands, _)| commands.join(" && "))
                .filter(|check| !check.is_empty()),
            description: description.filter(|description| *description != subject),
            subject: Some(subject),
            ..Fields::default()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbered_steps_become_a_chain_with_their_checks() {
        let plan = "Findings:\n\n1. One\n2. Two\n3. Three\n4. Four\n5. Five\n\n## Steps\n\n\
                    1. Add `slug`\n   to lib.rs. **Check:** run `cargo test slug` and `true`.\n\
                    2. Document it\n   1. in the README\n   - Check:\n     ```sh\n     grep -q slug README.md\n     ```\n\n\
                    Then:\n\n3. 404 page. Check: `src/lib.rs` compiles\n4. Tidy up\n\nQuestions:\n\n1. Why?";
        let steps = super::steps(plan);
        let read = Vec::from_iter(steps.iter().map(|step| (step.subject.as_deref().unwrap(), step.check.as_deref())));
        assert_eq!(
            read,
            [
                ("Add slug to lib.rs.", Some("cargo test slug && true")),
                ("Document it", Some("grep -q slug README.md")),
                ("404 page.", None),
                ("Tidy up", None),
            ]
        );
        assert!(steps[2].description.as_ref().unwrap().starts_with("404 page") && steps[3].description.is_none());
        assert_eq!((&steps[0].after, &steps[3].after), (&None, &Some(vec!["step 3".into()])));
    }
}

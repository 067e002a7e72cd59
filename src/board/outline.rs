//! Reading the steps of a plan that is written in Markdown.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::fields::Fields;
use crate::util::text;

/// The items of its outermost numbered lists. Code that follows the word `Check:` is that step's check.
pub fn steps(markdown: &str) -> Vec<Fields> {
    // Whether each list around this point is numbered, and the words of the step so far.
    let (mut lists, mut said, mut steps) = (Vec::new(), String::new(), Vec::<Fields>::new());
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        let number = steps.len();
        let step = steps.last_mut().filter(|_| lists.first() == Some(&true));
        match (event, step) {
            (Event::Start(Tag::Item), _) if lists == [true] => {
                let description = markdown[range].trim_start_matches(|c: char| c.is_ascii_digit() || ".) ".contains(c));
                let (description, after) = (
                    text::both_ends(description.trim(), 8000).into(),
                    (number > 0).then(|| vec![format!("step {number}")]),
                );
                steps.push(Fields {
                    id: Some(format!("step {}", number + 1)),
                    description: Some(description),
                    after,
                    ..Fields::default()
                });
                said.clear();
            }
            (Event::Start(Tag::List(first)), _) => {
                lists.push(first.is_some());
                said.push('\n');
            }
            (Event::End(TagEnd::List(_)), _) => _ = lists.pop(),
            (Event::End(TagEnd::Item), Some(step)) if lists.len() == 1 => {
                let subject = said
                    .lines()
                    .find(|line| !line.trim().is_empty())
                    .map_or("(no words)".into(), |line| text::headline(line, 100));
                step.description.take_if(|description| *description == subject);
                step.subject = Some(subject);
            }
            (Event::Code(code), Some(step)) if let Some(words) = before_check(&said) => {
                step.check = Some(code.to_string());
                said = format!("{words}\n");
            }
            (Event::Text(words) | Event::Code(words), _) => said.push_str(&words),
            (Event::SoftBreak, _) => said.push(' '),
            (Event::HardBreak | Event::End(TagEnd::Paragraph), _) => said.push('\n'),
            _ => {}
        }
    }
    steps
}

fn before_check(said: &str) -> Option<&str> {
    said.trim_end().strip_suffix("Check:").map(|words| words.trim_end_matches([' ', '(', '-', '—']))
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbered_steps_become_a_chain_with_their_checks() {
        let plan = "Goal.\n\n- a note\n  1. not a step\n\n## Steps\n\n1. Add `slug`\n   to lib.rs. **Check:** `cargo test slug`\n\
                    2. Document it\n   1. in the README\n   - Check: `grep -q slug README.md`\n\n\
                    3) Tidy up\n\nThen run `cargo test`.";
        let steps = super::steps(plan);
        let read = Vec::from_iter(
            steps.iter().map(|step| (step.subject.as_deref(), step.check.as_deref(), step.after.clone())),
        );
        assert_eq!(
            read,
            [
                (Some("Add slug to lib.rs."), Some("cargo test slug"), None),
                (Some("Document it"), Some("grep -q slug README.md"), Some(vec!["step 1".into()])),
                (Some("Tidy up"), None, Some(vec!["step 2".into()])),
            ]
        );
        assert!(steps[1].description.as_ref().unwrap().contains("in the README") && steps[2].description.is_none());
    }
}

//! Noticing a tool call that a model wrote as text. It is never run: text may be quoting anything.

use serde_json::Value;

use crate::protocol::ToolSpec;

/// What chat templates wrap calls in. They reach the text when the server fails to parse them.
const MARKERS: [&str; 7] = [
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<｜tool▁calls▁begin｜>",
];

pub fn looks_like_call(text: &str, tools: &[ToolSpec]) -> bool {
    // Every other piece between backticks is code, whether one or three of them fence it.
    let opens_call = |after: &str| {
        let after = after.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        after.starts_with(['{', '[', '<']) || tools.iter().any(|tool| after.starts_with(&tool.name))
    };
    let has_marker = text
        .split('`')
        .step_by(2)
        .any(|prose| MARKERS.iter().any(|marker| prose.split(marker).skip(1).any(opens_call)));
    let whole = text.trim().trim_start_matches("```json").trim_matches('`');
    let last_paragraph = text.trim().rsplit("\n\n").next().unwrap_or_default();
    let last_line = text.trim().lines().last().unwrap_or_default();
    has_marker || [whole, last_paragraph, last_line].into_iter().any(|json| is_call(json, tools))
}

fn is_call(json: &str, tools: &[ToolSpec]) -> bool {
    let value: Value = serde_json::from_str(json).unwrap_or_default();
    let call = value.get(0).unwrap_or(&value);
    let call = call.get("function").unwrap_or(call);
    tools.iter().any(|tool| call["name"] == *tool.name || call["tool"] == *tool.name)
        && ["arguments", "parameters", "input", "args"].iter().any(|field| call.get(field).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_are_told_from_examples() {
        let tools = [ToolSpec { name: "bash".into(), description: String::new(), parameters: Value::Null }];
        let call = r#"{"name": "bash", "arguments": {"command": "ls"}}"#;
        for (text, is_attempt) in [
            (format!("<tool_call>\n{call}\n</tool_call>"), true),
            (format!("I will look.\n{call}"), true),
            (format!("```json\n{call}\n```"), true),
            (format!("A call looks like this:\n\n```\n<tool_call>{call}</tool_call>\n```"), false),
            ("It now accepts <tool_call> tags.".into(), false),
            ("<function=bash>\n<parameter=command>ls".into(), true),
            ("The parser looks for `<tool_call>`.".into(), false),
            (r#"{"name": "my-package", "arguments": []}"#.into(), false),
        ] {
            assert_eq!(looks_like_call(&text, &tools), is_attempt, "{text}");
        }
    }
}

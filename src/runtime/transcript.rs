//! Words for what is in a log, shared by every front end.

use jiff::Timestamp;

use crate::protocol::{CallStatus, Entry, Event, Grant, Outcome, Part, ToolCall, ToolResult, Usage};
use crate::util::text;

/// A call in one line, such as `bash cargo test`.
pub fn describe_call(call: &ToolCall) -> String {
    text::headline(&format!("{} {}", call.name, call.subject()), 160)
}

/// How a call went, in one line, with its time if that was long.
pub fn describe_result(result: &ToolResult) -> String {
    let gist = gist_of(result);
    if result.millis < 1000 { gist } else { format!("{gist}, {:.1} s", result.millis as f64 / 1000.0) }
}

pub fn gist_of(result: &ToolResult) -> String {
    let mut lines = result.text.lines().filter(|line| !line.trim().is_empty());
    match (result.status, lines.clone().count()) {
        (_, 0) => "done".into(),
        (CallStatus::Ok, _) if result.full_output.is_some() => "long output".into(),
        (CallStatus::Ok, count @ 2..) => text::count(count, "line"),
        // A command ends with its status in brackets. Any other tool starts with its reason.
        _ => text::headline(
            lines.clone().next_back().filter(|last| last.starts_with('[')).or(lines.next()).unwrap_or_default(),
            160,
        ),
    }
}

/// `None` for a turn that ended well.
pub fn describe_outcome(outcome: &Outcome) -> Option<&str> {
    match outcome {
        Outcome::Done => None,
        Outcome::Interrupted => Some("interrupted"),
        Outcome::Failed { reason } => Some(reason),
        Outcome::Crashed => Some("kitty stopped unexpectedly during this turn; every finished step was kept"),
    }
}

pub fn describe_grants(grants: &[Grant]) -> String {
    text::escaped(&grants.iter().map(|grant| format!("`{grant}`")).collect::<Vec<_>>().join(", "))
}

/// A line with the flags that would give these grants, or nothing if there are none.
pub fn how_to_allow(grants: &[Grant]) -> String {
    let flag = |grant: &Grant| Some(format!(" --allow {}", shlex::try_quote(&grant.to_string()).ok()?));
    let flags: String = grants.iter().filter_map(flag).collect();
    if flags.is_empty() { flags } else { format!("\nTo allow it for one run, add:{}", text::escaped(&flags)) }
}

pub const REWOUND: &str = "The conversation was rewound to here.";
pub const COMPACTED: &str = "Earlier steps were summarised to make room.";

pub fn describe_usage(usage: &Usage) -> String {
    let cached = match usage.cache_read {
        0 => String::new(),
        read => format!(" ({}% cached)", read * 100 / usage.input.max(read)),
    };
    let cost = usage.cost.map(|dollars| format!(", {}", describe_cost(dollars))).unwrap_or_default();
    format!("{} tokens in{cached}, {} out{cost}", describe_tokens(usage.input), describe_tokens(usage.output))
}

pub fn describe_cost(dollars: f64) -> String {
    format!("${dollars:.*}", if dollars > 0.0 && dollars < 0.1 { 3 } else { 2 })
}

pub fn describe_tokens(tokens: u64) -> String {
    match tokens {
        0..1_000 => tokens.to_string(),
        1_000..1_000_000 => format!("{}k", (tokens as f64 / 1e2).round() / 10.0),
        _ => format!("{}M", (tokens as f64 / 1e5).round() / 10.0),
    }
}

pub fn describe_millis(millis: u64) -> String {
    match millis {
        0 => "<1ms".into(),
        1..1000 => format!("{millis}ms"),
        1000..60_000 if millis.is_multiple_of(1000) => format!("{}s", millis / 1000),
        1000..60_000 => format!("{:.1}s", millis as f64 / 1000.0),
        60_000..3_600_000 => format!("{}m{:02}s", millis / 60_000, millis / 1000 % 60),
        _ => format!("{}h{:02}m", millis / 3_600_000, millis / 60_000 % 60),
    }
}

pub fn describe_age(then: Timestamp) -> String {
    match then.duration_until(Timestamp::now()).as_mins() {
        ..1 => "just now".into(),
        minutes @ 1..120 => format!("{minutes} min ago"),
        minutes @ 120..2880 => format!("{} hours ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

/// What a running log shows of it.
pub fn lines_of(event: &Event) -> Vec<String> {
    let Event::Entry(record) = event else { return Vec::new() };
    match &record.entry {
        Entry::Reply(reply) => {
            let words = Some(text::both_ends(reply.text().trim(), 2000).into_owned()).filter(|words| !words.is_empty());
            words.into_iter().chain(reply.calls().map(|call| format!("> {}", describe_call(call)))).collect()
        }
        Entry::Result(result) => vec![format!("  {}", describe_result(result))],
        Entry::Notice { text } => vec![text::headline(text, 300)],
        Entry::Compaction(_) => vec![COMPACTED.into()],
        _ => Vec::new(),
    }
}

/// An entry as Markdown, or nothing if it is no part of the conversation.
pub fn markdown(entry: &Entry) -> Option<String> {
    match entry {
        Entry::Prompt { text } => Some(format!("## You\n\n{text}\n\n## kitty")),
        Entry::Reply(reply) => {
            let parts = reply.parts.iter().filter_map(|part| match part {
                Part::Text { text, .. } => Some(text.trim().to_owned()),
                Part::Call(call) => {
                    Some(format!("**{}**\n\n{}", text::headline(&call.name, 64), fenced(&call.arguments)))
                }
                Part::Reasoning { .. } => None,
            });
            Some(parts.collect::<Vec<_>>().join("\n\n"))
        }
        Entry::Direct { call } => Some(format!("**You: {}**\n\n{}", call.name, fenced(&call.subject()))),
        Entry::Result(result) => Some(fenced(&result.text)),
        Entry::Message { from, text } => Some(format!("**From {from}**\n\n{}", fenced(text))),
        Entry::RunEnded { report, .. } => Some(fenced(report)),
        Entry::Notice { text } => Some(format!("> {text}")),
        Entry::Rewind { .. } => Some(format!("> {REWOUND}")),
        Entry::Compaction(_) => Some(format!("> {COMPACTED}")),
        Entry::TurnEnded(outcome) => describe_outcome(outcome).map(|ending| format!("> {ending}")),
        Entry::Setup(_) | Entry::Mode { .. } | Entry::Instructions { .. } | Entry::Reminder { .. } => None,
    }
}

/// In a fence that nothing in the text can close.
pub fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

//! The dependencies as text for a diagram. Arrows go from a prerequisite to what waits for it.

use clap::ValueEnum;

use crate::board::{Card, Status, View};
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// The same as --format dot
    #[arg(long, conflicts_with = "format")]
    dot: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Mermaid,
    Dot,
}

impl Args {
    pub fn draw(&self, view: &View) -> String {
        let label = |card: &Card| {
            format!("{} {}: {}", card.task.id, card.status.name(), text::headline(&card.task.subject, 60))
        };
        let edges = view.cards.iter().flat_map(|card| card.task.after.iter().map(|before| (before, card.task.id)));
        let mut lines = Vec::new();
        if self.dot || self.format == Format::Dot {
            lines.push("digraph plan {\n  rankdir=LR;\n  node [shape=box, style=filled];".into());
            lines.extend(view.cards.iter().map(|card| {
                let label = label(card).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
                format!("  \"{}\" [label=\"{label}\", fillcolor=\"{}\"];", card.task.id, colour(card.status))
            }));
            lines.extend(edges.map(|(before, id)| format!("  \"{before}\" -> \"{id}\";")).chain(["}".into()]));
        } else {
            // Mermaid reads HTML and Markdown in a label, unless their characters are given by number.
            let plain = |c: char| if "\"#&<>`*\\%$".contains(c) { format!("#{};", u32::from(c)) } else { c.into() };
            lines.push("flowchart LR".into());
            lines.extend(view.cards.iter().map(|card| {
                format!(
                    "  {}[\"{}\"]:::{}",
                    card.task.id,
                    String::from_iter(label(card).chars().map(plain)),
                    card.status.name()
                )
            }));
            lines.extend(edges.map(|(before, id)| format!("  {before} --> {id}")));
            let used = Status::ALL.into_iter().filter(|status| view.count(*status) > 0);
            lines.extend(used.map(|status| format!("  classDef {} fill:{},color:#000", status.name(), colour(status))));
        }
        lines.join("\n")
    }
}

fn colour(status: Status) -> &'static str {
    match status {
        Status::Blocked => "#e5e5e5",
        Status::Ready => "#ffffff",
        Status::Running => "#cfe2ff",
        Status::Failed => "#f8c9cc",
        Status::Done => "#e4efe6",
        Status::Verified => "#b7e4c2",
        Status::NeedsRecheck => "#fbe9b7",
    }
}

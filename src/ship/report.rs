//! The evidence, as the part of a pull request's description that kitty keeps up to date.

use super::Plan;
use crate::util::text;

const OPEN: &str = "<!-- kitty:evidence -->";
const CLOSE: &str = "<!-- /kitty:evidence -->";
/// Forges take a description of about 64 kB.
const MOST_TASKS: usize = 100;

/// `words` with this report in place of any that they have.
pub fn put_in(words: &str, report: &str) -> String {
    let (before, rest) = words.split_once(OPEN).unwrap_or((words, ""));
    let after = rest.split_once(CLOSE).unwrap_or_default().1;
    format!("{}\n\n{OPEN}\n{report}{CLOSE}{after}", before.trim_end()).trim_start().into()
}

/// Commands' output is left out, since it is for the person and not for everyone.
pub fn markdown(plan: &Plan, commit: &str) -> String {
    let mut report =
        format!("## Evidence\n\nkitty checked the files of commit {commit} against {}.\n\n", plain(&plan.base));
    if plan.validations.is_empty() {
        report += "The project sets no validations.\n";
    } else {
        report += "| Validation | Result |\n|---|---|\n";
    }
    for one in &plan.validations {
        let name = one.name.as_ref().map(|name| format!("{}: ", plain(name))).unwrap_or_default();
        let result = if one.passed { "passed" } else { "failed, and is not required" };
        report += &format!("| {name}{} | {result} |\n", code(&one.command));
    }
    if !plan.tasks.is_empty() {
        report += "\n| Task | Status | Check |\n|---|---|---|\n";
    }
    for task in plan.tasks.iter().take(MOST_TASKS) {
        let check = task.check.as_deref().map_or("none".into(), code);
        report += &format!("| {} | {} | {check} |\n", plain(&task.subject), task.status.name().replace('_', " "));
    }
    if plan.tasks.len() > MOST_TASKS {
        report += &format!("\nThe board has {} more.\n", plan.tasks.len() - MOST_TASKS);
    }
    if !plan.protected.is_empty() {
        report +=
            &format!("\nProtected paths were changed with leave: {}.\n", code(&text::some_of(&plan.protected, 10)));
    }
    if !plan.secrets.is_empty() {
        report += &format!("\nThe scan for secrets was overridden for {}.\n", text::count(plan.secrets.len(), "place"));
    }
    report + "\n"
}

/// On one line, with nothing that a forge would take for markup, a link, a mention or an issue to close.
fn plain(words: &str) -> String {
    let harmless = |c: char| match c {
        '@' | '#' | ':' | '!' => format!("{c}\u{200b}"),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => format!("&#{};", u32::from(c)),
        _ => c.into(),
    };
    text::headline(words, 200).chars().map(harmless).collect()
}

fn code(words: &str) -> String {
    let words = text::headline(words, 300).replace("<!--", "<\u{200b}!--");
    if words.contains(['`', '\\', '#']) { plain(&words) } else { format!("`{}`", words.replace('|', "\\|")) }
}

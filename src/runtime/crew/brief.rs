//! What an agent is told of the task that it is given.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use crate::board::{self, Judge, Snapshot, Status, Task, View};
use crate::checkpoint::{is_binary, is_secret_name, path_of};
use crate::config::{Key, asset};
use crate::git::{Git, Layout};
use crate::policy::{Zone, resolve_loosely};
use crate::step::Scope;
use crate::util::{fs, text};

const MOST_LISTED: usize = 20;
/// Of the steps before it.
const MOST_ANSWERS: usize = 3;
const MOST_MATERIAL: usize = 100_000;
const LEAST_OF_A_PART: usize = 400;
const MOST_DOCUMENTS: usize = 200;
const LARGEST_DOCUMENT: u64 = 4 << 20;

/// An agent that `has_done_it` before is told only what is new.
pub fn of(task: &Task, status: Status, view: &View, scope: &Scope, has_done_it: bool) -> Result<String> {
    let (step, is_review) = (task.step.as_deref(), task.judge() == Judge::Reviewer);
    let mut parts = vec![format!("Task {}{}: {}", task.id, if has_done_it { ", once more" } else { "" }, task.subject)];
    parts.extend((!has_done_it || task.flag().is_some()).then(|| task.description.clone()));
    parts.extend(task.flag().map(|flag| format!("It was finished, but {flag}. See whether that calls for a change.")));
    let before = Vec::from_iter(task.after.iter().filter_map(|id| Some(&view.card(*id)?.task)).take(MOST_LISTED));
    if step.is_some() {
        let requirements = before.iter().filter(|before| before.check.is_none() && *before.act() == board::Act::Check);
        parts.extend(
            requirements
                .map(|met| format!("It must meet {}: {}", met.label.as_deref().unwrap_or_default(), met.description)),
        );
        // An agent that a failure has come back to has heard all that came before it.
        let has_heard = has_done_it && step.is_some_and(|step| step.feedback.is_some());
        let answers = answers_before(task, view, if has_done_it { usize::from(!has_heard) } else { MOST_ANSWERS });
        parts
            .extend(answers.into_iter().map(|(subject, answer)| format!("The agent of \"{subject}\" said:\n{answer}")));
    } else if !before.is_empty() {
        let ids = Vec::from_iter(before.iter().map(|before| before.id.to_string()));
        parts.push(format!("It builds on {}, whose work is in your files.", ids.join(", ")));
    }
    parts.extend(step.and_then(|step| step.feedback.clone()));
    if is_review {
        let conventions = scope.config.value::<String>(Key::ReviewConventions).filter(|_| !has_done_it);
        parts.extend(conventions.map(|conventions| format!("The project's conventions: {conventions}")));
        parts.push(asset!("prompts/verdict.md").text(&scope.paths.home)?);
    } else {
        parts.extend(
            (status == Status::Failed)
                .then(|| "Its check has failed before. The task tool's explain has the output.".into()),
        );
        parts.extend(
            task.command().map(|command| {
                format!("kitty runs its check when you stop, and sends you back if that fails: {command}")
            }),
        );
        parts.push(match step {
            Some(_) => "The step ends when you stop, and those that follow are given your answer.".into(),
            None => "The task is claimed for you. If you cannot do it, release it and say why.".into(),
        });
    }
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("\n\n"))
}

/// The nearest, oldest first, each with its step's subject.
pub fn answers_before(task: &Task, view: &View, most: usize) -> Vec<(String, String)> {
    let (mut earlier, mut answers) = (HashSet::<_>::from_iter(task.after.clone()), Vec::new());
    for before in view.cards.iter().rev().map(|card| &card.task) {
        if earlier.contains(&before.id) && answers.len() < most {
            earlier.extend(&before.after);
            let answer = before.step.as_ref().and_then(|step| step.answer.as_ref()).filter(|answer| !answer.is_empty());
            answers.splice(..0, answer.map(|answer| (before.subject.clone(), answer.clone())));
        }
    }
    answers
}

/// What a verdict is to be on: the documents that the task names, or else the changes.
pub async fn material(task: &Task, scope: &Scope, files: &Snapshot) -> Result<Option<String>> {
    let (root, mut parts) = (&scope.paths.workspace, Vec::new());
    let is_open = |name: &Path| {
        let path = resolve_loosely(&root.join(name));
        path.starts_with(root) && scope.gate.policy.places.zone(&path) != Zone::Secret && !is_secret_name(name)
    };
    let is_of_changes = task.step.is_none() && task.paths.is_empty();
    let against = task.step.as_ref().and_then(|step| step.against.as_deref()).or(is_of_changes.then_some("HEAD"));
    if let Some(commit) = against.filter(|_| Layout::of(root).is_some()) {
        let git = Git::at(root);
        let tree = git.present_tree(&scope.paths.home).await?;
        let mut paths = Vec::from_iter(task.paths.iter().map(String::as_str));
        let names = git.diff(commit, &tree, &["--name-only", "-z"], &paths).await?;
        let secret = Vec::from_iter(names.split_terminator('\0').filter(|name| !is_open(name.as_ref())));
        let hidden = Vec::from_iter(secret.iter().map(|name| format!(":(exclude,literal){name}")));
        paths.extend(hidden.iter().map(String::as_str));
        let diff = git.diff(commit, &tree, &["--stat", "--patch", "--find-renames"], &paths).await?;
        parts.push(format!("The changes since {commit:.12}:{}", if diff.is_empty() { " none." } else { "" }));
        parts.extend(
            secret.iter().map(|name| format!("{name} has changed too, and may hold secrets, so it is not shown.")),
        );
        parts.extend(diff.split("\ndiff --git ").map(String::from));
    } else if !task.paths.is_empty() {
        for name in board::Scope::of(task).files(files).iter().map(|(name, _)| path_of(name)).take(MOST_DOCUMENTS) {
            let bytes = fs::read_bytes(&root.join(name), LARGEST_DOCUMENT)
                .ok()
                .flatten()
                .filter(|bytes| is_open(name) && !is_binary(bytes));
            let text = bytes.as_deref().map_or("[not shown]".into(), String::from_utf8_lossy);
            parts.push(format!("{}:\n\n{}\n", name.display(), text.trim()));
        }
    }
    // The longest give way first, so that a generated file cannot crowd a small one out.
    let mut most = MOST_MATERIAL;
    while most > LEAST_OF_A_PART && parts.iter().map(|part| part.len().min(most)).sum::<usize>() > MOST_MATERIAL {
        most = most * 3 / 4;
    }
    let is_cut = parts.iter().any(|part| part.len() > most) || parts.len() >= MOST_DOCUMENTS;
    let shown =
        Vec::from_iter(parts.iter().map(|part| text::both_ends(&scope.secrets.redact(part), most).into_owned()))
            .join("\n");
    let warning = if is_cut {
        "\n\nThat is too long to be shown whole. Read the rest in the files before you decide."
    } else {
        ""
    };
    Ok((!parts.is_empty()).then(|| format!("{}{warning}", text::both_ends(shown.trim_end(), 2 * MOST_MATERIAL))))
}

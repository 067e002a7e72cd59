//! Keeping a plan's cards true to a spec's documents: one for each requirement, and one for each task.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use regex::Regex;

use crate::board::{Act, Actor, Author, Fields, NewTask, Patch, Plan, Stage, State, Step, Task, Update, outline};
use crate::util::{fs, text};

const REQUIREMENT: &str = r"(?i)(?:\bR|\bREQ-?|\bRequirement |需求 ?)([0-9]{1,4})(?-u:\b)";
const GONE: &str = "This requirement has been taken out.";

/// Rewording a requirement's card flags the tasks that meet it. The tasks follow only if they are `approved`.
pub fn follow_documents(plan: &Plan, approved: bool) -> Result<()> {
    if plan.heading.state != State::Active || plan.course()?.is_none() {
        return Ok(());
    }
    for step in plan.tasks()?.iter().filter(|task| matches!(task.act(), Act::Cards(_)) && task.is_finished()) {
        if approved { make(plan, step)? } else { drop(follow_requirements(plan, step)?) }
    }
    Ok(())
}

/// Each comes after `step` and its own requirements, and before whatever else follows `step`.
pub(super) fn make(plan: &Plan, step: &Task) -> Result<()> {
    let (requirements, named) = (follow_requirements(plan, step)?, Regex::new(REQUIREMENT)?);
    // A list of boxes to tick is a list of steps too.
    let listed = Regex::new(r"(?m)^[-*+] +\[[ xX]\] +([0-9]+[.)] +)?")?
        .replace_all(&document(plan, step, "tasks.md")?, "2. ")
        .into_owned();
    let mut wanted = Vec::new();
    for fields in outline::steps(&listed) {
        let words = fields.description.as_ref().or(fields.subject.as_ref()).cloned().unwrap_or_default();
        let mut after = Vec::from_iter(
            named.captures_iter(&words).map(|found| label(&found[1])).filter(|id| requirements.contains(id)),
        );
        after.push(step.id.to_string());
        let mut new = Fields { id: None, after: Some(after), ..fields }
            .into_task(plan.board().at_root().origin(Author::Agent))?;
        new.task.step = Some(Box::default());
        wanted.push(new);
    }
    ensure!(!wanted.is_empty(), "tasks.md has no numbered list of tasks");
    let (own, later): (Vec<_>, Vec<_>) =
        plan.tasks()?.into_iter().filter(|task| task.after.contains(&step.id)).partition(|task| task.label.is_none());
    let is_same =
        |task: &Task, new: &NewTask| (&task.subject, &task.description) == (&new.task.subject, &new.task.description);
    let gone =
        Vec::from_iter(own.iter().filter(|task| task.step.is_some() && !wanted.iter().any(|new| is_same(task, new))));
    wanted.retain(|new| !own.iter().any(|task| is_same(task, new)));
    if gone.is_empty() && wanted.is_empty() {
        return Ok(());
    }
    plan.update(&kitty(), |update| {
        gone.into_iter().try_for_each(|task| update.delete(update.graph.task(task.id)?, true).map(drop))?;
        let after = Vec::from_iter(update.add(wanted)?.iter().map(|task| task.id.to_string()));
        later.iter().try_for_each(|task| edit(update, task, Patch { after: after.clone(), ..Patch::default() }))
    })
}

/// Returns their labels.
fn follow_requirements(plan: &Plan, step: &Task) -> Result<Vec<String>> {
    let (mut wanted, tasks) = (requirements_in(&document(plan, step, "requirements.md")?)?, plan.tasks()?);
    let (labels, board) = (Vec::from_iter(wanted.keys().cloned()), plan.board().at_root());
    let fields = |label: &str, words: String| Fields {
        id: Some(label.into()),
        subject: Some(text::headline(&format!("{label}: {words}"), 100)),
        description: Some(text::both_ends(&words, 8000).into()),
        ..Fields::default()
    };
    let (mut edits, mut added) = (Vec::new(), Vec::new());
    for task in tasks.iter().filter(|task| *task.act() == Act::Check && task.check.is_none()) {
        let label = task.label.as_deref().unwrap_or_default();
        let patch =
            fields(label, wanted.remove(label).unwrap_or(GONE.into())).into_patch(board.origin(Author::Person))?;
        edits.extend((patch.description.as_ref() != Some(&task.description)).then_some((task, patch)));
    }
    for (label, words) in wanted {
        let mut new = fields(&label, words).into_task(board.origin(Author::Person))?;
        new.task.step = Some(Step { act: Act::Check, ..Step::default() }.into());
        new.task.stage = Stage::Finished { at: Timestamp::now(), flag: None };
        added.push(new);
    }
    if !edits.is_empty() || !added.is_empty() {
        plan.update(&kitty(), |update| {
            // Another process may have been quicker.
            added.retain(|new| update.task_at(new.name.as_deref().unwrap_or_default(), None).is_err());
            edits.into_iter().try_for_each(|(task, patch)| edit(update, task, patch)).and_then(|()| update.add(added))
        })?;
    }
    Ok(labels)
}

/// Each starts a line with its number, and runs to the next one or the next heading.
fn requirements_in(document: &str) -> Result<BTreeMap<String, String>> {
    let start = Regex::new(&format!(r"^[\s#*+•\-_\[\]0-9.)]*{REQUIREMENT}[\s*_\].:：、)-]*"))?;
    let (mut all, mut open) = (BTreeMap::<_, String>::new(), None);
    for line in document.lines() {
        let found = start.captures(line).map(|found| (label(&found[1]), &line[found[0].len()..]));
        let rest = found.as_ref().map_or(line, |(_, rest)| rest);
        if found.is_some() || line.starts_with("# ") || line.starts_with("## ") {
            open = found.map(|(label, _)| label);
        }
        if let Some(label) = open.clone().filter(|_| !rest.trim().is_empty()) {
            *all.entry(label).or_default() += &format!("{}\n", rest.trim());
        }
    }
    Ok(all)
}

fn label(number: &str) -> String {
    format!("R{}", number.trim_start_matches('0'))
}

fn document(plan: &Plan, step: &Task, name: &str) -> Result<String> {
    let (Act::Cards(folder), Some(course)) = (step.act(), plan.course()?) else { return Ok(String::new()) };
    let path = crate::policy::resolve_loosely(&course.folder.join(folder).join(name));
    ensure!(path.starts_with(&course.folder), "{name} leads out of the workspace");
    fs::read_text(&path)?.with_context(|| format!("there is no {}", Path::new(folder).join(name).display()))
}

fn edit(update: &mut Update, task: &Task, patch: Patch) -> Result<()> {
    update.edit(update.graph.task(task.id)?, &patch).map(drop)
}

fn kitty() -> Actor {
    Actor { name: "kitty".into(), is_forcing: true, ..Actor::user() }
}

//! Keeping a plan's cards true to a spec's documents: one for each requirement, and one for each task.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::documents;
use crate::board::{Act, Actor, Author, Fields, Judge, NewTask, Patch, Plan, Stage, State, Step, Task, Update};
use crate::util::{fs, text};

const GONE: &str = "This requirement has been taken out.";

pub fn has_made_cards(task: &Task) -> bool {
    matches!(task.act(), Act::Cards(_)) && task.is_finished()
}

/// Rewording a requirement's card flags the tasks that meet it. The tasks follow only if they are `approved`.
pub fn follow_documents(plan: &Plan, approved: bool) -> Result<()> {
    if plan.heading.state != State::Active || plan.course()?.is_none() {
        return Ok(());
    }
    for step in plan.tasks()?.iter().filter(|task| has_made_cards(task)) {
        follow_requirements(plan, step)?;
        // A fault that has been approved leaves the cards as they are, and the step to be done again.
        if approved && make(plan, step).is_err() {
            plan.update(&kitty(), |update| update.reopen(update.graph.task(step.id)?, "its documents have changed"))?;
        }
    }
    Ok(())
}

/// Each comes after its own requirements, and after `step` or an approval that follows that. Whatever else follows must wait for them.
pub(super) fn make(plan: &Plan, step: &Task) -> Result<()> {
    let (requirements, document) = (follow_requirements(plan, step)?, document(plan, step, "tasks.md")?);
    let (written, tasks) = (documents::tasks(&document), plan.tasks()?);
    ensure!(!written.is_empty(), "tasks.md has no numbered list of tasks");
    ensure!(
        !documents::has_stray_check(&document, &written),
        "tasks.md has a check that is in no task; make it all one numbered list"
    );
    let unmet = Vec::from_iter(
        requirements.iter().filter(|label| written.iter().all(|task| !task.requirements.contains(label))).cloned(),
    );
    ensure!(
        unmet.is_empty(),
        "no task in tasks.md names {}; add one, or name it where it is met",
        text::some_of(&unmet, 20)
    );
    let anchor =
        tasks.iter().find(|task| task.judge() == Judge::Person && task.after.contains(&step.id)).unwrap_or(step).id;
    let mut wanted = Vec::new();
    for documents::WrittenTask { subject, text, requirements: mut after, check } in written {
        after.retain(|label| requirements.contains(label));
        after.push(anchor.to_string());
        let fields =
            Fields { subject: Some(subject), description: Some(text), after: Some(after), check, ..Fields::default() };
        let mut new = fields.into_task(plan.board().at_root().origin(Author::Agent))?;
        new.task.step = Some(Box::default());
        wanted.push(new);
    }
    let (own, later): (Vec<_>, Vec<_>) =
        tasks.into_iter().filter(|task| task.after.contains(&anchor)).partition(|task| task.label.is_none());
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
    let (mut wanted, tasks) =
        (BTreeMap::from_iter(documents::requirements(&document(plan, step, "requirements.md")?)), plan.tasks()?);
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

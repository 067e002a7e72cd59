//! The dialogs that change cards and plans.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;

use crate::board::{Actor, Author, Board, Fields, Plan, State, Task, View};
use crate::protocol::TaskId;
use crate::tui::component::{Cx, Effect};
use crate::tui::dialog::{Ask, Entry, Field, Form, Picker};
use crate::tui::slash::prose;
use crate::util::text;

/// A board command on the plan that is in view, whichever is current by the time that it runs.
pub fn command(view: &View, words: &[&str]) -> Vec<String> {
    let plan = view.plan.iter().map(|plan| format!("--plan={}", plan.name));
    ["lkb".to_owned()].into_iter().chain(words.iter().map(|word| (*word).to_owned())).chain(plan).collect()
}

fn entry(label: impl Into<String>, view: &View, words: &[&str]) -> Entry {
    let words = command(view, words);
    Entry::new(label, move |cx| cx.emit(Effect::Run(words.clone())))
}

/// `added` is told the new card's id.
pub fn add(board: Board, added: Rc<Cell<Option<TaskId>>>) -> Form<5> {
    form("Add a task".into(), &Task::default(), move |fields, cx| {
        let (_, tasks) = board.add(&Actor::user(), vec![fields.into_task(board.origin(Author::Person))?])?;
        added.set(Some(tasks[0].id));
        cx.toast(format!("Added {}", tasks[0].id));
        Ok(())
    })
}

/// Only the fields that the person changes are written, so an agent's changes to the others stand.
pub fn edit(board: Board, plan: Plan, task: &Task) -> Form<5> {
    let (id, folder) = (task.id, task.check.as_ref().map(|check| check.folder.clone()).unwrap_or_default());
    form(format!("Edit {id}"), task, move |fields, _| {
        let mut patch = fields.into_patch(board.origin(Author::Person))?;
        patch.check.iter_mut().flatten().for_each(|check| check.folder.clone_from(&folder));
        plan.update(&Actor::user(), |update| update.edit(update.graph.task(id)?, &patch)).map(drop)
    })
}

fn form(title: String, task: &Task, save: impl Fn(Fields, &mut Cx) -> Result<()> + 'static) -> Form<5> {
    let priority = if task.priority == 0 { String::new() } else { task.priority.to_string() };
    let paths = task.paths.iter().map(|path| {
        if path.contains([' ', '\'', '"', '\\']) { shlex::try_quote(path).unwrap_or_default() } else { path.into() }
    });
    let fields = [
        Field::new("Subject", "What is to be done", &task.subject),
        Field::new("Check", "A command that exits 0 only when it is done", task.command().unwrap_or_default()),
        Field::new("Paths", "Every file, unless you list some", &Vec::from_iter(paths).join(" ")),
        Field::new("Priority", "low, normal, high, urgent or a number", &priority),
        Field::new("Description", "", &task.description),
    ];
    Form::new(title, fields, move |[subject, check, paths, priority, description], cx| {
        let paths = paths.as_deref().map(prose::plain_words);
        save(Fields { subject, check, paths, priority, description, ..Fields::default() }, cx)
    })
}

/// Its prerequisites come first, and choosing one of those unlinks it.
pub fn link(view: &View, task: &Task) -> Picker {
    let (id, is_linked) = (task.id.to_string(), |other: &Task| task.after.binary_search(&other.id).is_ok());
    let mut others = Vec::from_iter(view.cards.iter().filter(|card| card.task.id != task.id));
    others.sort_by_key(|card| !is_linked(&card.task));
    let entries = others.into_iter().map(|card| {
        let (other, (option, aside)) =
            (card.task.id.to_string(), if is_linked(&card.task) { ("--not-after", "unlink") } else { ("--after", "") });
        entry(format!("{other} {}", card.task.subject), view, &["edit", &id, option, &other])
            .detail(card.status.name().replace('_', " "))
            .aside(aside)
    });
    Picker::new(format!("{id} comes after"), entries)
}

pub fn delete(view: &View, task: &Task) -> Picker {
    let dependents = view.cards.iter().filter(|card| card.task.after.contains(&task.id)).count();
    let (id, unlinking) = (
        task.id.to_string(),
        if dependents > 0 { format!(", and unlink {}", text::count(dependents, "dependent")) } else { String::new() },
    );
    let entries = [
        Entry::new("Keep it", |_| {}),
        entry(format!("Delete it{unlinking}"), view, &["delete", &id, "--cascade", "--force"]),
    ];
    Picker::new(format!("Delete {id}"), entries).note(task.subject.clone())
}

pub fn release(view: &View, task: &Task, owner: &str) -> Picker {
    let entries =
        [Entry::new("Leave it", |_| {}), entry("Release it", view, &["release", &task.id.to_string(), "--force"])];
    Picker::new(format!("{owner} holds {}", task.id), entries).note(task.subject.clone())
}

pub fn plans(board: &Board, view: &View) -> Result<Picker> {
    let (all, current) = (board.plans()?, view.plan.as_ref());
    let others = all.iter().rev().map(|plan| &plan.heading).filter(|plan| plan.state != State::Archived).map(|plan| {
        let verb = if plan.state.has_ended() { "reopen" } else { "use" };
        Entry::running(&plan.name, &["lkb", "plan", verb, "--", &plan.name]).detail(plan.state.name())
    });
    let new = Entry::new("New plan…", |cx| {
        cx.open(Ask::new("New plan", "Its name", |name, cx| {
            cx.emit(Effect::Close);
            cx.run(&["lkb", "plan", "new", "--", name]);
            Ok(())
        }));
    });
    let endings = ["Complete", "Suspend", "Abandon", "Archive"].into_iter().filter(|verb| {
        current.is_some_and(|plan| !plan.state.has_ended() || *verb == "Archive" && plan.state != State::Archived)
    });
    let endings = endings.map(|verb| entry(format!("{verb} this plan"), view, &["plan", &verb.to_lowercase()]));
    Ok(Picker::new("Plans", others.chain([new]).chain(endings)).current(current.map_or("", |plan| &plan.name)))
}

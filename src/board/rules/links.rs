//! Adding tasks and dependencies without ever making a cycle. No walk here recurses, since chains can be long.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use anyhow::{Result, ensure};

use super::{Graph, Update};
use crate::board::denial::Code;
use crate::board::fields::NewTask;
use crate::board::task::{Cause, Flag, Task};
use crate::protocol::TaskId;
use crate::util::text;

/// How many steps of a cycle are shown from each end.
const CYCLE_ENDS: usize = 20;

/// Each task that a walk came to, with the one that it came from.
type Reached = HashMap<TaskId, TaskId>;

/// A prerequisite of a task that is being added.
#[derive(Clone, Copy)]
enum Prerequisite {
    Stored(TaskId),
    /// By its place in the batch.
    New(usize),
}

impl dyn Graph + '_ {
    /// Its prerequisites at any distance that `is_wanted`, in dependency order.
    pub fn ancestors(&self, id: TaskId, is_wanted: impl Fn(&Task) -> bool) -> Result<Vec<Task>> {
        let mut found = Vec::new();
        walk(id, |next| {
            let task = self.task(next)?;
            let after = task.after.clone();
            if next != id && is_wanted(&task) {
                found.push((self.rank(next)?, task));
            }
            Ok(after)
        })?;
        found.sort_by_key(|(rank, _)| *rank);
        Ok(found.into_iter().map(|(_, task)| task).collect())
    }
}

impl Update<'_> {
    /// The tasks may name each other, in any order. They are returned in the order given.
    pub fn add(&mut self, batch: Vec<NewTask>) -> Result<Vec<Task>> {
        let prerequisites = self.prerequisites_in(&batch)?;
        let order = dependency_order(&prerequisites).map_err(|cycle| {
            let name =
                |at: &usize| batch[*at].name.clone().unwrap_or_else(|| text::headline(&batch[*at].task.subject, 40));
            deny_cycle(None, &Vec::from_iter(cycle.iter().map(name)))
        })?;
        let (names, mut tasks): (Vec<_>, Vec<_>) = batch.into_iter().map(|new| (new.name, new.task)).unzip();
        for at in order {
            let after = prerequisites[at].iter().map(|prerequisite| match *prerequisite {
                Prerequisite::Stored(id) => id,
                Prerequisite::New(other) => tasks[other].id,
            });
            let (after, task) = (Vec::from_iter(after), &mut tasks[at]);
            (task.after, task.author) = (after, self.actor.kind);
            task.after.sort_unstable();
            task.after.dedup();
            self.name(task, names[at].as_deref())?;
            // An imported task may come finished.
            if task.is_settled() && !self.graph.blockers(task)?.is_empty() {
                task.raise(Flag { task: task.id, cause: Cause::Relinked });
            }
            self.save(task, "added", task.subject.clone())?;
        }
        Ok(tasks)
    }

    fn prerequisites_in(&self, batch: &[NewTask]) -> Result<Vec<Vec<Prerequisite>>> {
        let mut places = HashMap::new();
        for (at, name) in batch.iter().enumerate().filter_map(|(at, new)| Some((at, new.name.as_deref()?))) {
            let message = || format!("two tasks are called \"{}\"; give each its own id", text::headline(name, 40));
            ensure!(places.insert(name, at).is_none(), Code::DuplicateTask.deny(None, message()));
        }
        for (at, new) in batch.iter().enumerate() {
            places.entry(&new.task.subject).or_insert(at);
        }
        let find = |name: &String| match places.get(name.trim()) {
            Some(at) => Ok(Prerequisite::New(*at)),
            None => self.graph.resolve_or(name, Code::UnknownTaskReference).map(Prerequisite::Stored),
        };
        batch.iter().map(|new| new.after.iter().map(find).collect()).collect()
    }

    /// A name that has the form of an id becomes the id. Any other is kept as a label.
    fn name(&mut self, task: &mut Task, name: Option<&str>) -> Result<()> {
        if let Some(id) = name.and_then(TaskId::parse) {
            let message = || format!("this plan already has a task {id}; leave the id out, or start a new plan");
            ensure!(self.graph.find(id)?.is_none(), Code::DuplicateTask.deny(id, message()));
            task.id = id;
            return Ok(());
        }
        task.label = name.map(String::from);
        loop {
            task.id = TaskId(self.dice.u32(TaskId::ALL));
            if self.graph.find(task.id)?.is_none() {
                return Ok(());
            }
        }
    }

    /// If the two are out of order, only tasks that rank between them can close a cycle or need to move. This is
    /// Pearce and Kelly's dynamic topological sort.
    pub(super) fn link(&mut self, task: &mut Task, prerequisite: TaskId) -> Result<()> {
        let (id, graph) = (task.id, &*self.graph);
        ensure!(
            prerequisite != id,
            Code::SelfDependency.deny(id, format!("{id} cannot come after itself; name another task"))
        );
        if task.after.contains(&prerequisite) {
            return Ok(());
        }
        task.after.push(prerequisite);
        let between = graph.rank(id)?..=graph.rank(prerequisite)?;
        if between.is_empty() {
            return Ok(());
        }
        let mut ranks = HashMap::from([(id, *between.start()), (prerequisite, *between.end())]);
        let mut keep_between = |ids: Vec<TaskId>| -> Result<Vec<TaskId>> {
            for id in &ids {
                if let Entry::Vacant(unknown) = ranks.entry(*id) {
                    unknown.insert(graph.rank(*id)?);
                }
            }
            Ok(ids.into_iter().filter(|id| between.contains(&ranks[id])).collect())
        };
        let later = walk(id, |next| keep_between(graph.dependents(next)?))?;
        if later.contains_key(&prerequisite) {
            let back = std::iter::successors(Some(prerequisite), |step| (*step != id).then(|| later[step]));
            return Err(deny_cycle(Some(id), &Vec::from_iter([id].into_iter().chain(back).map(|id| id.to_string()))));
        }
        let earlier = walk(prerequisite, |next| keep_between(graph.task(next)?.after))?;
        let in_order = |reached: Reached| {
            let mut ids = Vec::from_iter(reached.into_keys());
            ids.sort_by_key(|id| ranks[id]);
            ids
        };
        let moved = [in_order(earlier), in_order(later)].concat();
        let mut places = Vec::from_iter(moved.iter().map(|id| ranks[id]));
        places.sort_unstable();
        moved.into_iter().zip(places).try_for_each(|(id, rank)| self.graph.set_rank(id, rank))
    }
}

/// Breadth first, so the way back from any task is a shortest one.
fn walk(start: TaskId, mut neighbours: impl FnMut(TaskId) -> Result<Vec<TaskId>>) -> Result<Reached> {
    let (mut reached, mut pending) = (HashMap::from([(start, start)]), VecDeque::from([start]));
    while let Some(id) = pending.pop_front() {
        for next in neighbours(id)? {
            if let Entry::Vacant(unseen) = reached.entry(next) {
                unseen.insert(id);
                pending.push_back(next);
            }
        }
    }
    Ok(reached)
}

/// The batch's own order, but with prerequisites brought forward. The error is a cycle.
fn dependency_order(prerequisites: &[Vec<Prerequisite>]) -> Result<Vec<usize>, Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        NotYet,
        UnderWay,
        Over,
    }
    let (mut visits, mut order) = (vec![Visit::NotYet; prerequisites.len()], Vec::new());
    for first in 0..prerequisites.len() {
        let mut path = Vec::from_iter((visits[first] == Visit::NotYet).then(|| (first, prerequisites[first].iter())));
        while let Some((at, rest)) = path.last_mut() {
            visits[*at] = Visit::UnderWay;
            match rest.next() {
                Some(&Prerequisite::New(next)) if visits[next] == Visit::UnderWay => {
                    return Err(path.iter().map(|(at, _)| *at).skip_while(|at| *at != next).chain([next]).collect());
                }
                Some(&Prerequisite::New(next)) if visits[next] == Visit::NotYet => {
                    path.push((next, prerequisites[next].iter()))
                }
                Some(_) => {}
                None => {
                    visits[*at] = Visit::Over;
                    order.push(*at);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

fn deny_cycle(task: Option<TaskId>, steps: &[String]) -> anyhow::Error {
    let path = match steps.len().checked_sub(2 * CYCLE_ENDS) {
        Some(hidden @ 2..) => {
            [&steps[..CYCLE_ENDS], &[format!("({hidden} more)")], &steps[CYCLE_ENDS + hidden..]].concat()
        }
        _ => steps.to_vec(),
    };
    Code::DependencyCycle
        .deny(task, format!("each would wait for the next: {}; drop one of those dependencies", path.join(" → ")))
}

//! Random games, played under the rules and under a model that is too slow to use and too plain to be wrong.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::board::fields::NewTask;
use crate::board::plan::RunId;
use crate::board::task::{Check, Status};
use crate::board::view::View;

#[derive(Clone, Default)]
struct Memory {
    tasks: BTreeMap<TaskId, (i64, Task)>,
    ranks_given: i64,
    dead: BTreeSet<SessionId>,
}

impl Graph for Memory {
    fn find(&self, id: TaskId) -> Result<Option<Task>> {
        Ok(self.tasks.get(&id).map(|(_, task)| task.clone()))
    }

    fn named(&self, name: &str) -> Result<Vec<TaskId>> {
        Ok(Vec::from_iter(TaskId::parse(name).filter(|id| self.tasks.contains_key(id))))
    }

    fn dependents(&self, id: TaskId) -> Result<Vec<TaskId>> {
        Ok(self.tasks.values().filter(|(_, task)| task.after.contains(&id)).map(|(_, task)| task.id).collect())
    }

    fn open(&self) -> Result<Vec<TaskId>> {
        let mut open = Vec::from_iter(self.in_order().into_iter().filter(|task| task.stage == Stage::Open));
        open.sort_by_key(|task| -task.priority);
        Ok(open.iter().map(|task| task.id).collect())
    }

    fn rank(&self, id: TaskId) -> Result<i64> {
        Ok(self.tasks[&id].0)
    }

    fn is_live(&self, session: &SessionId) -> bool {
        !self.dead.contains(session)
    }

    fn put(&mut self, task: &Task) -> Result<()> {
        self.ranks_given += 1;
        self.tasks.entry(task.id).or_insert((self.ranks_given, Task::default())).1 = task.clone();
        Ok(())
    }

    fn remove(&mut self, id: TaskId) -> Result<()> {
        Ok(_ = self.tasks.remove(&id))
    }

    fn set_rank(&mut self, id: TaskId, rank: i64) -> Result<()> {
        self.tasks.get_mut(&id).unwrap().0 = rank;
        Ok(())
    }
}

impl Memory {
    fn in_order(&self) -> Vec<Task> {
        let mut ranked = Vec::from_iter(self.tasks.values());
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, task)| task.clone()).collect()
    }

    /// All of `work` or none of it, as the store would have it.
    fn update<T>(&mut self, actor: &Actor, work: impl FnOnce(&mut Update) -> Result<T>) -> Result<T> {
        let graph = &mut self.clone();
        let dice = fastrand::Rng::with_seed(self.ranks_given as u64);
        let value = work(&mut Update { graph, actor, now: Timestamp::UNIX_EPOCH, dice, notes: Vec::new() })?;
        *self = graph.clone();
        Ok(value)
    }
}

#[derive(Clone, Debug)]
enum Move {
    Add { after: Vec<TaskId>, check: Option<u8>, priority: i32 },
    Reword(u8),
    SetCheck(Option<u8>),
    Link(TaskId),
    Unlink(TaskId),
    Claim,
    ClaimBest,
    Release,
    Reopen,
    Delete { unlinks: bool },
    Complete { passes: bool },
    Revalidate { passes: bool },
}

#[derive(Clone, Default)]
struct Plain {
    after: BTreeSet<TaskId>,
    wording: u8,
    /// With whether a person set it.
    check: Option<(u8, bool)>,
    priority: i32,
    owner: Option<usize>,
    is_finished: bool,
    is_flagged: bool,
    is_failed: bool,
    has_failed: bool,
    is_marked: bool,
    is_persons: bool,
}

#[derive(Clone, Default)]
struct Model {
    tasks: BTreeMap<TaskId, Plain>,
    dead: BTreeSet<usize>,
}

/// The first two are people, and the rest are agents.
fn actor(number: usize) -> Actor {
    let agent = Actor::agent(&SessionId(format!("{number}")));
    if number < 2 { Actor { kind: Author::Person, lease: None, ..agent } } else { agent }
}

fn unless(is_wrong: bool, code: Code) -> Result<(), Code> {
    if is_wrong { Err(code) } else { Ok(()) }
}

impl Model {
    fn depends_on(&self, id: TaskId, other: TaskId) -> bool {
        self.tasks[&id].after.iter().any(|before| *before == other || self.depends_on(*before, other))
    }

    fn is_blocked(&self, id: TaskId) -> bool {
        self.tasks[&id].after.iter().any(|before| !self.tasks[before].is_finished || self.tasks[before].is_flagged)
    }

    fn holder(&self, id: TaskId) -> Option<usize> {
        self.tasks[&id].owner.filter(|owner| !self.dead.contains(owner) && !self.tasks[&id].is_finished)
    }

    /// As if every finished task's check had passed.
    fn status(&self, id: TaskId) -> Status {
        match &self.tasks[&id] {
            Plain { is_flagged: true, .. } => Status::NeedsRecheck,
            Plain { is_finished: true, check: Some(_), .. } => Status::Verified,
            Plain { is_finished: true, .. } => Status::Done,
            _ if self.is_blocked(id) => Status::Blocked,
            Plain { is_failed: true, .. } => Status::Failed,
            _ if self.holder(id).is_some() => Status::Running,
            _ => Status::Ready,
        }
    }

    fn flag_from(&mut self, root: TaskId) {
        for id in Vec::from_iter(self.tasks.keys().copied().filter(|id| *id == root || self.depends_on(*id, root))) {
            let task = self.tasks.get_mut(&id).unwrap();
            task.is_flagged = task.is_finished;
        }
    }

    /// `id` is the task that the move is on, or that the rules chose for it.
    fn play(&mut self, who: usize, id: TaskId, step: &Move) -> Result<(), Code> {
        let is_person = who < 2;
        if let Move::Add { after, check, priority } = step {
            let (after, check) = (after.iter().copied().collect(), check.map(|check| (check, is_person)));
            self.tasks
                .insert(id, Plain { after, check, priority: *priority, is_persons: is_person, ..Plain::default() });
            return Ok(());
        } else if let Move::ClaimBest = step {
            let ready = self.tasks.iter().filter(|(id, _)| self.status(**id) == Status::Ready);
            let best = ready.map(|(_, task)| task.priority).max().ok_or(Code::NoReadyTask)?;
            assert_eq!((self.status(id), self.tasks[&id].priority), (Status::Ready, best));
        }
        let (mut task, is_blocked) = (self.tasks[&id].clone(), self.is_blocked(id));
        let (is_taken, is_free) = (self.holder(id).is_some_and(|owner| owner != who), self.holder(id).is_none());
        let is_locked = !is_person && matches!(task.check, Some((_, true)));
        let unfinished =
            unless(task.is_flagged, Code::NeedsRecheck).and(unless(task.is_finished, Code::AlreadyResolved));
        let mut flags = false;
        match *step {
            Move::Add { .. } => unreachable!(),
            Move::Reword(wording) => flags = std::mem::replace(&mut task.wording, wording) != wording,
            Move::SetCheck(check)
                if check == task.check.map(|(check, _)| check)
                    && (!is_person || task.check.is_none_or(|(_, is_theirs)| is_theirs)) => {}
            Move::SetCheck(check) => {
                unless(is_locked, Code::CheckLocked)?;
                task.is_marked =
                    !is_person && (task.is_marked || task.check.is_some() && (task.has_failed || task.is_finished));
                task.check = check.map(|check| (check, is_person));
            }
            Move::Link(before) => {
                unless(before == id, Code::SelfDependency)
                    .and(unless(self.depends_on(before, id), Code::DependencyCycle))?;
                flags = task.after.insert(before);
            }
            Move::Unlink(before) => {
                flags = task.after.remove(&before);
                unless(flags && !is_person && (task.is_persons || self.tasks[&before].has_failed), Code::CheckLocked)?;
            }
            Move::Claim | Move::ClaimBest => {
                unfinished.and(unless(is_blocked, Code::Blocked)).and(unless(is_taken, Code::AlreadyClaimed))?;
                (task.owner, task.is_failed) = (Some(who), false);
            }
            Move::Release => task.owner = unfinished.and(unless(is_taken, Code::NotOwner)).map(|()| None)?,
            Move::Reopen => {
                unless(is_taken, Code::NotOwner)?;
                (task.owner, task.is_finished, task.is_failed, flags) = (None, false, false, true);
            }
            Move::Delete { unlinks } => {
                unless(is_taken, Code::NotOwner)
                    .and(unless(is_locked || !is_person && task.has_failed, Code::CheckLocked))?;
                let mut dependents = self.tasks.values().filter(|other| other.after.contains(&id));
                unless(!is_person && task.is_persons, Code::NotOwner)?;
                unless(!unlinks && dependents.clone().count() > 0, Code::DanglingDependency)?;
                unless(!is_person && dependents.any(|other| other.is_persons), Code::CheckLocked)?;
                self.flag_from(id);
                self.tasks.values_mut().for_each(|other| _ = other.after.remove(&id));
                return Ok(_ = self.tasks.remove(&id));
            }
            Move::Complete { passes } | Move::Revalidate { passes } => {
                let (is_completion, passes) = (matches!(step, Move::Complete { .. }), passes || task.check.is_none());
                unless(!is_completion && !task.is_finished && !task.is_failed, Code::InvalidTransition)?;
                unless(is_blocked, if task.is_finished { Code::NeedsRecheck } else { Code::Blocked })?;
                unless(is_completion && is_taken, Code::NotOwner)?;
                task.owner = if is_completion && is_free && !task.is_finished { Some(who) } else { task.owner };
                (task.is_finished, task.has_failed) = (task.is_finished || passes, task.has_failed || !passes);
                (task.is_failed, task.is_flagged) = (!task.is_finished, false);
            }
        }
        self.tasks.insert(id, task);
        if flags {
            self.flag_from(id);
        }
        Ok(())
    }
}

fn play(update: &mut Update, id: TaskId, step: &Move) -> Result<Task> {
    let author = update.actor.kind;
    let check = |number: Option<u8>| {
        number.map(|number| Check { judge: Default::default(), command: number.to_string(), folder: "".into(), author })
    };
    let (task, unchanged) = (update.graph.task(id), Patch::default());
    match *step {
        Move::Add { ref after, check: number, priority } => {
            let task = Task { subject: "0".into(), check: check(number), priority, ..Task::default() };
            Ok(update
                .add(vec![NewTask { name: None, after: after.iter().map(TaskId::to_string).collect(), task }])?
                .remove(0))
        }
        Move::Reword(wording) => update.edit(task?, &Patch { subject: Some(wording.to_string()), ..unchanged }),
        Move::SetCheck(number) => update.edit(task?, &Patch { check: Some(check(number)), ..unchanged }),
        Move::Link(before) => update.edit(task?, &Patch { after: vec![before.to_string()], ..unchanged }),
        Move::Unlink(before) => update.edit(task?, &Patch { not_after: vec![before.to_string()], ..unchanged }),
        Move::Claim => update.claim(task?),
        Move::ClaimBest => update.claim_best(),
        Move::Release => update.release(task?),
        Move::Reopen => update.reopen(task?, ""),
        Move::Delete { unlinks } => update.delete(task?, unlinks),
        Move::Complete { passes } | Move::Revalidate { passes } => {
            let seen = if matches!(step, Move::Complete { .. }) {
                update.begin_completion(task?)?
            } else {
                update.begin_revalidation(task?)?
            };
            update.conclude(&seen, passes || seen.check.is_none())
        }
    }
}

fn choose(dice: &mut fastrand::Rng, ids: &[TaskId]) -> (TaskId, Move) {
    let [id, other, third] = [(); 3].map(|()| dice.choice(ids).copied().unwrap_or_default());
    let (check, passes) = (dice.bool().then(|| dice.u8(..2)), dice.u8(..4) > 0);
    let step = match dice.u8(..24) {
        roll if ids.is_empty() || roll < 3 && ids.len() < 12 => Move::Add {
            after: [other, third][..dice.usize(..3).min(ids.len())].into(),
            check,
            priority: dice.i32(0..3),
        },
        3 => Move::Reword(dice.u8(..2)),
        4 | 5 => Move::SetCheck(check),
        6 | 7 => Move::Link(other),
        8..=10 => Move::Unlink(other),
        11 => Move::Claim,
        12 => Move::ClaimBest,
        13 => Move::Release,
        14 => Move::Reopen,
        15 => Move::Delete { unlinks: dice.bool() },
        16..=18 => Move::Revalidate { passes },
        _ => Move::Complete { passes },
    };
    (id, step)
}

#[test]
fn the_rules_agree_with_a_plain_model() {
    let (mut codes, mut statuses) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..150 {
        let (mut dice, mut graph, mut model) = (fastrand::Rng::with_seed(seed), Memory::default(), Model::default());
        for turn in 0..200 {
            let (who, (id, step)) = (dice.usize(..4), choose(&mut dice, &Vec::from_iter(model.tasks.keys().copied())));
            // Agents die, and their sessions are resumed.
            if dice.u8(..10) == 0 {
                model.dead = (2..4).filter(|_| dice.bool()).collect();
            }
            model.dead.remove(&who);
            graph.dead = model.dead.iter().filter_map(|number| actor(*number).lease).collect();

            let (before, place) = (graph.clone(), format!("seed {seed}, turn {turn}: {who} plays {step:?} on {id}"));
            let outcome = graph.update(&actor(who), |update| play(update, id, &step));
            let expected = model.play(who, outcome.as_ref().map_or(id, |task| task.id), &step);
            assert_eq!(outcome.map(drop).map_err(|error| Code::of(&error).unwrap()), expected, "{place}");
            codes.extend(expected.err().map(Code::name));

            let view =
                View::new(None, graph.in_order(), |_| Ok(Some((RunId(1), true))), |session| graph.is_live(session))
                    .unwrap();
            assert_eq!(view.cards.len(), model.tasks.len(), "{place}");
            for (at, card) in view.cards.iter().enumerate() {
                let (task, plain) = (&card.task, &model.tasks[&card.task.id]);
                let owner = model
                    .holder(task.id)
                    .or(plain.owner.filter(|_| plain.is_finished))
                    .map(|number| actor(number).name);
                assert_eq!(
                    (card.status, &card.owner, task.former_check.is_some()),
                    (model.status(task.id), &owner, plain.is_marked),
                    "{place}"
                );
                assert!(
                    task.after.iter().eq(&plain.after) && task.after.iter().all(|id| view.place(*id) < Some(at)),
                    "{place}"
                );
                let was = before.find(task.id).unwrap().unwrap_or_default();
                assert_eq!(task.revision > was.revision, *task != was, "{place}");
                statuses.insert(card.status.name());
            }
        }
    }
    assert_eq!((codes.len(), statuses.len()), (11, 7), "the games missed something: {codes:?} {statuses:?}");
}

fn batch(names: &[(&str, &[&str])]) -> Vec<NewTask> {
    let new = |(name, after): &(&str, &[&str])| NewTask {
        name: Some((*name).into()),
        after: after.iter().map(|name| (*name).into()).collect(),
        task: Task { subject: name.to_uppercase(), ..Task::default() },
    };
    names.iter().map(new).collect()
}

#[test]
fn a_batch_may_come_in_any_order_and_its_cycle_is_named() {
    let mut graph = Memory::default();
    let cycle = graph
        .update(&actor(0), |update| update.add(batch(&[("w", &["x"]), ("x", &["y"]), ("y", &["z"]), ("z", &["x"])])));
    assert!(cycle.unwrap_err().to_string().contains(": x → y → z → x;") && graph.tasks.is_empty());
    graph
        .update(&actor(0), |update| update.add(batch(&[("x", &["y", "Z"]), ("y", &["z"]), ("z", &[]), ("w", &[])])))
        .unwrap();
    assert_eq!(Vec::from_iter(graph.in_order().into_iter().map(|task| task.subject)), ["Z", "Y", "X", "W"]);
    let view = View::new(None, graph.in_order(), |_| Ok(None), |_| true).unwrap();
    assert_eq!(view.critical_path(), Vec::from_iter(view.cards[..3].iter().map(|card| card.task.id)));
}

#[test]
fn a_result_is_refused_for_a_task_that_changed_while_it_was_checked() {
    for step in [Move::Reword(1), Move::SetCheck(Some(1)), Move::Release, Move::Reopen] {
        let (mut graph, person) = (Memory::default(), &actor(0));
        let id = graph.update(person, |update| update.add(batch(&[("x", &[])]))).unwrap()[0].id;
        let seen = graph.update(person, |update| update.begin_completion(update.graph.task(id)?)).unwrap();
        graph.update(person, |update| play(update, id, &step)).unwrap();
        assert_eq!(
            Code::of(&graph.update(person, |update| update.conclude(&seen, true)).unwrap_err()),
            Some(Code::StaleRevision)
        );
    }
}

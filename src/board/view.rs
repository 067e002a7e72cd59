//! A whole plan with every status worked out, as one workspace sees it at one moment.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::plan::{Run, RunId};
use super::plans::Heading;
use super::task::{Circumstances, Status, Task};
use crate::protocol::{SessionId, TaskId};

#[derive(Default)]
pub struct View {
    /// `None` on a board that has no plan yet.
    pub plan: Option<Heading>,
    /// In dependency order.
    pub cards: Vec<Card>,
    /// How many have each status.
    counts: [usize; Status::ALL.len()],
    places: HashMap<TaskId, usize>,
}

#[derive(Clone, Debug)]
pub struct Card {
    pub task: Task,
    pub status: Status,
    /// Who holds it, or who finished it.
    pub owner: Option<String>,
    /// The prerequisites that it waits for.
    pub blockers: Vec<TaskId>,
    /// The length of the longest chain of tasks before it.
    pub depth: usize,
    /// The one that saw the files as they are now.
    pub(super) run: Option<RunId>,
}

/// What it takes further reading to say of a card.
pub struct Detail {
    pub run: Option<Arc<Run>>,
    /// The files that it vouches for and that differ from what the run saw.
    pub changed: Vec<String>,
    /// Those of its paths that no file fits.
    pub unmatched: Vec<String>,
    pub dependents: Vec<TaskId>,
}

impl View {
    /// `tasks` must be in dependency order. `finding` gives a check's run on the present files, and whether it passed.
    pub(super) fn new(
        plan: Option<Heading>,
        tasks: Vec<Task>,
        mut finding: impl FnMut(&Task) -> Result<Option<(RunId, bool)>>,
        is_live: impl Fn(&SessionId) -> bool,
    ) -> Result<Self> {
        let mut view = Self {
            plan,
            cards: Vec::with_capacity(tasks.len()),
            places: HashMap::with_capacity(tasks.len()),
            ..Self::default()
        };
        let asked = RefCell::new(HashMap::new());
        let is_live =
            |session: &SessionId| *asked.borrow_mut().entry(session.clone()).or_insert_with(|| is_live(session));
        for task in tasks {
            let (mut blockers, mut depth) = (Vec::new(), 0);
            for before in task.after.iter().filter_map(|id| view.card(*id)) {
                blockers.extend((!before.task.is_settled()).then_some(before.task.id));
                depth = depth.max(before.depth + 1);
            }
            let claim = task.holder(is_live).or(task.claim.as_ref().filter(|_| task.is_finished()));
            let (run, passed) = if task.rests_on_evidence() { finding(&task)? } else { None }.unzip();
            let status =
                task.status(Circumstances { is_blocked: !blockers.is_empty(), is_held: claim.is_some(), passed });
            view.counts[status as usize] += 1;
            view.places.insert(task.id, view.cards.len());
            view.cards.push(Card { owner: claim.map(|claim| claim.owner.clone()), task, status, blockers, depth, run });
        }
        Ok(view)
    }

    pub fn place(&self, id: TaskId) -> Option<usize> {
        self.places.get(&id).copied()
    }

    pub fn card(&self, id: TaskId) -> Option<&Card> {
        self.cards.get(self.place(id)?)
    }

    pub fn count(&self, status: Status) -> usize {
        self.counts[status as usize]
    }

    /// The longest chain of tasks that must still be done one after another, first to last.
    pub fn critical_path(&self) -> Vec<TaskId> {
        // For each card, the length of the longest such chain that ends at it, and the card before it there.
        let mut chains: Vec<(usize, Option<usize>)> = Vec::with_capacity(self.cards.len());
        for card in &self.cards {
            let before = card.blockers.iter().filter_map(|id| self.place(*id)).max_by_key(|at| chains[*at].0);
            chains.push(if card.task.is_settled() {
                (0, None)
            } else {
                (before.map_or(0, |at| chains[at].0) + 1, before)
            });
        }
        let last = (0..chains.len()).rev().max_by_key(|at| chains[*at].0).filter(|at| chains[*at].0 > 0);
        let mut path = Vec::from_iter(std::iter::successors(last, |at| chains[*at].1).map(|at| self.cards[at].task.id));
        path.reverse();
        path
    }
}

//! Keeping the board current: with other processes, with the files, and with agents that die.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::kanban::Column;
use crate::board::{Board, Card, Task, words};
use crate::checkpoint::path_of;
use crate::git::Layout;
use crate::protocol::{SessionId, TaskId};
use crate::runtime::{Runtime, Session, Sight};
use crate::tui::component::Cx;
use crate::tui::tasks::{self, Pace, Watch};

/// A process that is killed tells nobody, so its claims are looked at this often.
const LEASE_CHECK: Duration = Duration::from_secs(1);

/// A plan, with everything that frames need worked out beforehand.
#[derive(Default)]
pub struct Loaded {
    pub sight: Sight,
    /// Each column's cards, by their places in the view.
    pub columns: [Vec<usize>; Column::ALL.len()],
    pub critical_path: Vec<TaskId>,
    /// For each card: whether it is on that path, and the text that a filter searches.
    pub is_critical: Vec<bool>,
    pub haystacks: Vec<String>,
    /// The other sessions that hold claims.
    leases: HashSet<SessionId>,
}

pub struct Feed {
    pub loaded: Arc<Loaded>,
    pub problem: String,
    /// Until the person looks or there is work to do, nothing is spent on a plan.
    pub is_followed: bool,
    /// Whether it has been read since it was first followed.
    pub is_current: bool,
    pub pace: Pace<Option<(Loaded, bool)>>,
    runtime: Runtime,
    board: Board,
    session: SessionId,
    watch: Watch,
    lease_check: Option<tasks::Task<bool>>,
}

impl Feed {
    pub fn new(session: &Session, cx: &Cx) -> Self {
        Self {
            loaded: Arc::default(),
            problem: String::new(),
            is_followed: false,
            is_current: false,
            pace: Pace::new(true),
            runtime: session.runtime.clone(),
            board: session.board.clone(),
            session: session.id().clone(),
            watch: Watch::new(&cx.tasks),
            lease_check: None,
        }
    }

    pub fn follow(&mut self, cx: &Cx) {
        if !std::mem::replace(&mut self.is_followed, true) {
            self.read_now(cx);
        }
    }

    pub fn read_now(&mut self, cx: &Cx) {
        self.pace.start(Duration::ZERO, &cx.tasks, self.reading());
    }

    /// Says whether it has just been read.
    pub fn tick(&mut self, cx: &Cx) -> bool {
        self.pace.is_wanted |= self.watch.take_change()
            || tasks::Task::take(&mut self.lease_check).is_some_and(|has_died| has_died.unwrap_or_default());
        let outcome = self.pace.take().and_then(Result::transpose);
        let is_news = outcome.is_some();
        match outcome {
            Some(Ok((loaded, may_be_stale))) => {
                // Freeing a large plan takes longer than a frame may.
                let old = std::mem::replace(&mut self.loaded, loaded.into());
                tokio::task::spawn_blocking(|| drop(old));
                (self.is_followed, self.is_current) = (true, true);
                self.pace.is_wanted |= may_be_stale;
                self.problem.clear();
            }
            Some(Err(error)) => (self.loaded, self.problem) = (Arc::default(), format!("{error:#}")),
            None => {}
        }
        if let Some(pause) = self.pace.due() {
            self.pace.start(pause, &cx.tasks, self.reading());
        }
        if self.lease_check.is_none() && !self.loaded.leases.is_empty() {
            let (board, leases) = (self.board.clone(), self.loaded.leases.clone());
            self.lease_check =
                Some(cx.tasks.run_after(LEASE_CHECK, move || Ok(!leases.iter().all(|lease| board.is_live(lease)))));
        }
        is_news
    }

    /// Its work gives `None` for a plan that is not worth following yet. The flag says that something may have changed
    /// before it was watched.
    fn reading(&self) -> impl FnOnce() -> Result<Option<(Loaded, bool)>> + use<> {
        let (config, board, session) = (self.runtime.config.clone(), self.board.clone(), self.session.clone());
        let (watch, is_followed) = (self.watch.clone(), self.is_followed);
        move || {
            let bell = board.bell()?;
            if !is_followed {
                watch.cover([bell.clone()].into())?;
                if !board.current()?.map_or(Ok(false), |plan| plan.has_work())? {
                    return Ok(None);
                }
            }
            // With a connection of its own, so that a long query holds up no agent.
            let (root, runtime) = (config.paths.workspace.clone(), Runtime::open(config)?);
            let sight = runtime.sight(runtime.board(Some(&session))?.current()?)?;
            let folders =
                sight.files.iter().flat_map(|files| &files.contents.folders).map(|name| root.join(path_of(name)));
            let folders = folders.chain(Layout::of(&root).map(|layout| layout.common.join("info")));
            // With too many folders to watch, the agent's own changes are still followed.
            let has_grown = watch
                .cover(folders.chain([bell.clone()]).collect())
                .or_else(|_| watch.cover([bell].into()).map(|_| false))?;
            Ok(Some((Loaded::new(sight, &session), has_grown)))
        }
    }
}

impl Loaded {
    fn new(sight: Sight, own: &SessionId) -> Self {
        let (cards, critical_path) = (&sight.view.cards, sight.view.critical_path());
        let mut is_critical = vec![false; cards.len()];
        critical_path.iter().filter_map(|id| sight.view.place(*id)).for_each(|at| is_critical[at] = true);
        let haystack = |card: &Card| {
            let Task { id, subject, description, .. } = &card.task;
            let owner = card.owner.as_deref().unwrap_or_default();
            let status = card.status.name().replace("needs_recheck", "needs_recheck stale");
            format!("{id} {status} {subject} @{owner} {} {description:.500}", words::remarks(card).join(" "))
                .to_lowercase()
        };
        let held = cards.iter().filter(|card| card.owner.is_some() && !card.task.is_finished());
        Self {
            columns: Column::ALL.map(|column| column.choose(cards)),
            haystacks: cards.iter().map(haystack).collect(),
            leases: held
                .filter_map(|card| card.task.claim.as_ref()?.lease.clone())
                .filter(|lease| lease != own)
                .collect(),
            critical_path,
            is_critical,
            sight,
        }
    }
}

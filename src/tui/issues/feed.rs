//! Keeping the list of issues current. A project with no orchestrator is looked at once, and costs nothing after that.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::forge::IssueId;
use crate::orchestrator::daemon::Health;
use crate::orchestrator::{Docket, Summary};
use crate::runtime::Runtime;
use crate::tui::component::Cx;
use crate::tui::tasks::Task;

const WHILE_SHOWN: Duration = Duration::from_millis(250);
const WHILE_HIDDEN: Duration = Duration::from_secs(2);
/// The first frame is drawn by then.
const AT_LAUNCH: Duration = Duration::from_millis(300);
const LINES_SHOWN: u32 = 500;

#[derive(Clone, Default)]
pub struct Seen {
    pub issues: Arc<[Summary]>,
    pub health: Health,
    /// Of the issue that is open.
    pub log: Option<(IssueId, Arc<str>)>,
    docket: Option<Docket>,
    revision: Option<i64>,
}

pub struct Feed {
    pub seen: Seen,
    pub problem: String,
    /// Whose log to read.
    pub open: Option<IssueId>,
    runtime: Runtime,
    reading: Option<Task<Seen>>,
    is_hurried: bool,
}

impl Feed {
    pub fn new(runtime: &Runtime, cx: &Cx) -> Self {
        let mut feed = Self {
            seen: Seen::default(),
            problem: String::new(),
            open: None,
            runtime: runtime.clone(),
            reading: None,
            is_hurried: false,
        };
        feed.read(AT_LAUNCH, cx);
        feed
    }

    pub fn is_read(&self) -> bool {
        self.seen.revision.is_some()
    }

    pub fn read_now(&mut self, cx: &Cx) {
        self.read(Duration::ZERO, cx);
    }

    /// For as long as it is drawn, it is read often.
    pub fn hurry(&mut self, cx: &Cx) {
        if !self.is_hurried {
            self.read(if self.is_read() { WHILE_SHOWN } else { Duration::ZERO }, cx);
        }
    }

    pub fn tick(&mut self, cx: &Cx) {
        let Some(outcome) = Task::take(&mut self.reading) else { return };
        match outcome {
            Ok(seen) => (self.seen, self.problem) = (seen, String::new()),
            Err(error) => self.problem = format!("{error:#}"),
        }
        self.is_hurried = false;
        if self.seen.health.is_running {
            self.read(WHILE_HIDDEN, cx);
        }
    }

    fn read(&mut self, pause: Duration, cx: &Cx) {
        let (runtime, before, open) = (self.runtime.clone(), self.seen.clone(), self.open.clone());
        self.is_hurried = pause <= WHILE_SHOWN;
        self.reading = Some(cx.tasks.run_after(pause, move || before.afresh(&runtime, open)));
    }
}

impl Seen {
    fn afresh(self, runtime: &Runtime, open: Option<IssueId>) -> Result<Self> {
        let docket = match self.docket {
            Some(docket) => docket,
            None => {
                // Nothing else starts it after a reboot.
                runtime.crontab()?.wake().ok();
                Docket::of(runtime)?
            }
        };
        let revision = Some(docket.revision()?);
        let is_same = revision == self.revision;
        let log = match (open, self.log) {
            (Some(id), Some(known)) if is_same && known.0 == id => Some(known),
            (Some(id), _) => {
                let lines = Vec::from_iter(docket.lines(&id, 0, LINES_SHOWN)?.iter().map(|line| line.shown()));
                Some((id, lines.join("\n").into()))
            }
            (None, _) => None,
        };
        let issues = if is_same { self.issues } else { docket.summaries()?.into() };
        Ok(Self { issues, health: Health::of(&docket), log, docket: Some(docket), revision })
    }
}

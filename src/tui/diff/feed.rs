//! Keeping a diff current. One reading runs at a time, and only the newest wish waits for it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::load::{Loaded, Request};
use super::patch::Patch;
use super::timeline::Moment;
use crate::board::Concern;
use crate::checkpoint::Name;
use crate::commands::history::Scope;
use crate::config::Config;
use crate::protocol::SessionId;
use crate::runtime::Session;
use crate::tui::component::Cx;
use crate::tui::tasks::{Pace, Watch};

pub struct Feed {
    pub session: SessionId,
    pub scope: Option<Scope>,
    pub only: Vec<Name>,
    pub moments: Vec<Moment>,
    pub concerns: Vec<Concern>,
    pub has_repository: bool,
    pub pace: Pace<Loaded>,
    /// Whether the scope has been read since it was chosen.
    pub is_current: bool,
    /// The person has just changed the files, and what is shown is from before that.
    pub is_outdated: bool,
    pub problem: String,
    config: Config,
    wants_timeline: bool,
    /// The paths that `files` was read for.
    read_only: Vec<Name>,
    files: Vec<Arc<Patch>>,
    folders: HashSet<PathBuf>,
    watch: Watch,
    has_warned: bool,
}

impl Feed {
    pub fn new(session: &Session, cx: &Cx) -> Self {
        let (config, has_history) = (session.runtime.config.clone(), session.opened_at.0 > 0);
        Self {
            session: session.id().clone(),
            scope: Some(Scope::Session),
            only: Vec::new(),
            moments: Vec::new(),
            concerns: Vec::new(),
            has_repository: config.paths.workspace.join(".git").exists(),
            pace: Pace::new(has_history),
            is_current: !has_history,
            is_outdated: false,
            problem: String::new(),
            config,
            wants_timeline: false,
            read_only: Vec::new(),
            files: Vec::new(),
            folders: HashSet::new(),
            watch: Watch::new(&cx.tasks),
            has_warned: false,
        }
    }

    /// Says whether that is another diff than before.
    pub fn show(&mut self, scope: Option<Scope>, wants_timeline: bool, cx: &Cx) -> bool {
        let is_other = scope != self.scope || self.only != self.read_only;
        (self.scope, self.wants_timeline, self.is_current) = (scope, wants_timeline, self.is_current && !is_other);
        self.read(Duration::ZERO, cx);
        is_other
    }

    pub fn outdate(&mut self, cx: &Cx) {
        self.is_outdated = true;
        self.read(Duration::ZERO, cx);
    }

    /// Only a pane that is in view follows what others do to the files.
    pub fn follow_files(&mut self, cx: &Cx) {
        self.pace.is_wanted |= self.watch.take_change();
        self.read_if_wanted(cx);
    }

    /// The files, if they have just been read.
    pub fn tick(&mut self, cx: &mut Cx) -> Option<Vec<Arc<Patch>>> {
        let outcome = self.pace.take();
        let files = outcome.map(|outcome| {
            (self.is_current, self.is_outdated) = (true, false);
            match outcome {
                Ok(loaded) => self.take_in(loaded, cx),
                Err(error) => (self.files, self.problem) = (Vec::new(), format!("{error:#}")),
            }
            self.files.clone()
        });
        self.read_if_wanted(cx);
        files
    }

    fn take_in(&mut self, Loaded { files, moments, concerns, folders, may_be_stale, unwatched }: Loaded, cx: &mut Cx) {
        (self.files, self.moments, self.concerns, self.folders) = (files, moments, concerns, folders);
        self.pace.is_wanted |= may_be_stale;
        self.problem.clear();
        if let Some(why) = unwatched.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            cx.warn(format!("The diff will not follow other programs' changes: {why}"));
        }
    }

    fn read_if_wanted(&mut self, cx: &Cx) {
        if let Some(pause) = self.pace.due() {
            self.read(pause, cx);
        }
    }

    fn read(&mut self, pause: Duration, cx: &Cx) {
        let request = Request {
            config: self.config.clone(),
            session: self.session.clone(),
            scope: self.scope,
            only: self.only.clone(),
            wants_timeline: self.wants_timeline,
            known: self.files.clone(),
            watch: self.watch.clone(),
            folders: self.folders.clone(),
        };
        self.read_only.clone_from(&self.only);
        self.pace.start(pause, &cx.tasks, move || request.run());
    }
}

//! What the daemon and a worker both need: the workflow, the repository, and the way to its forge.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::workflow::Workflow;
use crate::config::forges::Site;
use crate::config::{Config, Flags, Key, Paths};
use crate::forge::Place;
use crate::git::Git;
use crate::protocol::Protection;
use crate::provider::Endpoint;
use crate::runtime::Runtime;
use crate::ship::{Onlooker, Remote, workspace};
use crate::step::Steps;
use crate::util::{fs, text};
use crate::worktree;

pub const LINEAR_TOKEN: &str = "LINEAR_API_KEY";

pub struct Station {
    /// In the repository that the work is done on.
    pub runtime: Runtime,
    pub file: PathBuf,
    /// Where its pull requests go. The local tracker has none.
    pub place: Option<Place>,
    /// Held for what changes the repository's own refs and settings, since Git refuses to do two of those at once.
    pub(super) repository: Mutex<()>,
    loaded: RefCell<Loaded>,
}

struct Loaded {
    stamp: Option<String>,
    workflow: Rc<Workflow>,
    /// With the file as it is now.
    problem: Option<String>,
}

impl Station {
    /// Clones the repository, if the workflow names one that is not here.
    pub async fn open(here: &Runtime, flags: &Flags, file: &Path) -> Result<Self> {
        let (stamp, workflow) = (fs::stamp(file), Workflow::load(file, &here.config)?);
        let shown = here.config.paths.show(file);
        let mut config = adapted(here.config.clone(), &workflow).context(shown.clone())?;
        let named = named_place(&config, &workflow).context(shown.clone())?;
        let (own, cancel) = (remote_place(&config).await, CancellationToken::new());
        let is_here =
            |place: &Place| own.as_ref().is_some_and(|own| own.clone_url().eq_ignore_ascii_case(&place.clone_url()));
        let elsewhere = named.as_ref().filter(|place| !is_here(place)).map(Place::clone_url);
        if let Some(address) = workflow.workspace.repo_clone_url.clone().or(elsewhere) {
            let folder = workspace::locate(&config, &address, quietly(&cancel)).await?;
            config = adapted(Config::load(Paths::new(config.paths.home.clone(), folder), flags)?, &workflow)?;
        }
        ensure!(
            worktree::can_be_made(&config.paths),
            "the orchestrator needs a Git repository with a commit in it; run `git init`, and commit"
        );
        let place = if workflow.is_local() { None } else { remote_place(&config).await };
        ensure!(
            place.is_some() || workflow.is_local(),
            "this repository's remote is on no forge that kitty knows; give tracker.endpoint, owner and repo in {shown}, or name the server under [forges] in config.toml"
        );
        let loaded = RefCell::new(Loaded { stamp, workflow: workflow.into(), problem: None });
        Ok(Self {
            runtime: Runtime { config, ..here.clone() },
            file: file.into(),
            place,
            repository: Mutex::new(()),
            loaded,
        })
    }

    /// For a process that is to run agents.
    pub async fn ensure_fit_for_work(&self) -> Result<()> {
        let runtime = self.runtime_in(&self.runtime.config.paths.workspace, &self.workflow())?;
        runtime.config.check_profile().and_then(|()| Endpoint::resolve(&runtime.config))?;
        let protection = at_bench(&runtime, None, async |steps| steps.scope.protection().await).await?;
        let is_chosen = runtime.config.get(Key::Sandbox).is_some_and(|setting| setting.value != "best");
        ensure!(
            protection == Protection::Full
                || protection == Protection::Partial && (is_chosen || self.workflow().is_local()),
            "unattended workers need the sandbox, and this machine cannot give all of it; `kitty doctor` says why"
        );
        Ok(())
    }

    /// As it was last saved without a fault.
    pub fn workflow(&self) -> Rc<Workflow> {
        self.loaded.borrow().workflow.clone()
    }

    /// Says whether it has changed.
    pub fn reload(&self) -> bool {
        let (stamp, mut loaded) = (fs::stamp(&self.file), self.loaded.borrow_mut());
        if stamp == std::mem::replace(&mut loaded.stamp, stamp.clone()) {
            return false;
        }
        match Workflow::load(&self.file, &self.runtime.config) {
            Ok(mut new) => {
                let has_moved = new.keep_reach_of(&loaded.workflow);
                loaded.problem = has_moved.then(|| "where the tracker, the repository and the queue are, their tokens and sandbox.allow change only at a restart".into());
                loaded.workflow = new.into();
            }
            Err(error) => {
                loaded.problem = Some(format!("the last good workflow is still in use, because of {error:#}"))
            }
        }
        true
    }

    pub fn problems(&self) -> Vec<String> {
        let loaded = self.loaded.borrow();
        let shown = self.file.file_name().unwrap_or_default().display();
        loaded
            .problem
            .iter()
            .cloned()
            .chain(loaded.workflow.warnings.iter().map(|warning| format!("{shown}: {warning}")))
            .collect()
    }

    pub fn branch_prefix(&self) -> String {
        self.workflow().branch_prefix(&self.runtime.config)
    }

    /// With a worker's settings, in this worktree.
    pub(super) fn runtime_in(&self, folder: &Path, workflow: &Workflow) -> Result<Runtime> {
        let own = &self.runtime.config;
        let mut config = own.pinned_to(own.provider().unwrap_or_default()).overridden(workflow.settings()?);
        config.paths = Paths { workspace: folder.into(), folder: folder.into(), ..config.paths };
        config.allowed.extend(workflow.grants()?);
        Ok(Runtime { config, ..self.runtime.clone() })
    }

    pub(super) fn redacted(&self, error: &anyhow::Error) -> String {
        text::printable(&self.runtime.config.secrets.redact(&format!("{error:#}"))).into()
    }
}

impl Workflow {
    pub fn branch_prefix(&self, config: &Config) -> String {
        match &self.tracker.branch_prefix {
            Some(prefix) if prefix.ends_with(char::is_alphanumeric) => format!("{prefix}/"),
            Some(prefix) => prefix.clone(),
            None => worktree::branch_prefix(config),
        }
    }

    /// A pull can change the file, and must not be able to send a token elsewhere or to open the sandbox. Says whether it would have.
    fn keep_reach_of(&mut self, old: &Self) -> bool {
        let (asked, own, was) = (self.clone(), &mut self.tracker, old.tracker.clone());
        (own.kind, own.endpoint, own.api_key, own.issues_path) = (was.kind, was.endpoint, was.api_key, was.issues_path);
        (own.owner, own.repo, own.project_slug) = (was.owner, was.repo, was.project_slug);
        self.workspace.repo_clone_url.clone_from(&old.workspace.repo_clone_url);
        self.workspace.git_token.clone_from(&old.workspace.git_token);
        (self.sandbox, self.queue) = (old.sandbox.clone(), old.queue.clone());
        *self != asked
    }
}

/// With the workflow's forge and its tokens.
fn adapted(mut config: Config, workflow: &Workflow) -> Result<Config> {
    let tracker = &workflow.tracker;
    config.token(LINEAR_TOKEN)?;
    super::queue::guard_secrets(&mut config, workflow)?;
    if workflow.is_local() {
        return Ok(config);
    }
    config.forget_other_agents();
    let [api_key, git_token] = [&tracker.api_key, &workflow.workspace.git_token].map(|variable| {
        let token = variable.as_ref().map(|variable| config.token(&variable.0)).transpose()?;
        match token {
            Some(token) if token.value.is_none() => {
                anyhow::bail!("${} is not set; set it in the environment, or in .env in KITTY_HOME", token.variable)
            }
            token => Ok(token),
        }
    });
    let (api_key, git_token) = (api_key?, git_token?);
    if tracker.kind == "linear" {
        ensure!(git_token.is_none(), "with Linear, the forge's tokens are set under [forges] in config.toml");
        return Ok(config);
    }
    let asked = Site::other(&tracker.kind, tracker.endpoint.as_deref());
    let is_it = |site: &&Site| match (&asked, &tracker.endpoint) {
        (Ok(asked), Some(_)) => site.url == asked.url,
        _ => site.kind.name() == tracker.kind,
    };
    let mut site = match config.forges.iter().find(is_it) {
        Some(known) => known.clone(),
        None => asked.context("tracker.endpoint")?,
    };
    if let Some(token) = api_key {
        (site.read_token, site.write_token, site.git_token) = (token.clone(), token.clone(), Some(token));
    }
    site.git_token = git_token.or(site.git_token);
    config.forges = [site].into_iter().chain(config.forges.iter().cloned()).collect();
    Ok(config)
}

/// The project that the workflow names, on the forge that [`adapted`] has put first.
fn named_place(config: &Config, workflow: &Workflow) -> Result<Option<Place>> {
    let tracker = &workflow.tracker;
    let parts = Vec::from_iter([&tracker.owner, &tracker.repo].into_iter().flatten().map(String::as_str));
    let is_named = !parts.is_empty() && !workflow.is_local() && tracker.kind != "linear";
    is_named.then(|| Place::new(Place::site(config, None)?, &parts.join("/"))).transpose()
}

async fn remote_place(config: &Config) -> Option<Place> {
    Remote::find(&Git::at(&config.paths.workspace), config, None, None).await.ok()??.place
}

pub(super) fn quietly(cancel: &CancellationToken) -> Onlooker<'_> {
    Onlooker { has_terminal: false, cancel, tell: &|_| {} }
}

/// Runs `work` where it can run commands, with the grants and the plan of `session`.
pub(super) async fn at_bench<T>(
    runtime: &Runtime,
    session: Option<&crate::protocol::SessionId>,
    work: impl AsyncFnOnce(&Steps) -> Result<T>,
) -> Result<T> {
    let bench = runtime.bench(session)?;
    let outcome = work(&bench.steps).await;
    bench.close().await;
    outcome
}

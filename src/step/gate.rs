//! The policy together with what it needs to remember: the person's grants, and the record of its decisions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::config::{Config, Secrets};
use crate::git::Layout;
use crate::policy::{self, Decision, Effect, GitAccess, Permit, Policy, Standing};
use crate::protocol::{Answer, Grant, Mode, Protection, SessionId};
use crate::store::Store;
use crate::store::access::{self, Decided};
use crate::util::text;

pub struct Gate {
    pub policy: Policy,
    store: Store,
    secrets: Arc<Secrets>,
    project: PathBuf,
    /// Whose record its decisions go in.
    origin: PathBuf,
    session: Option<SessionId>,
    /// From `--allow`.
    for_this_run: Vec<Grant>,
}

/// What became of a call.
#[derive(Clone, Copy)]
pub enum Outcome<'a> {
    Allowed,
    Denied,
    /// The person made the call themselves.
    Direct,
    Answered(&'a Answer),
    /// There was a question, and nobody to ask.
    Unattended,
    /// Another program is to ask the question.
    PassedOn,
}

impl Gate {
    /// `own` is the folder in `KITTY_HOME` that its commands may use.
    pub fn new(config: &Config, store: Store, session: Option<SessionId>, own: &Path) -> Result<Self> {
        Ok(Self {
            policy: Policy::new(config, own)?,
            store,
            secrets: config.secrets.clone(),
            project: Layout::project(&config.paths.workspace),
            origin: config.paths.origin.clone(),
            session,
            for_this_run: config
                .allowed
                .iter()
                .map(|grant| policy::located(grant.clone(), &config.paths.folder))
                .collect(),
        })
    }

    /// For a worktree. What is secret here is secret from there too.
    pub fn beside(&self, config: &Config) -> Result<Self> {
        let own = self.policy.places.temporary.parent().unwrap_or(&self.policy.places.temporary);
        let mut gate = Self::new(config, self.store.clone(), self.session.clone(), own)?;
        let secret = &mut gate.policy.places.secret;
        secret.extend(Vec::from_iter(self.policy.places.secret.iter().filter(|path| !secret.contains(path)).cloned()));
        Ok(Self { for_this_run: self.for_this_run.clone(), ..gate })
    }

    /// Read afresh each time, so that another process's grant or revocation counts at once.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        let saved = self.store.read(|db| access::grants(db, &self.project, self.session.as_ref()))?;
        Ok([saved, self.for_this_run.clone()].concat())
    }

    pub fn decide(&self, effect: &Effect, mode: Mode, protection: Protection) -> Result<Decision> {
        Ok(self.policy.decide(effect, Standing { mode, protection, grants: &self.grants()? }))
    }

    /// By what the command says, whatever has been granted.
    pub fn writes_to_git(&self, effect: &Effect, protection: Protection) -> bool {
        self.policy.decide(effect, Standing { mode: Mode::Auto, protection, grants: &[] }).permit.git
            > GitAccess::ReadOnly
    }

    pub fn standing_permit(&self, mode: Mode, protection: Protection) -> Result<Permit> {
        Ok(self.policy.standing_permit(Standing { mode, protection, grants: &self.grants()? }))
    }

    /// Records the decision, and saves what a lasting answer grants. Nothing may run if this fails.
    pub fn settle(&self, tool: &str, effect: &Effect, decision: &Decision, outcome: Outcome) -> Result<()> {
        let subject = match effect {
            Effect::Read(path) | Effect::Write(path) => path.display().to_string(),
            Effect::Command(command) => command.line.clone(),
            Effect::Network(destination) => format!("{} {}", destination.method, destination.url),
            Effect::Remote(call) => call.tool.clone(),
            Effect::Managed(words) | Effect::Lasting(words) | Effect::Delegated(words) => words.clone(),
            Effect::Internal => String::new(),
        };
        let words = match outcome {
            Outcome::Allowed => "allowed",
            Outcome::Direct => "made by the user",
            Outcome::Denied => "denied",
            Outcome::Answered(Answer::Once) => "approved once",
            Outcome::Answered(Answer::Session) => "approved for the session",
            Outcome::Answered(Answer::Project) => "approved for the project",
            Outcome::Answered(Answer::No | Answer::Words(_)) => "refused",
            Outcome::Unattended => "refused: nobody to ask",
            Outcome::PassedOn => "asked",
        };
        let decided = Decided {
            at: jiff::Timestamp::now(),
            session: self.session.clone(),
            tool: tool.into(),
            subject: text::both_ends(&self.secrets.redact(&subject), 2000).into_owned(),
            outcome: words.into(),
            rule: decision.rules(),
        };
        self.store.write(|db| {
            let lasting = match outcome {
                Outcome::Answered(Answer::Session) => self.session.as_ref().map(Some),
                Outcome::Answered(Answer::Project) => Some(None),
                _ => None,
            };
            if let Some(session) = lasting {
                decision.grants().iter().try_for_each(|grant| access::grant(db, &self.project, session, grant))?;
            }
            access::record(db, &self.origin, &decided)
        })
    }

    pub fn revoke(&self, grant: Option<&Grant>) -> Result<usize> {
        self.store.write(|db| access::revoke(db, &self.project, grant))
    }

    pub fn decisions(&self, session: Option<&SessionId>, limit: Option<u32>) -> Result<Vec<Decided>> {
        self.store.read(|db| access::decisions(db, &self.origin, session, limit))
    }
}

//! Bringing tickets into line with the tracker, and the tracker with their chores.

mod chores;
mod comments;
mod review;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::ticket::{Chore, Direction, Retry, State, Ticket};
use super::tracker::local::Local;
use super::tracker::{self, Issue, Tracker};
use super::workflow::Workflow;
use super::{Docket, Station};
use crate::config::Config;
use crate::forge::{self, Api, Forge, IssueId};
use crate::ship::ci;
use crate::util::text;

/// For how long an answer about someone's rights is believed.
const RIGHTS_LIFE: Duration = Duration::from_secs(60);
/// By which a member hands over a stranger's issue, unless the workflow names others.
const USUAL_LABEL: &str = "agent";
/// The first that is there wins.
const RERUN_LABELS: [(&str, Retry); 2] = [("agent:follow-up", Retry::Followup), ("agent:retry", Retry::Reset)];
const LONGEST_TEXT: usize = 200_000;
/// After this many in a row the tracker is taken to be down, and the rest wait for the next poll.
const MOST_FAULTS: usize = 5;

pub struct Poller {
    pub docket: Docket,
    pub tracker: Box<dyn Tracker>,
    forge: Option<Arc<dyn Forge>>,
    /// By whether it was the forge that was asked, and the user.
    rights: RefCell<HashMap<(bool, String), (Instant, bool)>>,
    /// Strangers' issues that no member had handed over, each with its stamp and labels then.
    refused: RefCell<HashMap<IssueId, Issue>>,
}

/// One pass over the tracker.
struct Round<'a> {
    poller: &'a Poller,
    workflow: &'a Workflow,
    branch_prefix: &'a str,
    /// The issues that others may have to wait for.
    open: HashSet<IssueId>,
}

/// For a command that should not have to wait for the daemon to do it. Returns what could not be read.
pub async fn take_in_files(docket: &Docket, config: &Config, file: &Path, workflow: &Workflow) -> Result<Vec<String>> {
    docket.set_workflow_file(file)?;
    let tracker = Box::new(Local { folder: workflow.issues_folder(file) });
    Poller::with(docket.clone(), tracker, None).poll(workflow, &workflow.branch_prefix(config)).await
}

impl Poller {
    pub async fn new(station: &Station, docket: Docket) -> Result<Self> {
        let mut forge = None;
        if let Some(place) = &station.place {
            let api = Api::new(&station.runtime.config, place.clone()).await?;
            api.ensure_can_write()?;
            forge = Some(forge::open(api));
        }
        Ok(Self::with(docket, tracker::open(station, forge.clone())?, forge))
    }

    fn with(docket: Docket, tracker: Box<dyn Tracker>, forge: Option<Arc<dyn Forge>>) -> Self {
        Self { docket, tracker, forge, rights: RefCell::default(), refused: RefCell::default() }
    }

    /// Returns the faults that concern single issues.
    pub async fn poll(&self, workflow: &Workflow, branch_prefix: &str) -> Result<Vec<String>> {
        let tickets = self.docket.followed()?;
        let known = HashMap::from_iter(tickets.iter().map(|ticket| (&ticket.issue.id, &ticket.issue)));
        let mut listing = self.tracker.list(&known).await?;
        let mut unlisted = HashMap::<_, _>::from_iter(tickets.iter().map(|ticket| (plain(&ticket.issue.id), ticket)));
        let listed = HashSet::<_>::from_iter(listing.issues.iter().map(|(issue, _)| plain(&issue.id)));
        let is_done = |id: &IssueId| {
            workflow.is_local() && unlisted.get(&plain(id)).is_some_and(|ticket| ticket.state() == State::Completed)
        };
        let open = listing
            .issues
            .iter()
            .filter(|(issue, _)| !workflow.tracker.terminal_states.has(&issue.state) && !is_done(&issue.id));
        let open = open.map(|(issue, _)| &issue.id).chain(listing.faults.iter().map(|(id, _)| id)).map(plain).collect();
        let round = Round { poller: self, workflow, branch_prefix, open };
        self.refused.borrow_mut().retain(|id, _| listed.contains(&plain(id)));
        let mut in_a_row = 0;
        for (issue, text) in listing.issues {
            let (id, ticket) = (issue.id.clone(), unlisted.remove(&plain(&issue.id)));
            let outcome = Box::pin(round.meet(issue, &text, ticket)).await;
            in_a_row = if outcome.is_ok() { 0 } else { in_a_row + 1 };
            match outcome {
                Err(error) if in_a_row >= MOST_FAULTS => return Err(error),
                outcome => listing.faults.extend(outcome.err().map(|error| (id, error))),
            }
        }
        for ticket in unlisted.into_values() {
            let id = &ticket.issue.id;
            // A merge closes the issue too, so how its pull request has ended is found out first.
            let is_followed = async {
                round.review(ticket).await?;
                Ok(self.docket.find(id)?.is_some_and(|now| now.open_pull().is_some())
                    || self.tracker.is_open(id).await?)
            };
            match is_followed.await {
                Ok(true) => {}
                Ok(false) => self.docket.change(id, |ticket| ticket.close("The issue is closed."))?,
                Err(error) => listing.faults.push((id.clone(), error)),
            }
        }
        Ok(listing.faults.iter().map(|(id, error)| format!("issue {id}: {error:#}")).collect())
    }

    /// On the forge if `on_forge`, and else on the tracker.
    async fn is_member(&self, user: &str, on_forge: bool) -> Result<bool> {
        let key = (on_forge, user.to_owned());
        self.rights.borrow_mut().retain(|_, (asked, _)| asked.elapsed() < RIGHTS_LIFE);
        if let Some((_, is_member)) = self.rights.borrow().get(&key) {
            return Ok(*is_member);
        }
        let is_member = match self.forge.as_ref().filter(|_| on_forge) {
            Some(forge) => !user.is_empty() && forge.rights(user).await? >= forge::Rights::Write,
            None => self.tracker.is_member(user).await?,
        };
        self.rights.borrow_mut().insert(key, (Instant::now(), is_member));
        Ok(is_member)
    }
}

fn plain(id: &IssueId) -> IssueId {
    IssueId(id.0.to_ascii_lowercase())
}

/// People write 002 for 2.
fn is_same(one: &IssueId, other: &IssueId) -> bool {
    one.0.trim_start_matches('0').eq_ignore_ascii_case(other.0.trim_start_matches('0'))
}

impl Round<'_> {
    async fn meet(&self, mut issue: Issue, text: &str, ticket: Option<&Ticket>) -> Result<()> {
        let (docket, text) = (&self.poller.docket, text::both_ends(text, LONGEST_TEXT));
        let ticket = match ticket {
            // Labels and assignees often change once there is a pull request.
            Some(ticket) if self.is_wanted(&issue) || ticket.open_pull().is_some() => ticket.clone(),
            Some(ticket) => {
                return docket.change(&ticket.issue.id, |ticket| ticket.close("The tracker no longer offers it."));
            }
            None if !self.is_wanted(&issue) || !self.workflow.tracker.active_states.has(&issue.state) => {
                return self.keep_for_later(issue, &text).await;
            }
            None if !self.is_handed_over(&issue).await? => return Ok(()),
            None if docket.find(&issue.id)?.is_some() => {
                docket.change(&issue.id, |ticket| ticket.reopen().map(|()| ticket.clone()))?
            }
            None => return self.take_on(issue, &text).await,
        };
        let id = &ticket.issue.id;
        // A stranger could rewrite an issue after a member has read it.
        let takes_words = issue.stamp != ticket.issue.stamp && self.poller.is_member(&issue.author, false).await?;
        let comments =
            if issue.stamp == ticket.issue.stamp { Vec::new() } else { self.heard_on_issue(&ticket).await? };
        let is_about_to_run =
            ticket.state() == State::Blocked || ticket.state() == State::Queued && issue.stamp != ticket.issue.stamp;
        let linked = if is_about_to_run { Some(self.poller.tracker.blockers(id).await?) } else { None };
        let rerun = self.rerun_label(&issue, &ticket).await?;
        if !takes_words {
            issue.title.clone_from(&ticket.issue.title);
        }
        let is_rewritten = takes_words && docket.text(id)? != text::printable(&docket.secrets.redact(&text));
        let update = |ticket: &mut Ticket| {
            ticket.issue = Issue { id: id.clone(), ..issue };
            if is_rewritten && ticket.site.is_some() {
                ticket.tell(format!("The issue has been edited, and now reads:\n{}", ci::untrusted(&text)));
            }
            ticket.new_text = is_rewritten.then(|| text.into_owned());
            if linked.is_some() || ticket.state() != State::Blocked {
                ticket.set_obstacle(self.obstacle(ticket, &linked.unwrap_or_default()))?;
            }
            if let Some((label, mode)) = rerun {
                ticket.chores.push(Chore::RemoveLabel(label.into()));
                mode.into_iter().for_each(|mode| {
                    self.obey(ticket, Direction::Retry { mode, text: None }, &format!("the label {label}"), None)
                });
            }
            comments.iter().for_each(|comment| self.hear_on_issue(ticket, comment));
            Ok(())
        };
        // Most have not changed, and need no write.
        let mut trial = ticket.clone();
        if update.clone()(&mut trial).is_err() || trial != ticket {
            trial = docket.change(id, |ticket| update(ticket).map(|()| ticket.clone()))?;
        }
        self.review(&trial).await.context("its pull request")
    }

    /// A stranger's issue is kept as it is when a member hands it over, even if it is not yet its turn.
    async fn keep_for_later(&self, issue: Issue, text: &str) -> Result<()> {
        let Poller { docket, .. } = self.poller;
        let is_in_question =
            issue.labels.iter().any(|label| self.hands_over(label)) && docket.find(&issue.id)?.is_none();
        if is_in_question && !self.poller.is_member(&issue.author, false).await? && self.is_handed_over(&issue).await? {
            let mut ticket = self.ticket_for(Issue { stamp: String::new(), ..issue }, text);
            ticket.close("The tracker does not offer it yet.").and_then(|()| docket.add(ticket))?;
        }
        Ok(())
    }

    fn hands_over(&self, label: &str) -> bool {
        self.workflow.tracker.require_any_labels.has(label) || label.eq_ignore_ascii_case(USUAL_LABEL)
    }

    fn ticket_for(&self, issue: Issue, text: &str) -> Ticket {
        // Its branch is named for its title.
        Ticket::new(
            Issue { title: self.poller.docket.secrets.redact(&issue.title).into(), ..issue },
            text.into(),
            self.branch_prefix,
        )
    }

    async fn take_on(&self, issue: Issue, text: &str) -> Result<()> {
        let mut ticket = self.ticket_for(issue, text);
        self.read_earlier_comments(&mut ticket).await?;
        let linked = self.poller.tracker.blockers(&ticket.issue.id).await?;
        ticket.set_obstacle(self.obstacle(&ticket, &linked))?;
        // There is nothing yet to do again.
        let stale = RERUN_LABELS.iter().filter(|(label, _)| ticket.issue.has_label(label));
        ticket.chores = stale.map(|(label, _)| Chore::RemoveLabel((*label).into())).collect();
        self.poller.docket.add(ticket)
    }

    fn is_wanted(&self, issue: &Issue) -> bool {
        let wanted = &self.workflow.tracker;
        let has_any = |names: &super::workflow::Names| issue.labels.iter().any(|label| names.has(label));
        let is_theirs =
            |user: &String| issue.assignees.iter().any(|own| own.eq_ignore_ascii_case(user.trim_start_matches('@')));
        !wanted.terminal_states.has(&issue.state)
            && !has_any(&wanted.skip_labels)
            && (wanted.require_any_labels.0.is_empty() || has_any(&wanted.require_any_labels))
            && wanted.assignee.as_ref().is_none_or(is_theirs)
    }

    /// A member has written it, or has labelled it. A form can put a label on a stranger's issue, so it is asked who did.
    async fn is_handed_over(&self, issue: &Issue) -> Result<bool> {
        let poller = self.poller;
        if poller.refused.borrow().get(&issue.id) == Some(issue) {
            return Ok(false);
        }
        let mut is_it = poller.is_member(&issue.author, false).await?;
        for label in issue.labels.iter().filter(|label| self.hands_over(label)) {
            is_it = is_it || self.is_members_label(issue, label).await? == Some(true);
        }
        if !is_it {
            poller.refused.borrow_mut().insert(issue.id.clone(), issue.clone());
        }
        Ok(is_it)
    }

    async fn is_members_label(&self, issue: &Issue, label: &str) -> Result<Option<bool>> {
        match self.poller.tracker.labeller(&issue.id, label).await? {
            Some(user) => self.poller.is_member(&user, false).await.map(Some),
            None => Ok(None),
        }
    }

    /// A label that is to be taken off, and what it asks for if a member put it there.
    async fn rerun_label(&self, issue: &Issue, ticket: &Ticket) -> Result<Option<(&'static str, Option<Retry>)>> {
        let mut labels = RERUN_LABELS.into_iter().filter(|(label, _)| has_live_label(issue, ticket, label));
        let Some((label, mode)) = labels.next().filter(|_| !has_live_label(issue, ticket, Ticket::BLOCKED_LABEL))
        else {
            return Ok(None);
        };
        let is_overruled = ticket.chores.contains(&Chore::RemoveLabel(RERUN_LABELS[0].0.into()));
        Ok(Some((label, (!is_overruled && self.is_members_label(issue, label).await? != Some(false)).then_some(mode))))
    }

    fn obstacle(&self, ticket: &Ticket, linked: &[IssueId]) -> Option<String> {
        if has_live_label(&ticket.issue, ticket, Ticket::BLOCKED_LABEL) {
            return Some(format!("It has the label {}.", Ticket::BLOCKED_LABEL));
        }
        // Linear lists only those that are open, and they may be in other projects.
        let is_open =
            |id: &&IssueId| self.open.iter().any(|open| is_same(open, id)) || self.workflow.tracker.kind == "linear";
        let mut names =
            Vec::from_iter(ticket.issue.blocked_by.iter().filter(is_open).chain(linked).map(IssueId::to_string));
        names.retain(|name| !name.eq_ignore_ascii_case(&ticket.issue.id.0));
        names.sort();
        names.dedup();
        let applies = !names.is_empty() && !ticket.is_unblocked && ticket.counts.runs == 0;
        applies.then(|| format!("It waits for {}.", text::some_of(&names, 10)))
    }
}

/// One that is about to be taken off has had its effect.
fn has_live_label(issue: &Issue, ticket: &Ticket, label: &str) -> bool {
    issue.has_label(label) && !ticket.chores.contains(&Chore::RemoveLabel(label.into()))
}

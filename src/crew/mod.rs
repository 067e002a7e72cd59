//! A session's crew: its child agents, their letters, its background jobs and its plan run.
//!
//! All of it is rows, and this runs nothing. Whoever wants something writes it here and stirs. The runtime then makes
//! what is running agree with the rows, which is also all that it does after a crash.

mod jobs;
mod member;
mod role;
mod roster;
mod rows;
mod run;
pub mod teams;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
pub use jobs::Job;
pub use member::{Ending, Member, Place, State};
pub use role::{Role, Roles};
pub use roster::{restate, roster};
pub use rows::user_of_worktree;
pub use run::{RUN_TOPIC, Run};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Key};
use crate::protocol::{Direction, LetterId, Roster, SessionId, Standing, Status, Usage};
use crate::store::inbox::{self, Letter};
use crate::store::{Connection, Store, sessions};
use crate::util::text;

/// What agents call the one that the person talks to.
pub const LEAD: &str = "lead";
pub const EVERYONE: &str = "all";
const USUAL_MOST_LIVE: usize = 16;
const USUAL_DEPTH: u8 = 2;
/// Agents that only answer each other would otherwise never stop.
const MOST_CHATTER: u32 = 20;
const LONGEST_LETTER: usize = 30_000;

#[derive(Clone)]
pub struct Crew {
    pub lead: SessionId,
    /// The lead's. Its mode bounds everyone's, and its usage counts everyone's.
    pub status: watch::Sender<Status>,
    /// Cancelled when the session is being handed to another process.
    pub leaving: CancellationToken,
    /// The person wants the lead's running command in the background.
    pub backgrounding: Arc<Notify>,
    pub most_live: usize,
    pub most_depth: u8,
    store: Store,
    /// Something may have become due. The other is for what only changes the roster.
    stirred: watch::Sender<()>,
    shown: watch::Sender<()>,
    /// The bits of the session's cost when the person last asked for something.
    cost_before: Arc<AtomicU64>,
}

impl Crew {
    pub fn new(config: &Config, store: Store, status: watch::Sender<Status>) -> Self {
        let lead = status.borrow().session.clone();
        Self {
            lead,
            status,
            leaving: CancellationToken::new(),
            backgrounding: Arc::default(),
            most_live: config.value(Key::MaxAgents).unwrap_or(USUAL_MOST_LIVE),
            most_depth: config.value(Key::MaxDepth).unwrap_or(USUAL_DEPTH),
            store,
            stirred: watch::Sender::new(()),
            shown: watch::Sender::new(()),
            cost_before: Arc::default(),
        }
    }

    pub fn stirrings(&self) -> watch::Receiver<()> {
        self.stirred.subscribe()
    }

    pub fn roster_changes(&self) -> watch::Receiver<()> {
        self.shown.subscribe()
    }

    /// Waits until `find` gives something. It is asked again whenever the crew is stirred.
    pub async fn until<T>(&self, mut find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut stirrings = self.stirrings();
        loop {
            if let Some(found) = find()? {
                return Ok(found);
            }
            stirrings.changed().await?;
        }
    }

    pub fn roster(&self) -> Result<Roster> {
        self.store.read(|db| roster(db, &self.lead))
    }

    /// Oldest first.
    pub fn members(&self) -> Result<Vec<Member>> {
        self.store.read(|db| rows::all(db, &self.lead))
    }

    pub fn working(&self) -> Result<Vec<Member>> {
        self.store.read(|db| rows::working(db, &self.lead))
    }

    /// Whether anyone that this agent started is at work. The lead answers for all.
    pub fn has_work_under(&self, parent: &SessionId) -> Result<bool> {
        if *parent == self.lead {
            self.is_at_work()
        } else {
            Ok(self.working()?.iter().any(|member| member.parent == *parent))
        }
    }

    pub fn is_at_work(&self) -> Result<bool> {
        Ok(!self.working()?.is_empty() || self.run()?.is_some())
    }

    /// For a session that has just been opened again.
    pub fn take_up(&self) -> Result<Roster> {
        self.store.write(|db| {
            sessions::set_question(db, &self.lead, None)?;
            restate(db, &self.lead).and_then(|()| roster(db, &self.lead))
        })
    }

    /// What is going on, for a model. With an agent, only what that one started.
    pub fn restatement(&self, of: Option<&SessionId>) -> Result<Option<String>> {
        Ok(roster::in_words(&self.roster()?, of))
    }

    pub fn member(&self, id: &SessionId) -> Result<Member> {
        self.store.read(|db| rows::get(db, id))
    }

    pub fn named(&self, name: &str) -> Result<Member> {
        let found = self.store.read(|db| rows::named(db, &self.lead, name.trim().trim_start_matches('@')))?;
        found.with_context(|| {
            let names = Vec::from_iter(self.members().unwrap_or_default().into_iter().rev().map(|member| member.name));
            let known = if names.is_empty() {
                "there are none yet".into()
            } else {
                format!("there are {}", text::some_of(&names, 12))
            };
            format!("no agent is called \"{}\"; {known}", text::headline(name, 40))
        })
    }

    /// With a brief, it starts at once. Asking again for the same call gives the member that that made.
    pub fn enlist(&self, member: Member, brief: Option<&str>) -> Result<Member> {
        self.write(|db| rows::enlist(db, &self.lead, member, brief))
    }

    pub fn change(&self, id: &SessionId, change: impl FnOnce(&mut Member)) -> Result<Member> {
        self.write(|db| rows::change(db, id, change))
    }

    /// `from` is `None` for the person. Returns who got it.
    pub fn send(&self, from: Option<&SessionId>, to: &str, text: &str) -> Result<Vec<String>> {
        ensure!(!text.trim().is_empty(), "the message is empty");
        ensure!(
            text.len() <= LONGEST_LETTER,
            "the message is over {} kB; put it in a file, and name that",
            LONGEST_LETTER / 1000
        );
        let (lead, address) = ((self.lead.clone(), LEAD.to_owned()), |member: Member| (member.id, member.name));
        let mut recipients = match to.trim().to_lowercase().as_str() {
            EVERYONE | "*" => self
                .members()?
                .into_iter()
                .filter(|member| member.is_teammate)
                .map(address)
                .chain(from.map(|_| lead))
                .collect(),
            LEAD => vec![lead],
            _ => vec![address(self.named(to)?)],
        };
        recipients.retain(|(id, _)| Some(id) != from);
        ensure!(!recipients.is_empty(), "there is nobody else to send that to");
        let sender = match from {
            None => "the user".into(),
            Some(id) if *id == self.lead => LEAD.into(),
            Some(id) => self.member(id)?.name,
        };
        let letter = Letter { sender: Some(sender), topic: None, wakes: true, text: text.into() };
        let deliver = |db: &Connection, (id, name): (SessionId, String)| {
            let member = (id != self.lead).then(|| rows::get(db, &id)).transpose()?;
            let is_order = from
                .is_none_or(|from| *from == self.lead || member.as_ref().is_none_or(|member| member.parent == *from));
            let Some(member) = member.filter(|_| !is_order) else {
                if id != self.lead {
                    rows::change(db, &id, |member| {
                        member.chatter = 0;
                        member.wake(from == Some(&member.parent));
                    })?;
                }
                return inbox::post(db, &id, &letter).map(|()| name);
            };
            ensure!(
                member.chatter < MOST_CHATTER,
                "{name} has had {MOST_CHATTER} messages with no word from above, so nothing was sent; end your turn, or write to {LEAD}"
            );
            // What has failed or been stopped is not for a peer to start again.
            let wakes = matches!(member.standing(), Standing::Idle) || member.state == State::Working;
            rows::change(db, &id, |member| {
                member.chatter += 1;
                if wakes {
                    member.wake(false);
                }
            })?;
            inbox::post(db, &id, &Letter { wakes, ..letter.clone() })?;
            Ok(if wakes {
                name
            } else {
                format!("{name} (who has stopped, and reads it only if woken by whoever started them)")
            })
        };
        self.write(|db| recipients.into_iter().map(|recipient| deliver(db, recipient)).collect())
    }

    /// kitty's own word to a member that is at work, which goes on because of it.
    pub fn send_back(&self, id: &SessionId, text: &str, change: impl FnOnce(&mut Member)) -> Result<()> {
        let letter = Letter { sender: Some("kitty".into()), topic: None, wakes: true, text: text.into() };
        self.write(|db| inbox::post(db, id, &letter).and_then(|()| rows::change(db, id, change).map(drop)))
    }

    pub fn has_waking_letters(&self, id: &SessionId) -> Result<bool> {
        self.store.read(|db| inbox::has_waking(db, id))
    }

    pub fn letters_on(&self, id: &SessionId, topic: &str) -> Result<Vec<(LetterId, Letter)>> {
        self.store.read(|db| inbox::list(db, id, Some(topic)))
    }

    /// Ends a member's spell of work, and tells its parent. One that is done goes on if a letter has come meanwhile.
    pub fn settle(&self, id: &SessionId, ending: Ending, words: &str) -> Result<()> {
        self.write(|db| self.settle_in(db, id, ending, &text::both_ends(words, LONGEST_LETTER), true))
    }

    /// As an interrupt does: nothing that is under way goes on, and nothing wakes the lead. Jobs are left running.
    pub fn stop_all(&self) -> Result<()> {
        self.write(|db| {
            for member in rows::working(db, &self.lead)? {
                self.settle_in(db, &member.id, Ending::Stopped, "The user stopped it.", false)?;
                rows::change(db, &member.id, |member| member.was_interrupted = true)?;
            }
            run::change(db, &self.lead, |run| run.is_on = false)?;
            inbox::quieten(db, &self.lead)
        })
    }

    pub fn direct(&self, name: &str, direction: Direction) -> Result<()> {
        let id = match direction {
            Direction::Message(text) => return self.send(None, name, &text).map(drop),
            _ => self.named(name)?.id,
        };
        match direction {
            Direction::Stop => {
                // Or the dispatcher would hand its task straight to another.
                self.member(&id)?.tasks.iter().try_for_each(|task| self.give_up_on(task.task))?;
                self.settle(&id, Ending::Stopped, "The user stopped it.")
            }
            _ => self.change(&id, |member| member.is_paused = direction == Direction::Pause).map(drop),
        }
    }

    /// For the transaction that records a member's reply.
    pub fn note_reply(&self, db: &Connection, id: &SessionId, doing: Option<&str>, usage: Usage) -> Result<()> {
        rows::note_reply(db, &self.lead, id, doing, usage)?;
        self.status.send_modify(|status| status.usage += usage);
        self.shown.send_replace(());
        Ok(())
    }

    pub fn note_delay(&self, id: &SessionId, why: &str) -> Result<()> {
        self.store.write(|db| self.note_reply(db, id, Some(&text::headline(why, 200)), Usage::default()))
    }

    /// The limit on cost is for one request of the person's, whichever agents it takes.
    pub fn begin_request(&self) {
        self.cost_before.store(self.status.borrow().usage.cost.unwrap_or_default().to_bits(), Ordering::Relaxed);
    }

    pub fn cost_of_request(&self) -> f64 {
        self.status.borrow().usage.cost.unwrap_or_default() - f64::from_bits(self.cost_before.load(Ordering::Relaxed))
    }

    /// What was spent under the nearest limit that has been passed, of this member's and its ancestors'.
    pub fn overspending(&self, member: &Member) -> Result<Option<f64>> {
        let spent = |_| self.store.read(|db| rows::cost_under(db, &self.lead, std::slice::from_ref(&member.id)));
        let spent = member.most_cost.map(spent).transpose()?;
        match spent.filter(|_| spent >= member.most_cost) {
            None if member.parent != self.lead => self.overspending(&self.member(&member.parent)?),
            spent => Ok(spent),
        }
    }

    fn settle_in(&self, db: &Connection, id: &SessionId, ending: Ending, words: &str, may_wake: bool) -> Result<()> {
        let member = rows::get(db, id)?;
        if member.state != State::Working {
            return Ok(());
        }
        for child in rows::working(db, &self.lead)?.iter().filter(|child| child.parent == *id) {
            self.settle_in(db, &child.id, Ending::Stopped, "Its parent has ended.", false)?;
        }
        let goes_on = ending == Ending::Done && inbox::has_waking(db, id)?;
        rows::change(db, id, |member| {
            member.settle(ending, words);
            if goes_on {
                member.wake(true);
            }
        })?;
        if !goes_on {
            inbox::quieten(db, id)?;
        }
        roster::correct(db, &self.lead)?;
        // The dispatcher speaks for its workers.
        if member.is_dispatched {
            return Ok(());
        }
        let text = if ending == Ending::Done { words.into() } else { format!("It did not finish. {words}") };
        let (sender, topic) = (Some(member.name.clone()), Some(member.topic()));
        inbox::post(db, &member.parent, &Letter { sender, topic, wakes: may_wake && member.is_awaited, text })
    }

    fn write<T>(&self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let value = self.store.write(change)?;
        self.stirred.send_replace(());
        self.shown.send_replace(());
        Ok(value)
    }
}

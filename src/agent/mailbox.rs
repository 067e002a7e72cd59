//! An agent's way in. It goes on taking commands while the agent waits for a model or a tool.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Journal;
use super::turn::Halt;
use crate::board::words;
use crate::config::Key;
use crate::job::Control;
use crate::protocol::{
    Activity, Answer, Command, Delivery, Direction, Entry, Event, JobNumber, Mode, Plan, Question, QuestionId, Queued,
    QueuedId, Record, Seq, Target, TaskRef, Unsent,
};
use crate::step::{Ask, Scope, Steps};
use crate::store::{inbox, queue, sessions};
use crate::util::text;

/// From front ends, and from any agent with a question for the person.
pub type Channels = (mpsc::Receiver<Command>, mpsc::Receiver<Ask>);

pub enum Work {
    Turn,
    Shell(Queued),
    Compact,
    UseModel,
    Rewind(Seq),
    ReviseSummary(String),
}

pub struct Mailbox {
    commands: mpsc::Receiver<Command>,
    asks: mpsc::Receiver<Ask>,
    journal: Journal,
    scope: Arc<Scope>,
    /// Ends all of its work, now and to come.
    stop: CancellationToken,
    /// While it is idle, it listens here for letters. `None` if those are not to start a turn.
    stirrings: Option<watch::Receiver<()>>,
    /// Mirrors the stored queue.
    queue: VecDeque<Queued>,
    opening: Opening,
    /// Of the work in hand.
    cancel: CancellationToken,
    question: Option<(QuestionId, oneshot::Sender<Answer>)>,
    questions_asked: u64,
    /// Settings that wait for the next request. An empty value is the default.
    model_choice: Vec<(Key, String)>,
    /// Of prompts that have been delivered, and not yet read.
    attachments: Vec<String>,
    wants_compaction: bool,
    rewind_to: Option<Seq>,
    revised_summary: Option<String>,
    closed: bool,
}

/// Which queued messages open the next turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    /// What a crash left in the queue does not run by itself.
    NotYet,
    All,
    Next,
}

impl Mailbox {
    pub fn new((commands, asks): Channels, steps: &Steps, stop: CancellationToken) -> Result<Self> {
        let (journal, scope) = (Journal::of(&steps.scope), steps.scope.clone());
        let mut stirrings = steps.person.as_ref().map(|_| scope.crew.stirrings());
        stirrings.iter_mut().for_each(watch::Receiver::mark_changed);
        let mailbox = Self {
            commands,
            asks,
            queue: journal.store.read(|db| queue::list(db, &journal.session))?.into(),
            journal,
            scope,
            stop,
            stirrings,
            opening: Opening::NotYet,
            cancel: CancellationToken::new(),
            question: None,
            // An answer that was meant for an earlier process's question must fit none of these.
            questions_asked: fastrand::u32(..).into(),
            model_choice: Vec::new(),
            attachments: Vec::new(),
            wants_compaction: false,
            rewind_to: None,
            revised_summary: None,
            closed: false,
        };
        mailbox.show_queue();
        Ok(mailbox)
    }

    /// `None` once every front end has left.
    pub async fn next_work(&mut self) -> Option<Work> {
        while !self.closed && !self.stop.is_cancelled() {
            self.cancel = self.stop.child_token();
            if let Some(to) = self.rewind_to.take() {
                return Some(Work::Rewind(to));
            } else if let Some(text) = self.revised_summary.take() {
                return Some(Work::ReviseSummary(text));
            } else if !self.model_choice.is_empty() {
                return Some(Work::UseModel);
            } else if self.take_compaction_request() {
                return Some(Work::Compact);
            } else if self.has_work() {
                let shell = self.queue.front().filter(|queued| queued.delivery == Delivery::Shell);
                return Some(shell.cloned().map_or(Work::Turn, Work::Shell));
            }
            let command = tokio::select! {
                biased;
                command = self.commands.recv() => command,
                () = self.stop.cancelled() => break,
                ask = next_ask(&mut self.asks, &mut self.question) => {
                    self.pose(ask);
                    continue;
                }
                Some(Ok(())) = OptionFuture::from(self.stirrings.as_mut().map(watch::Receiver::changed)) => match self.has_letters() {
                    true => return Some(Work::Turn),
                    false => continue,
                },
            };
            match &command {
                Some(Command::Prompt { .. } | Command::Pursue { .. } | Command::AcceptPlan { .. }) => {
                    self.opening = Opening::All
                }
                Some(Command::Interrupt) => self.hand_back_queue(),
                _ => {}
            }
            self.handle(command);
        }
        None
    }

    /// What was left queued is to run after all.
    pub fn open_queue(&mut self) {
        (self.opening, self.cancel) = (Opening::Next, self.stop.child_token());
    }

    pub fn has_letters(&self) -> bool {
        self.scope.crew.has_waking_letters(&self.journal.session).unwrap_or_default()
    }

    pub fn has_work(&self) -> bool {
        !self.model_choice.is_empty()
            || self.wants_compaction
            || (self.opening != Opening::NotYet && !self.queue.is_empty())
    }

    pub fn cancel_token(&self) -> CancellationToken {
        self.cancel.clone()
    }

    /// Runs `work` to its end, which it must bring forward itself when the token is cancelled.
    pub async fn attend<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                command = self.commands.recv(), if !self.closed => self.handle(command),
                ask = next_ask(&mut self.asks, &mut self.question) => self.pose(ask),
                output = &mut work => break output,
            }
        }
    }

    /// Runs `work`, and abandons it if the person interrupts.
    pub async fn interruptibly<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let cancel = self.cancel_token();
        self.attend(cancel.run_until_cancelled(work)).await.ok_or(Halt::Interrupted)
    }

    /// The queued messages that open the next turn.
    pub fn take_opening(&mut self) -> Vec<Queued> {
        if self.opening == Opening::NotYet {
            return Vec::new();
        }
        let all = std::mem::replace(&mut self.opening, Opening::Next) == Opening::All;
        let prompts = self.queue.iter().take_while(|queued| queued.delivery != Delivery::Shell);
        // A turn has one goal at most.
        let first_goal = self.queue.iter().position(|queued| queued.goal.is_some());
        prompts.take(if all { first_goal.map_or(usize::MAX, |at| at + 1) } else { 1 }).cloned().collect()
    }

    pub fn next_steering(&self) -> Option<Queued> {
        self.queue.iter().find(|queued| queued.delivery == Delivery::Steer).cloned()
    }

    /// Moves a message from the queue to the log, as `entry`.
    pub fn deliver(&mut self, queued: &Queued, entry: Entry) -> Result<Arc<Record>> {
        let record = self.journal.record_with(entry, |db| {
            queued.goal.map_or(Ok(()), |goal| sessions::set_goal(db, &self.journal.session, Some(goal)))?;
            queue::remove(db, queued.id)
        })?;
        // What is left was queued behind this, so it opens turns one at a time.
        self.opening = Opening::Next;
        self.attachments.extend(queued.attachments.clone());
        self.forget(queued);
        Ok(record)
    }

    pub fn holds(&self, queued: &Queued) -> bool {
        self.queue.contains(queued)
    }

    pub fn take_attachments(&mut self) -> Vec<String> {
        std::mem::take(&mut self.attachments)
    }

    pub fn hand_back(&mut self, queued: &Queued) -> Result<()> {
        self.journal.store.write(|db| queue::remove(db, queued.id))?;
        self.journal.publish(Event::Returned { messages: vec![self.as_typed(queued)] });
        self.forget(queued);
        Ok(())
    }

    /// A turn that did not finish is no ground for what was queued behind it. With nobody left to hand the
    /// messages to, they stay stored for `resume`.
    pub fn hand_back_queue(&mut self) {
        self.opening = Opening::NotYet;
        if self.closed || self.queue.is_empty() {
            return;
        }
        let ids = self.queue.iter().map(|queued| queued.id);
        if self.journal.store.write(|db| ids.into_iter().try_for_each(|id| queue::remove(db, id))).is_ok() {
            let messages = std::mem::take(&mut self.queue).iter().map(|queued| self.as_typed(queued)).collect();
            self.journal.publish(Event::Returned { messages });
            self.show_queue();
        }
    }

    /// A goal goes back with its check, or sending it again would prove nothing.
    fn as_typed(&self, Queued { text, delivery, goal, .. }: &Queued) -> Unsent {
        let task = goal
            .and_then(|goal| self.scope.board.plan(goal.plan).and_then(|plan| plan.task(&goal.task.to_string())).ok());
        Unsent { delivery: *delivery, text: text.to_string(), check: task.and_then(|task| Some(task.check?.command)) }
    }

    pub fn take_model_choice(&mut self) -> Vec<(Key, String)> {
        std::mem::take(&mut self.model_choice)
    }

    pub fn take_compaction_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_compaction)
    }

    fn handle(&mut self, command: Option<Command>) {
        match command {
            Some(Command::Prompt { text, delivery, attachments }) => self.enqueue(&text, delivery, attachments, None),
            Some(Command::Pursue { goal, .. }) if self.is_pursuing(goal) => {}
            Some(Command::Pursue { goal, text, attachments }) => {
                self.enqueue(&text, Delivery::FollowUp, attachments, Some(goal))
            }
            Some(Command::Collect) => {
                let stored = self.journal.store.read(|db| queue::list(db, &self.journal.session));
                let outcome = stored.map(|stored| self.queue = stored.into());
                self.report(outcome);
                if self.opening == Opening::NotYet && !self.queue.is_empty() {
                    self.opening = Opening::Next;
                }
                self.show_queue();
            }
            Some(Command::Withdraw { id }) => {
                let queued = self.queue.iter().find(|queued| queued.id == id).cloned();
                let outcome = queued.map_or(Ok(()), |queued| self.hand_back(&queued));
                self.report(outcome);
            }
            Some(Command::Interrupt) => {
                self.cancel.cancel();
                self.report(self.scope.crew.stop_all());
            }
            Some(Command::StopAll) => {
                self.handle(Some(Command::Interrupt));
                let jobs = self.scope.crew.jobs().unwrap_or_default().into_iter().filter(|job| job.end.is_none());
                jobs.for_each(|job| self.direct_job(job.number, Direction::Stop));
            }
            Some(Command::Background) => self.scope.crew.backgrounding.notify_waiters(),
            Some(Command::Direct { target: Target::Agent(name), direction }) => {
                self.report(self.scope.crew.direct(&name, direction))
            }
            Some(Command::Direct { target: Target::Job(job), direction }) => self.direct_job(job, direction),
            Some(Command::RunPlan { plan, workers }) => {
                self.scope.crew.begin_request();
                self.report(self.scope.start_run(plan, workers, false));
            }
            Some(Command::Answer { question, answer }) => {
                if let Some((_, asker)) = self.question.take_if(|(open, _)| *open == question) {
                    asker.send(answer).ok();
                    self.close_question();
                }
            }
            Some(Command::UseModel { provider, model }) => {
                self.model_choice.extend(provider.map(|provider| (Key::Provider, provider)));
                self.model_choice.push((Key::Model, model.unwrap_or_default()));
            }
            Some(Command::UseEffort { level }) => self.model_choice.push((Key::ReasoningEffort, level)),
            Some(Command::UseBoard { is_on }) => self.model_choice.push((Key::Lkb, is_on.to_string())),
            Some(Command::UseMemory { is_on }) => self.model_choice.push((Key::PassiveMemory, is_on.to_string())),
            Some(Command::ReviseSummary { text }) => self.revised_summary = Some(text),
            Some(Command::UseMode { mode }) => self.set_mode(mode, None),
            Some(Command::Plan) => self.set_mode(Mode::ReadOnly, Some(Plan::Drafting)),
            Some(Command::AcceptPlan { text }) => {
                let is_unchanged =
                    matches!(&self.journal.status.borrow().plan, Some(Plan::Ready(plan)) if plan.trim() == text.trim());
                let prompt = match is_unchanged {
                    true => "Carry out the plan.".into(),
                    false => format!("Carry out this version of the plan instead:\n\n{}", text.trim()),
                };
                self.set_mode(Mode::Auto, None);
                if let Err(error) = self.make_cards(&text) {
                    self.journal.notice(format!("The plan's steps were not put on the board: {error:#}")).ok();
                }
                self.enqueue(&prompt, Delivery::FollowUp, Vec::new(), None);
            }
            Some(Command::Rewind { to }) => self.rewind_to = Some(to),
            Some(Command::Compact) => self.wants_compaction = true,
            None => {
                self.closed = true;
                self.cancel.cancel();
            }
        }
    }

    fn direct_job(&self, job: JobNumber, direction: Direction) {
        let control = match direction {
            Direction::Message(line) => Control::Write { text: line + "\n", closes: false },
            Direction::Pause => Control::Pause,
            Direction::Resume => Control::Resume,
            Direction::Stop => Control::Stop,
        };
        let scope = self.scope.clone();
        tokio::spawn(async move {
            if let Err(error) = scope.control_job(job, control).await {
                scope.events.send(Event::Fault { message: format!("{error:#}") }).ok();
            }
        });
    }

    fn report(&self, outcome: Result<()>) {
        outcome
            .err()
            .into_iter()
            .for_each(|error| self.journal.publish(Event::Fault { message: format!("{error:#}") }));
    }

    fn is_pursuing(&self, goal: TaskRef) -> bool {
        let is_at_work = self.journal.status.borrow().activity != Activity::Idle;
        let present = self.journal.store.read(|db| sessions::goal(db, &self.journal.session)).unwrap_or_default();
        is_at_work && (present == Some(goal) || self.queue.iter().any(|queued| queued.goal == Some(goal)))
    }

    fn make_cards(&self, plan: &str) -> Result<()> {
        let has_board = self.journal.status.borrow().has_board;
        let tasks = if has_board { self.scope.board.add_outline(&self.scope.actor(), plan)? } else { Vec::new() };
        if tasks.is_empty() {
            return Ok(());
        }
        let text =
            format!("Its steps are now on the board. Claim and complete each in turn:\n{}", words::added(&tasks, 100));
        self.journal.store.write(|db| inbox::tell(db, &self.journal.session, &text))
    }

    fn set_mode(&self, mode: Mode, plan: Option<Plan>) {
        self.journal.update(|status| (status.mode, status.plan) = (mode, plan));
    }

    fn enqueue(&mut self, text: &str, delivery: Delivery, attachments: Vec<String>, goal: Option<TaskRef>) {
        let journal = &self.journal;
        let stored = match journal.secrets.redact(text) {
            Cow::Owned(_) if delivery == Delivery::Shell => Err(anyhow!(
                "that command holds a secret, which kitty neither stores nor shows to a model; run it in a shell"
            )),
            text => {
                let message = Queued { id: QueuedId::default(), text: text.into(), delivery, attachments, goal };
                journal.store.write(|db| queue::push(db, &journal.session, message))
            }
        };
        match stored {
            Ok(queued) => self.queue.push_back(queued),
            Err(error) => {
                journal
                    .publish(Event::Returned { messages: vec![Unsent { delivery, text: text.into(), check: None }] });
                journal.publish(Event::Fault { message: format!("{error:#}") });
            }
        }
        // One that opens a turn leaves the queue at once, and should not flicker through it.
        if self.opening != Opening::All {
            self.opening = Opening::Next;
            self.show_queue();
        }
    }

    fn forget(&mut self, gone: &Queued) {
        self.queue.retain(|queued| queued.id != gone.id);
        self.show_queue();
    }

    fn show_queue(&self) {
        self.journal.update(|status| status.queue = self.queue.iter().cloned().collect());
    }

    /// `None` takes the open question down.
    fn pose(&mut self, ask: Option<Ask>) {
        let Some(Ask { question, answer }) = ask else { return self.close_question() };
        self.questions_asked += 1;
        let id = QuestionId(self.questions_asked);
        self.question = Some((id, answer));
        self.note_question(Some(&text::headline(&question.action, 200)));
        self.journal.update(|status| status.question = Some(Question { id, ..question }));
    }

    /// For `kitty status`, which can do without it.
    fn note_question(&self, question: Option<&str>) {
        self.journal.store.write(|db| sessions::set_question(db, &self.journal.session, question)).ok();
    }

    fn close_question(&mut self) {
        self.note_question(None);
        self.question = None;
        self.journal.update(|status| status.question = None);
    }
}

/// The next question once none is open, or else `None` when the open one's asker stops waiting.
async fn next_ask(
    asks: &mut mpsc::Receiver<Ask>,
    open: &mut Option<(QuestionId, oneshot::Sender<Answer>)>,
) -> Option<Ask> {
    if let Some((_, asker)) = open {
        asker.closed().await;
        return None;
    }
    while let Some(ask) = asks.recv().await {
        if !ask.answer.is_closed() {
            return Some(ask);
        }
    }
    std::future::pending().await
}

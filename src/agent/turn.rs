//! One step of a turn: make room, ask the model, run its calls.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::anyhow;
use futures_util::future::join_all;

use super::compaction::Pressure;
use super::context::Context;
use super::instructions::{self, Instructions};
use super::mailbox::Mailbox;
use super::proof::{Proof, Told};
use super::recovery::Unfinished;
use super::repeats::{self, Repeats, Verdict};
use super::{Journal, aside, direct, hooks, prose_call, relay, setup, spending};
use crate::config::{Config, Key};
use crate::protocol::{CallStatus, Delta, Entry, Event, Part, Queued, Reply, Stop, ToolCall, Withheld};
use crate::provider::{self, Client, Failure, FailureKind};
use crate::step::{Caller, Done, Limits, Steps};
use crate::store::inbox;
use crate::util::text;

/// How many times in a row a model is asked to put right a reply that cannot be used.
const MOST_NUDGES: u32 = 3;
const MOST_PARALLEL_READS: usize = 16;

/// Why a turn ends early.
pub enum Halt {
    Interrupted,
    Failed(anyhow::Error),
    /// The model cannot be had, and another is to take over.
    Outage(Failure),
    /// Something could not be stored or read back, so nothing more may be done.
    Unsaved(anyhow::Error),
}

impl Halt {
    pub fn into_error(self) -> anyhow::Error {
        match self {
            Self::Interrupted => anyhow!("interrupted"),
            Self::Outage(failure) => failure.into(),
            Self::Failed(error) | Self::Unsaved(error) => error,
        }
    }

    pub fn by_hook(reason: &str) -> Self {
        Self::Failed(anyhow!("stopped by a hook: {reason}"))
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Unsaved(error)
    }
}

/// What a turn remembers from step to step.
#[derive(Default)]
pub struct Progress {
    max_steps: Option<u64>,
    max_cost: Option<f64>,
    steps: u64,
    pub pressure: Pressure,
    nudges: u32,
    repeats: Repeats,
    /// The folders that have been searched for instructions.
    searched: HashSet<PathBuf>,
    /// The kinds of complaint that have been answered by withholding something.
    conceded: Vec<FailureKind>,
    warned_of_truncation: bool,
    /// How often a hook has refused to let the turn end.
    pub sent_back: u32,
    proof: Proof,
}

impl Progress {
    pub fn new(config: &Config) -> Self {
        Self { max_steps: config.value(Key::MaxSteps), max_cost: config.value(Key::MaxCost), ..Self::default() }
    }
}

pub struct Turn<'a> {
    pub config: &'a Config,
    pub context: &'a mut Context,
    pub journal: &'a Journal,
    pub mailbox: &'a mut Mailbox,
    pub steps: &'a Steps,
    pub told: &'a mut Told,
}

impl<'a> Turn<'a> {
    /// Breaks when the model has given its answer.
    pub async fn step(&mut self, progress: &mut Progress) -> Result<ControlFlow<()>, Halt> {
        self.heed_pause().await?;
        self.check_limits(progress)?;
        if progress.steps == 0 {
            self.load_instructions(instructions::opening_folders(&self.steps.scope.paths), progress)?;
            self.take_up_goal(&mut progress.proof)?;
        }
        while let Some(steering) = self.mailbox.next_steering() {
            self.deliver(&steering).await?;
            progress.repeats = Repeats::default();
        }
        self.attach().await?;
        self.make_room(progress).await?;
        self.journal.deliver_letters()?.iter().for_each(|record| self.context.apply(record));
        let mode = self.steps.scope.mode();
        if mode != self.context.view.mode {
            self.record(Entry::Mode { mode })?;
        }
        self.context.client.is_patient =
            self.steps.person.is_some() || self.steps.scope.member.is_some() || progress.proof.has_goal();
        let mut reply = match self.request().await? {
            Ok(reply) => reply,
            Err(failure) => return self.concede(failure, progress).map(ControlFlow::Continue),
        };
        if reply.stop == Stop::Refused {
            reply.parts.retain(|part| !matches!(part, Part::Call(_)));
        }
        progress.steps += 1;
        progress.pressure.relieve();
        progress.conceded.clear();
        self.warn_of_truncation(&reply, progress)?;

        let record = self.journal.record(Entry::Reply(reply))?;
        self.context.apply(&record);
        self.show_size();
        let Entry::Reply(reply) = &record.entry else { unreachable!("a reply was recorded") };
        let calls: Vec<_> = reply.calls().collect();
        if calls.is_empty() {
            return match self.judge_answer(reply, progress)? {
                ControlFlow::Break(()) => self.may_stop(reply, progress).await,
                go_on => Ok(go_on),
            };
        }
        progress.nudges = 0;
        self.run_calls(&calls, progress).await.map(ControlFlow::Continue)
    }

    /// Takes up a turn that another process set down. Breaks if the model had already given its answer.
    pub async fn go_on(
        &mut self,
        Unfinished { calls, answer }: Unfinished,
        progress: &mut Progress,
    ) -> Result<ControlFlow<()>, Halt> {
        self.take_up_goal(&mut progress.proof)?;
        match answer {
            Some(answer) => self.may_stop(&answer, progress).await,
            None if calls.is_empty() => Ok(ControlFlow::Continue(())),
            None => self.run_calls(&Vec::from_iter(&calls), progress).await.map(ControlFlow::Continue),
        }
    }

    async fn heed_pause(&mut self) -> Result<(), Halt> {
        let (crew, Some(member)) = (&self.steps.scope.crew, &self.steps.scope.member) else { return Ok(()) };
        Ok(self.mailbox.interruptibly(crew.until(|| Ok((!crew.member(&member.id)?.is_paused).then_some(())))).await??)
    }

    /// Says whether there is news for the model. It sleeps until there is, or until its agents have settled, unless a
    /// person is there to talk to it meanwhile.
    async fn hear_from_crew(&mut self, progress: &Progress) -> Result<bool, Halt> {
        let scope = &self.steps.scope;
        let sleeps = scope.member.is_some() || self.steps.person.is_none() || progress.proof.has_goal();
        let news = scope.crew.until(|| {
            let has_news = scope.crew.has_waking_letters(&scope.session)?;
            Ok((has_news || !sleeps || !scope.crew.has_work_under(&scope.session)?).then_some(has_news))
        });
        let either = async {
            tokio::select! {
                biased;
                news = news => news,
                () = scope.until_steered() => Ok(true),
            }
        };
        Ok(self.mailbox.interruptibly(either).await??)
    }

    pub fn record(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.context.apply(&*self.journal.record(entry)?);
        Ok(())
    }

    /// Gives the model a message that the person sent during this turn, unless a hook objects.
    async fn deliver(&mut self, queued: &Queued) -> Result<(), Halt> {
        match hooks::deliver(queued, self.mailbox, self.steps, self.journal).await? {
            Ok(records) => records.iter().for_each(|record| self.context.apply(record)),
            Err(objection) => self.journal.notice(objection)?,
        }
        Ok(())
    }

    /// Reads the files that the prompts so far have attached.
    async fn attach(&mut self) -> anyhow::Result<()> {
        let paths = self.mailbox.take_attachments();
        for call in paths.iter().map(|path| direct::read(path)) {
            self.record(Entry::Direct { call: call.clone() })?;
            let result_bytes = result_bytes(self.context.client.window(), paths.len());
            self.context.apply(&*direct::run(&call, result_bytes, self.mailbox, self.steps, self.journal).await?);
        }
        Ok(())
    }

    async fn may_stop(&mut self, answer: &Reply, progress: &mut Progress) -> Result<ControlFlow<()>, Halt> {
        if self.hear_from_crew(progress).await? {
            return Ok(ControlFlow::Continue(()));
        } else if self.steps.scope.member.is_some() {
            return Ok(ControlFlow::Break(()));
        }
        match hooks::before_stop(answer, progress.sent_back, self.mailbox, self.steps, self.journal).await? {
            Some(objection) => {
                progress.sent_back += 1;
                self.record(Entry::Reminder { text: format!("A hook says that you are not finished: {objection}") })?;
            }
            None if self.mailbox.next_steering().is_some() => {}
            // The person may steer while the checks run.
            None if self.prove(&mut progress.proof).await?.is_break() && self.mailbox.next_steering().is_none() => {
                return Ok(ControlFlow::Break(()));
            }
            None => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    /// For one of kitty's own tasks: the model that is set for it, or else the turn's.
    pub fn client_for(&self, role: &'static str) -> impl Future<Output = anyhow::Result<Client>> + use<'a> {
        let (config, store, mut own) = (self.config, &self.journal.store, self.context.client.clone());
        own.has_fallback = false;
        async move {
            match config.route_for(role) {
                Some(route) => aside::connect(&config.routed(route)?, store, role).await,
                None => Ok(own.metered(store, role)),
            }
        }
    }

    pub fn show_size(&self) {
        let size = (self.context.tokens(), self.context.client.window());
        self.journal.update(|status| {
            (status.context_tokens, status.context_window) = size;
            status.model.clone_from(&self.context.setup.model.name);
        });
    }

    /// Starts the context afresh from a new setup.
    pub fn renew(&mut self, withheld: Withheld) -> anyhow::Result<()> {
        let setup = setup::renew(
            self.journal,
            self.steps,
            &self.context.setup.model,
            withheld,
            &self.context.view.instructions,
        )?;
        self.context.reload(setup, self.journal)
    }

    fn check_limits(&self, progress: &Progress) -> Result<(), Halt> {
        let endpoint = self.context.client.endpoint();
        let spent = self.journal.crew.cost_of_request();
        let so_far = self.journal.crew.status.borrow().usage.cost;
        let overspent =
            self.steps.scope.member.as_ref().map_or(Ok(None), |member| self.journal.crew.overspending(member))?;
        let reason = match (progress.max_steps, progress.max_cost) {
            _ if let Some(spent) = overspent => {
                format!("stopped at ${spent:.4}, past the cost limit that it was given")
            }
            (Some(limit), _) if progress.steps >= limit => {
                format!("stopped at the limit of {} (--max-steps)", text::count(limit, "step"))
            }
            (_, Some(limit)) if spent >= limit => {
                format!("stopped at ${spent:.4}, past the cost limit of ${limit} (--max-cost)")
            }
            _ if let Some(objection) = spending::objection(self.config, &self.journal.store, endpoint, so_far)? => {
                objection
            }
            _ => return Ok(()),
        };
        Err(Halt::Failed(anyhow!(reason)))
    }

    /// Streams a reply. If the person interrupts, the words that they already saw are kept.
    async fn request(&mut self) -> Result<Result<Reply, Failure>, Halt> {
        self.show_size();
        let (journal, mut said) = (self.journal, String::new());
        if let Some(program) = self.context.client.endpoint().program() {
            return relay::reply(program, &self.context.setup.model, journal, &self.steps.scope)
                .map(Ok)
                .map_err(Halt::Failed);
        }
        let send = self.context.send(&journal.session.0, |progress| {
            match &progress {
                provider::Progress::Delta(Delta::Text(more)) => said.push_str(more),
                provider::Progress::Delta(_) => {}
                provider::Progress::Retrying { .. } => said.clear(),
            }
            journal.publish(event_of(progress, journal));
        });
        let sent = self.mailbox.interruptibly(send).await;
        if sent.is_err() && !journal.crew.leaving.is_cancelled() && !said.trim().is_empty() {
            let parts = vec![Part::Text { text: said, native: serde_json::Value::Null }];
            let model = self.context.setup.model.clone();
            self.record(Entry::Reply(Reply { model, parts, stop: Stop::Interrupted, ..Reply::default() }))?;
        }
        sent
    }

    /// Gives the server what its complaint asks for, where that is possible, so that the next step can try again.
    fn concede(&mut self, failure: Failure, progress: &mut Progress) -> Result<(), Halt> {
        let (now, withheld) = (self.context.view.last_seq, self.context.setup.withheld);
        let (withheld, what) = match failure.kind {
            FailureKind::Overflow => {
                progress.pressure.overflowed(failure, self.context);
                return Ok(());
            }
            _ if self.context.client.has_fallback && failure.is_outage() => return Err(Halt::Outage(failure)),
            kind if progress.conceded.contains(&kind) => return Err(Halt::Failed(failure.into())),
            FailureKind::Signature => (Withheld { reasoning_through: now, ..withheld }, "earlier reasoning"),
            FailureKind::Image if self.context.view.has_images => {
                (Withheld { images_through: now, ..withheld }, "images")
            }
            _ => return Err(Halt::Failed(failure.into())),
        };
        progress.conceded.push(failure.kind);
        self.journal.notice(format!("Trying again without {what}, because {failure}"))?;
        Ok(self.renew(withheld)?)
    }

    /// Some servers, Ollama above all, drop the start of a long prompt and say nothing.
    fn warn_of_truncation(&self, reply: &Reply, progress: &mut Progress) -> anyhow::Result<()> {
        let (sent, read) = (self.context.estimate(), reply.usage.input);
        if read == 0
            || read >= sent / 2
            || sent - read < 2000
            || std::mem::replace(&mut progress.warned_of_truncation, true)
        {
            return Ok(());
        }
        self.journal.notice(format!(
            "About {sent} tokens were sent but the server counted {read}, so it may be truncating the conversation. \
             Raise its context length (OLLAMA_CONTEXT_LENGTH or num_ctx for Ollama, -c for llama.cpp), \
             or set KITTY_CONTEXT_WINDOW to the size that it has."
        ))
    }

    /// Decides whether a reply without calls is the turn's answer.
    fn judge_answer(&mut self, reply: &Reply, progress: &mut Progress) -> Result<ControlFlow<()>, Halt> {
        let said = reply.text();
        let (fault, remedy, advice) = match reply.stop {
            Stop::Refused => return Err(Halt::Failed(anyhow!("the provider declined to answer; reword the request"))),
            Stop::OutputLimit => (
                "The reply was cut off at the output limit",
                "Continue from exactly where it stopped.",
                "Raise KITTY_MAX_OUTPUT_TOKENS",
            ),
            _ if said.trim().is_empty() => {
                ("The reply was empty", "Carry on, or give your answer.", "Try another model")
            }
            _ if prose_call::looks_like_call(&said, &self.context.setup.tools) => (
                "A tool call was written as text, so it was not run",
                "Send it as a real tool call. If it was only an example, give your whole answer again, with the example in a code block.",
                "Check that the model and its server's chat template support tools",
            ),
            _ if self.mailbox.next_steering().is_some() => return Ok(ControlFlow::Continue(())),
            _ => return Ok(ControlFlow::Break(())),
        };
        progress.nudges += 1;
        if progress.nudges > MOST_NUDGES {
            return Err(Halt::Failed(anyhow!("{fault}, {} times in a row. {advice}", progress.nudges)));
        }
        self.journal.notice(format!("{fault}. Asking the model to try again."))?;
        self.record(Entry::Reminder { text: format!("{fault}. {remedy}") })?;
        Ok(ControlFlow::Continue(()))
    }

    /// Every call gets a result, cancelled or not, and each is committed before the next call starts.
    async fn run_calls(&mut self, calls: &[&ToolCall], progress: &mut Progress) -> Result<(), Halt> {
        let (steps, cancel) = (self.steps, self.mailbox.cancel_token());
        let result_bytes = result_bytes(self.context.client.window(), calls.len());
        let (mut fingerprints, mut folders, mut halted) = (Vec::new(), Vec::new(), None);
        let batches = calls.chunk_by(|a, b| steps.runs_beside_others(a) && steps.runs_beside_others(b));
        let most = |batch: &[&ToolCall]| {
            if batch.iter().all(|call| steps.only_reads(call)) { MOST_PARALLEL_READS } else { batch.len() }
        };
        for batch in batches.flat_map(|batch| batch.chunks(most(batch))) {
            let limits = Limits {
                result_bytes,
                seen: &self.context.view.seen,
                cancel: &cancel,
                caller: Caller::Model,
                is_errand: self.context.client.endpoint().program().is_some(),
            };
            let finished = self.mailbox.attend(join_all(batch.iter().map(|call| steps.take(call, &limits)))).await;
            for (call, Done { result, touched, notices, halt, .. }) in batch.iter().zip(finished) {
                // With no result in the log, it is made again by the process that takes over.
                if result.status == CallStatus::Cancelled && self.journal.crew.leaving.is_cancelled() {
                    continue;
                }
                fingerprints.push(Repeats::fingerprint(call, &result));
                folders.extend(touched.iter().flat_map(|path| instructions::folders_down_to(path, &steps.scope.paths)));

                let letters = result.letters.clone();
                let record = self.journal.record_with(Entry::Result(result), |db| {
                    letters.iter().try_for_each(|id| inbox::remove(db, *id))
                })?;
                self.context.apply(&record);
                notices.iter().try_for_each(|notice| self.journal.notice(notice))?;
                halted = halt.inspect(|_| cancel.cancel()).or(halted);
            }
        }
        if let Some(reason) = halted {
            return Err(Halt::by_hook(&reason));
        } else if cancel.is_cancelled() {
            return Err(Halt::Interrupted);
        }
        self.load_instructions(folders, progress)?;
        match progress.repeats.observe(fingerprints) {
            Verdict::Fine => {}
            Verdict::Warn => {
                self.journal
                    .notice("The model keeps repeating a call that has the same result. It has been warned.")?;
                let text = "Warning: you have repeated the same call and got the same result each time. \
                            Do something different, or tell the user what is in the way. If you go on, you will be stopped.";
                self.record(Entry::Reminder { text: text.into() })?;
            }
            Verdict::Stop => {
                let times = repeats::STOP_AT;
                return Err(Halt::Failed(anyhow!(
                    "stopped, because the model repeated one call {times} times with the same result"
                )));
            }
        }
        Ok(())
    }

    /// Gives the model any instructions in these folders that it has not had in their present form.
    fn load_instructions(&mut self, folders: Vec<PathBuf>, progress: &mut Progress) -> anyhow::Result<()> {
        for folder in folders {
            if progress.searched.insert(folder.clone())
                && let Some(Instructions { file, text }) =
                    Instructions::in_folder(&folder, &self.steps.scope.paths, self.journal)?
                && !self.context.view.instructions.contains(&file)
            {
                self.record(Entry::Instructions { file, text })?;
            }
        }
        Ok(())
    }
}

/// Together a step's results must be small enough for compaction to keep, or the model would never see them.
pub fn result_bytes(window: u64, calls: usize) -> usize {
    let window = window as usize;
    (window * 2 / 3).min(window / calls).clamp(1000, 50_000)
}

pub fn event_of(progress: provider::Progress, journal: &Journal) -> Event {
    match progress {
        provider::Progress::Delta(delta) => Event::Delta(delta),
        provider::Progress::Retrying { reason, attempt, wait } => {
            let reason = journal.secrets.redact(&reason).into_owned();
            Event::Retrying { reason, attempt, wait_millis: wait.as_millis() as u64 }
        }
    }
}

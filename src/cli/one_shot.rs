//! One task with no screen: the answer on standard output, and progress on standard error.

use std::collections::HashMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::tell;
use crate::commands::mentions;
use crate::protocol::{CallId, CallStatus, Command, Delivery, Entry, Event, Grant, Outcome, PlanId, Stop};
use crate::runtime::transcript::{self, describe_call, describe_result};
use crate::runtime::{self, Session, StopSignals};
use crate::util::text;

pub const INTERRUPTED: u8 = 130;

pub enum Errand {
    /// Only `typed` can attach files, since piped text may name any number of them.
    Prompt {
        text: String,
        typed: String,
        check: Option<String>,
    },
    Run {
        plan: PlanId,
        workers: Option<usize>,
    },
}

enum Ending {
    Turn(Outcome),
    Run {
        is_complete: bool,
        report: String,
    },
    /// The terminal has gone, and the work is to go on without it.
    Left,
}

pub async fn run(session: Session, errand: Errand, json: bool) -> Result<ExitCode> {
    session.runtime.config.warnings().iter().for_each(|warning| tell(warning));
    let (id, mut progress, spent_before) = (session.id().clone(), Progress::default(), session.status().usage);
    let ending = async { follow(&session, errand.into_command(&session)?, json, &mut progress).await }.await;
    let usage = session.status().usage.since(spent_before);
    if matches!(ending, Ok(Ending::Left)) { session.detach().await } else { session.close().await }?;
    if !progress.refused.is_empty() {
        progress.lacked.sort();
        progress.lacked.dedup();
        tell(&format!("Refused:\n  {}{}", progress.refused.join("\n  "), transcript::how_to_allow(&progress.lacked)));
    }
    let resume = format!("Continue with: kitty resume {id}");
    let answer = |answer: &str| {
        if !json {
            writeln!(io::stdout(), "{}", text::printable(answer.trim_end()))?;
            tell(&format!("Session {id}: {}", transcript::describe_usage(&usage)));
        }
        io::Result::Ok(())
    };
    match ending? {
        Ending::Turn(Outcome::Done) => Ok(answer(&progress.answer).map(|()| ExitCode::SUCCESS)?),
        Ending::Run { is_complete, report } => Ok(answer(&report).map(|()| u8::from(!is_complete).into())?),
        Ending::Turn(Outcome::Interrupted) => {
            tell(&format!("Interrupted. {resume}"));
            Ok(INTERRUPTED.into())
        }
        Ending::Left => {
            tell(&format!("It goes on in the background. Come back with: kitty attach {id}"));
            Ok(INTERRUPTED.into())
        }
        Ending::Turn(failed) => Err(anyhow!("{}\n{resume}", transcript::describe_outcome(&failed).unwrap_or_default())),
    }
}

impl Errand {
    fn into_command(self, session: &Session) -> Result<Command> {
        let attachments = |typed: &str| mentions::attachments(typed, &session.runtime.config.paths.folder);
        match self {
            Self::Prompt { text, typed, check: Some(check) } => session.pursuit(text, check, attachments(&typed)),
            Self::Prompt { text, typed, .. } => {
                Ok(Command::Prompt { text, delivery: Delivery::FollowUp, attachments: attachments(&typed) })
            }
            Self::Run { plan, workers } => Ok(Command::RunPlan { plan: Some(plan), workers }),
        }
    }
}

async fn follow(session: &Session, command: Command, json: bool, progress: &mut Progress) -> Result<Ending> {
    let (mut signals, mut events) = (StopSignals::listen()?, session.subscribe(session.opened_at));
    let (is_run, mut stopping) = (matches!(command, Command::RunPlan { .. }), false);
    let is_long = is_run || matches!(command, Command::Pursue { .. });
    session.begin(command).await?;
    loop {
        let event = tokio::select! {
            biased;
            stop = signals.next() => {
                if stop == runtime::Stop::HangUp && !stopping && (is_long || session.is_on_long_work()) {
                    return Ok(Ending::Left);
                } else if is_run {
                    return Ok(Ending::Turn(Outcome::Interrupted));
                } else if std::mem::replace(&mut stopping, true) {
                    // The second signal does not wait. The keeper cleans up, and `resume` closes the turn.
                    std::process::exit(INTERRUPTED.into());
                }
                session.send(Command::Interrupt).await?;
                continue;
            }
            event = events.next() => event,
        };
        if json {
            // A reader that has left will never hear how the task went, so this is a failure and not a quiet exit.
            writeln!(io::stdout(), "{}", text::json(&event)?)
                .map_err(|error| anyhow!("cannot write events: {error}"))?;
        } else {
            progress.show(&event);
        }
        match &event {
            Event::Fault { message } => return Err(anyhow!(message.clone())),
            // A crashed turn is the one before this, which opening the session has just closed.
            Event::Entry(record) => match &record.entry {
                Entry::TurnEnded(outcome) if *outcome != Outcome::Crashed && !is_run => {
                    return Ok(Ending::Turn(outcome.clone()));
                }
                Entry::RunEnded { is_complete, report } if is_run => {
                    return Ok(Ending::Run { is_complete: *is_complete, report: report.clone() });
                }
                _ => {}
            },
            _ => {}
        }
    }
}

#[derive(Default)]
struct Progress {
    /// The latest reply's text, joined to any before it that the output limit cut off.
    answer: String,
    continues: bool,
    /// The latest reply's calls, and whether each has been shown.
    calls: HashMap<CallId, (String, bool)>,
    /// The calls that the policy or the sandbox stopped, and the access that they lacked.
    refused: Vec<String>,
    lacked: Vec<Grant>,
}

impl Progress {
    fn show(&mut self, event: &Event) {
        match event {
            Event::Entry(record) => self.show_entry(&record.entry),
            Event::Waiting { reason } => tell(reason),
            Event::Checking { command } => tell(&format!("> check {}", text::headline(command, 160))),
            Event::CallStarted { call } => self.show_call(call),
            Event::Retrying { reason, wait_millis, .. } => {
                tell(&format!("{reason}; retrying in {:.1} s", *wait_millis as f64 / 1000.0));
            }
            _ => {}
        }
    }

    fn show_entry(&mut self, entry: &Entry) {
        match entry {
            Entry::Reply(reply) => {
                if !std::mem::replace(&mut self.continues, reply.stop == Stop::OutputLimit) {
                    self.answer.clear();
                }
                self.answer.push_str(&reply.text());

                self.calls = reply.calls().map(|call| (call.id.clone(), (describe_call(call), false))).collect();
                if !self.calls.is_empty() && !self.answer.trim().is_empty() {
                    tell(std::mem::take(&mut self.answer).trim());
                }
            }
            Entry::Direct { call } => self.calls = [(call.id.clone(), (describe_call(call), false))].into(),
            Entry::Result(result) => {
                self.show_call(&result.call);
                if result.status == CallStatus::Refused || !result.lacked.is_empty() {
                    self.refused.extend(
                        self.calls
                            .remove(&result.call)
                            .map(|(call, _)| call)
                            .filter(|call| !self.refused.contains(call)),
                    );
                    self.lacked.extend(result.lacked.clone());
                }
                tell(&format!("  {}", describe_result(result)));
            }
            Entry::Notice { text } => tell(text),
            Entry::Message { from, text } => tell(&format!("< {from}: {}", text::headline(text, 160))),
            Entry::Compaction(_) => tell(transcript::COMPACTED),
            Entry::TurnEnded(crashed @ Outcome::Crashed) => {
                transcript::describe_outcome(crashed).into_iter().for_each(tell)
            }
            _ => {}
        }
    }

    fn show_call(&mut self, call: &CallId) {
        if let Some((description, shown @ false)) = self.calls.get_mut(call) {
            *shown = true;
            tell(&format!("> {description}"));
        }
    }
}

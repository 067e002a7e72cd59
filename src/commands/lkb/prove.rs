//! Running checks at the person's word.

use std::pin::pin;

use anyhow::{Result, bail};
use futures_util::future::OptionFuture;
use serde_json::json;

use super::Lkb;
use super::tasks::Target;
use crate::board::{Actor, Denial};
use crate::check::Pass;
use crate::commands::{Input, Interrupted, Invocation, transcript};
use crate::protocol::CallId;
use crate::runtime::StopSignals;
use crate::step::Limits;

const OUTPUT_BYTES: usize = 20_000;

pub enum Aim {
    Complete(Target),
    /// One task, or all.
    Revalidate(Option<String>),
}

impl Lkb {
    pub(super) async fn prove(&self, aim: Aim, call: &mut Invocation<'_>) -> Result<()> {
        let (plan, cancel) = (self.board.current_with_tasks()?, call.cancel.child_token());
        let mut signals = (call.input != Input::None).then(StopSignals::listen).transpose()?;
        let bench = self.runtime.bench(call.live.as_ref().map(|live| &live.id))?;
        // Someone who gives no name is only passing by, and must not keep a task that failed from everyone else.
        let actor = Actor { lease: (!self.is_named).then(|| bench.lease()), ..self.actor.clone() };
        let limits = Limits::of_errand(OUTPUT_BYTES, &cancel);
        let id = CallId("check".into());
        let mut pass = Pass::new(&plan, &actor, &bench.steps, &id, &limits);
        let outcome = {
            let mut checks = pin!(async {
                match &aim {
                    Aim::Complete(target) => pass.complete(&target.id, target.revision).await,
                    Aim::Revalidate(Some(name)) => pass.revalidate(name, None).await,
                    Aim::Revalidate(None) => pass.revalidate_all().await,
                }
            });
            tokio::select! {
                outcome = &mut checks => outcome,
                Some(_) = OptionFuture::from(signals.as_mut().map(StopSignals::next)) => {
                    cancel.cancel();
                    checks.await
                }
            }
        };
        let data = json!({ "tasks": pass.verdicts, "denial": outcome.as_ref().err().and_then(|error| error.downcast_ref::<Denial>()) });
        let (report, notices) = (pass.report() + &transcript::how_to_allow(pass.lacked()), pass.notices().join("\n"));
        drop(pass);
        bench.close().await;
        if !notices.is_empty() {
            call.remark(&notices)?;
        }
        if call.json || !report.is_empty() || outcome.is_ok() {
            call.report(&data, || {
                if report.is_empty() { "No task has a check to run again.".into() } else { report.trim().into() }
            })?;
        }
        if cancel.is_cancelled() && outcome.is_err() { bail!(Interrupted) } else { outcome }
    }
}

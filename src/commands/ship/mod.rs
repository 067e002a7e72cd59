//! The way to a pull request.

pub mod ci;
pub mod finish;
pub mod forge;
pub mod secrets;

use std::io::Write;

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;

use super::{Input, Interrupted, Invocation, NeedsChoice, Reported};
use crate::ship::Onlooker;
use crate::step::Steps;
use crate::util::text;

/// Progress goes to standard error, unless the workbench has the terminal.
pub fn onlooker(input: Input, cancel: &CancellationToken) -> Onlooker<'_> {
    fn tell(line: &str) {
        writeln!(std::io::stderr(), "{}", text::printable(line)).ok();
    }
    Onlooker {
        has_terminal: input == Input::Terminal,
        cancel,
        tell: if input == Input::None { &|_| {} } else { &tell },
    }
}

impl Invocation<'_> {
    /// Runs `work` where it can run commands of its own. Git and forges can echo anything, so its error is redacted.
    pub(in crate::commands) async fn at_bench(
        &mut self,
        work: impl AsyncFnOnce(&Steps, Onlooker<'_>, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let (bench, cancel) = (self.runtime()?.bench(self.live.as_ref().map(|live| &live.id))?, self.cancel.clone());
        let outcome = work(&bench.steps, onlooker(self.input, &cancel), self).await;
        let secrets = bench.steps.scope.secrets.clone();
        bench.close().await;
        let is_special = |error: &anyhow::Error| {
            error.is::<Reported>()
                || error.is::<NeedsChoice>()
                || error.is::<Interrupted>()
                || error.is::<std::io::Error>()
        };
        outcome.map_err(|error| {
            if is_special(&error) { error } else { anyhow!(secrets.redact(&format!("{error:#}")).into_owned()) }
        })
    }
}

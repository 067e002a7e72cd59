use anyhow::Result;
use serde_json::json;

use super::{Invocation, table};
use crate::config::trust::{self, Held};
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Accept without asking
    #[arg(long, short)]
    yes: bool,
    /// Withdraw all trust from this project
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

pub fn run(args: &Args, call: &mut Invocation) -> Result<()> {
    if args.revoke {
        trust::revoke(&call.paths)?;
        return call.report(&json!([]), || "This project's settings are no longer trusted.".into());
    }
    let mut config = call.config()?;
    let held = std::mem::take(&mut config.held);
    let as_json = |Held { claim, was }: &Held| json!({ "name": claim.name, "value": claim.shown, "was": was, "source": claim.file.display().to_string() });
    let as_row = |Held { claim, was }: &Held| {
        let change = |was: &String| {
            if *was == claim.shown { " (a hidden part has changed)".into() } else { format!(" (was {was})") }
        };
        let was = was.as_ref().map(change).unwrap_or_default();
        [format!("  {}", claim.name), format!("{}{was}", claim.shown), claim.file.display().to_string()]
            .map(|cell| text::escaped(&cell))
    };
    call.report(&held.iter().map(as_json).collect::<Vec<_>>(), || match held.is_empty() {
        true => format!("Nothing in this project's settings is waiting for trust.\n{}", config.warnings().join("\n")),
        false => format!(
            "These settings can run code, send your work and keys elsewhere, or widen access:\n{}",
            table(held.iter().map(as_row))
        ),
    })?;
    if held.is_empty() {
        return Ok(());
    }
    if !args.yes {
        call.confirm("Trust them?")?;
    }
    // Exactly the values that were shown, whatever the files say by now.
    trust::accept(&call.paths, held.iter().map(|held| &held.claim))?;
    if call.json {
        Ok(())
    } else {
        call.say("Trusted. They apply to new sessions, and need trust again if they change.")
    }
}

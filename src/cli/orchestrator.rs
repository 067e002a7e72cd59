//! The orchestrator's commands that need more than a command has: a port, or the screen.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::args::usage_error;
use super::launcher::Launcher;
use super::workspace::Surroundings;
use super::{block_on, has_screen, tell};
use crate::commands::orchestrator::{Dashboard, File};
use crate::config::Config;
use crate::orchestrator::workflow::Workflow;
use crate::orchestrator::{Direction, Docket};
use crate::runtime::Runtime;
use crate::serve::dashboard;

const USUAL_PORT: u16 = 8080;

impl Surroundings {
    pub fn dashboard(self, file: &File, Dashboard { host, port, allow_host }: Dashboard) -> Result<ExitCode> {
        let runtime = Runtime::open(Config::load(self.paths.clone(), &self.flags)?)?;
        let docket = Docket::of(&runtime)?;
        let usual = Workflow::load(&file.path(&self.paths, &docket), &runtime.config)
            .ok()
            .and_then(|workflow| workflow.server.port);
        let address = (host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.or(usual).unwrap_or(USUAL_PORT)).into();
        let announce = |url: &str| {
            _ = writeln!(io::stdout(), "{}", if self.json { json!({ "url": url }).to_string() } else { url.into() })
        };
        block_on(dashboard::serve(docket, &self.paths, address, allow_host, announce)).map(|()| ExitCode::SUCCESS)
    }

    pub fn take_over(self, name: &str) -> Result<ExitCode> {
        if self.json || !has_screen() {
            return Err(usage_error("a takeover needs a terminal; `pause` and `resume` do not"));
        }
        let runtime = Runtime::open(Config::load(self.paths.clone(), &self.flags)?)?;
        let docket = Docket::of(&runtime)?;
        let session = block_on(docket.take_over(name, &runtime))?;
        let outcome = Launcher::new(self.paths, self.flags, false)?.attach(Some(&session.0));
        // One that was detached is handed back by the daemon, once it has ended.
        let ticket = docket.named(name)?;
        if ticket.taken_over.is_some() && !docket.is_in_use(&ticket) {
            tell(&format!("Issue {} is handed back.", docket.direct(name, Direction::Resume)?.issue.id));
        }
        outcome
    }
}

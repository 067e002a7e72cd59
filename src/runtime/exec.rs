//! Running one program of the person's under the policy and the sandbox, with their terminal.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::Runtime;
use crate::config::{self, Config};
use crate::job::own_executable;
use crate::policy::{self, Permit, Placement};
use crate::protocol::{Grant, Protection};
use crate::sandbox::{Access, AgentNeeds, Area, Backend, Enclosure, Profile};
use crate::step::{self, Gate, Sandbox, Shell};
use crate::store::lock::SessionLock;
use crate::store::sessions;
use crate::util::fs;

/// The program name under which kitty's binary encloses one program.
pub const NAME: &str = "kitty-enclosure";
const PLAN_VARIABLE: &str = "KITTY_ENCLOSURE";

/// The policy and the sandbox, for work that belongs to no session.
pub struct Booth {
    pub gate: Gate,
    pub shell: Shell,
    config: Config,
    /// Gives it a folder of its own.
    folder: SessionLock,
}

impl Runtime {
    /// The policy alone.
    pub fn gate(&self) -> Result<Gate> {
        Gate::new(&self.config, self.store.clone(), None, &self.config.paths.session(&sessions::new_id()))
    }

    pub fn booth(&self) -> Result<Booth> {
        let (config, id) = (self.config.clone(), sessions::new_id());
        let folder = SessionLock::take(&config.paths, &id)?;
        let gate = Gate::new(&config, self.store.clone(), None, &config.paths.session(&id))?;
        Ok(Booth { gate, shell: Shell::new(&config, &id, false), config, folder })
    }
}

impl Booth {
    pub async fn sandbox(&self) -> Result<&Sandbox> {
        self.shell.sandbox(&self.gate.policy.places).await
    }

    pub async fn protection(&self) -> Result<Protection> {
        self.shell.protection(&self.gate.policy.places).await
    }

    /// Returns the program's exit code as a shell would give it, and a sentence about anything that was reversed.
    pub async fn run(&self, argv: &[OsString], mut permit: Permit) -> Result<(u8, Option<String>)> {
        let (places, Sandbox { planner, confinement }) = (&self.gate.policy.places, self.sandbox().await?);
        let (program, arguments) = argv.split_first().context("there is no command")?;
        let needs = Path::new(program).file_name().and_then(|name| planner.agent(name.to_str()?));
        let backend =
            confinement.backend.filter(|_| matches!(permit.placement, Placement::Sandbox | Placement::ReadOnlySandbox));
        let mut command = Command::new(if backend.is_some() { own_executable()? } else { program.into() });
        command.env_clear().envs(self.config.secrets.clean_environment());
        for grant in needs.iter().flat_map(|needs| &needs.grants) {
            if let Grant::Variable(name) = grant {
                command.envs(std::env::var_os(name).map(|value| (name, value)));
            }
        }
        if let Some(backend) = backend {
            permit.grants.extend(needs.into_iter().flat_map(network_of));
            // Something to mount on, so that the person's own changes there in the next hours need not be suspected.
            std::fs::create_dir(places.workspace.join(".kitty")).ok();
            let mut profile = planner.profile(places, &permit);
            needs.into_iter().for_each(|needs| open_folders(needs, &places.workspace, &mut profile));
            command.arg0(NAME).arg(program).env(PLAN_VARIABLE, serde_json::to_string(&(backend, profile))?);
        } else if permit.placement == Placement::Outside {
            command.envs(step::outside_variables(planner, places)?);
        }
        let guard = backend.map(|backend| planner.guard(places, &permit, backend));
        let status = wait_for(command.args(arguments)).await;
        let reversed = guard.and_then(|guard| step::reverse_tampering(guard, places));
        // It goes only if it is empty.
        std::fs::remove_dir(places.workspace.join(".kitty")).ok();
        Ok((exit_code(status.with_context(|| format!("cannot run {}", program.display()))?), reversed))
    }

    pub async fn close(self) {
        self.shell.close(&self.gate.policy.places, false).await;
        if !self.gate.policy.places.temporary.with_file_name("reversed").exists() {
            self.folder.remove_files().ok();
        }
    }
}

fn network_of(needs: &AgentNeeds) -> Vec<Grant> {
    let own_servers =
        needs.addresses.iter().filter_map(|variable| policy::grant_for_url(&std::env::var(variable).ok()?));
    needs.grants.iter().filter(|grant| !matches!(grant, Grant::Write(_))).cloned().chain(own_servers).collect()
}

/// Another agent's own folders, its credentials included.
fn open_folders(needs: &AgentNeeds, workspace: &Path, profile: &mut Profile) {
    let locate = |path: &PathBuf| policy::resolve_loosely(&config::expand(path, workspace));
    let areas = &mut profile.walls.areas;
    for grant in &needs.grants {
        if let Grant::Write(path) = grant {
            let path = locate(path);
            create_blank(&path);
            areas.retain(|Area(other, _)| !other.starts_with(&path));
            areas.push(Area(path, Access::Writable));
        }
    }
    needs.read_only.iter().filter(|path| path.starts_with("~")).for_each(|path| create_blank(&locate(path)));
    areas.extend(needs.read_only.iter().map(|path| Area(locate(path), Access::ReadOnly)));
    areas.sort_by_key(|Area(path, _)| path.components().count());
}

/// Only what exists can be opened to a program, or closed to it.
fn create_blank(path: &Path) {
    match path.extension().and_then(|extension| extension.to_str()) {
        _ if path.exists() => Ok(()),
        Some("toml") => fs::replace(path, b"", fs::PRIVATE),
        Some(_) => fs::replace(path, b"{}", fs::PRIVATE),
        None => fs::create_private_dir(path),
    }
    .ok();
}

/// The terminal sends its signals to the program itself, so only a request to terminate is passed on.
async fn wait_for(command: &mut Command) -> std::io::Result<ExitStatus> {
    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let (mut terminations, mut child) = (signal(SignalKind::terminate())?, command.spawn()?);
    let pid = Pid::from_child(&child);
    let mut exit = tokio::task::spawn_blocking(move || child.wait());
    loop {
        tokio::select! {
            status = &mut exit => return status?,
            _ = terminations.recv() => kill_process(pid, Signal::TERM).unwrap_or_default(),
        }
    }
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The enclosing process: it has one thread, as entering a namespace demands, and it stays to run the proxy.
pub fn serve() -> Result<u8> {
    let (backend, profile): (Backend, Profile) = serde_json::from_str(&std::env::var(PLAN_VARIABLE)?)?;
    let (mut argv, cwd) = (std::env::args_os().skip(1), std::env::current_dir()?);
    let program = argv.next().unwrap_or_default();
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut enclosure = Enclosure::open(backend, &profile).context("cannot set up the sandbox")?;
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGINT, libc::SIGQUIT, libc::SIGTERM])?;
    let spawned = enclosure
        .spawn(&profile, &program, |command| _ = command.args(argv).current_dir(cwd).env_remove(PLAN_VARIABLE));
    let mut child = spawned.with_context(|| format!("cannot run {}", program.display()))?;
    let pid = Pid::from_child(&child);
    std::thread::spawn(move || {
        signals.forever().filter(|signal| *signal == libc::SIGTERM).for_each(|_| _ = kill_process(pid, Signal::TERM))
    });
    let status = child.wait()?;
    for host in enclosure.take_refused_hosts() {
        let line = format!("kitty: the sandbox refused {host}; to allow it, add --allow host:{host}\n");
        std::io::Write::write_all(&mut std::io::stderr(), crate::util::text::printable(&line).as_bytes()).ok();
    }
    Ok(exit_code(status))
}

//! Running a command where its permit says: in the sandbox, or outside it.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::config::{Config, Key, Paths};
use crate::job::{Confinement, End, Fate, Filters, Finished, Jobs, Kept, Spec, own_executable};
use crate::policy::{Permit, Placement, Places};
use crate::protocol::{Grant, JobNumber, Protection, SessionId};
use crate::sandbox::{self, Backend, Evidence, Guard, Planner, Profile};
use crate::util::fs;

pub struct Shell {
    /// Each has a keeper of its own, since one that has entered a user namespace can never leave it.
    confined: Jobs,
    free: Jobs,
    /// Outside the sandbox, and inside it.
    doors: [PathBuf; 2],
    candidates: &'static [Backend],
    sandbox: OnceCell<Sandbox>,
    filters: OnceLock<Filters>,
    had_company: AtomicBool,
    /// Outside the sandbox, and inside it.
    has_strays: [AtomicBool; 2],
}

pub struct Sandbox {
    pub planner: Planner,
    pub confinement: Confinement,
}

pub struct Ran {
    pub finished: Finished,
    /// What the sandbox stopped or undid, for the model.
    pub notes: Vec<String>,
    pub lacked: Vec<Grant>,
}

impl Shell {
    /// For a resumed session, it takes up any keepers that still hold its jobs.
    pub fn new(config: &Config, session: &SessionId, is_resumed: bool) -> Self {
        let candidates = Backend::candidates(config.value::<String>(Key::Sandbox).as_deref());
        let doors = doors(&config.paths, session);
        let [free, confined] = doors.clone().map(|door| Jobs::new(config.secrets.clone(), is_resumed.then_some(door)));
        Self {
            confined,
            free,
            doors,
            candidates,
            sandbox: OnceCell::new(),
            filters: OnceLock::new(),
            had_company: AtomicBool::default(),
            has_strays: Default::default(),
        }
    }

    /// For a session that nobody has open. They stop its jobs, and go.
    pub fn dismiss_keepers(paths: &Paths, session: &SessionId) {
        doors(paths, session).iter().for_each(|door| crate::job::dismiss(door));
    }

    /// `None` if they are switched off.
    pub fn filters(&self, config: &Config) -> Result<Option<&Filters>> {
        if self.filters.get().is_none() && config.is_on(Key::Filters) {
            self.filters.set(Filters::load(&config.paths.home)?).ok();
        }
        Ok(self.filters.get())
    }

    /// Sets the sandbox up, the first time.
    pub async fn sandbox(&self, places: &Places) -> Result<&Sandbox> {
        let set_up = async {
            let planner = Planner::new(places)?;
            let confinement = self.confined.confine(self.candidates, planner.profile(places, &Permit::default())).await;
            Ok(Sandbox { planner, confinement })
        };
        self.sandbox.get_or_try_init(|| set_up).await
    }

    pub async fn protection(&self, places: &Places) -> Result<Protection> {
        Ok(Backend::protection(self.sandbox(places).await?.confinement.backend))
    }

    pub async fn run(
        &self,
        mut spec: Spec,
        (places, permit): (&Places, &Permit),
        fate: impl Future<Output = Fate>,
        show: impl FnMut(&str),
    ) -> Result<Ran> {
        let sandbox @ Sandbox { planner, confinement } = self.sandbox(places).await?;
        let backend = match (permit.placement, confinement.backend) {
            (Placement::Sandbox | Placement::ReadOnlySandbox, Some(backend)) => backend,
            (placement, _) => {
                if placement == Placement::Outside {
                    spec.variables.extend(outside_variables(planner, places)?);
                }
                let finished = self.run_by(false, spec, fate, show).await;
                return Ok(Ran { finished, notes: Vec::new(), lacked: Vec::new() });
            }
        };
        let (profile, guard) = (planner.profile(places, permit), planner.guard(places, permit, backend));
        let (command, cwd) = (spec.command.clone(), spec.cwd.clone());
        let finished = self.run_by(true, Spec { profile: Some(profile.clone()), ..spec }, fate, show).await;
        let Finished { output, refused_hosts, end, .. } = &finished;
        let evidence = Evidence {
            command: &command,
            cwd: &cwd,
            output,
            failed: !matches!(end, End::Exited(0) | End::Kept),
            refused_hosts,
        };
        let (hint, lacked) = sandbox.what_was_lacking(&evidence, places, permit, &profile).unzip();
        let notes = reverse_tampering(guard, places).into_iter().chain(hint).collect();
        Ok(Ran { finished, notes, lacked: lacked.unwrap_or_default() })
    }

    /// For a background job that has ended.
    pub fn hint_for(&self, evidence: &Evidence, places: &Places, permit: &Permit) -> Option<String> {
        let is_confined = matches!(permit.placement, Placement::Sandbox | Placement::ReadOnlySandbox);
        let sandbox = self.sandbox.get().filter(|_| is_confined)?;
        Some(sandbox.what_was_lacking(evidence, places, permit, &sandbox.planner.profile(places, permit))?.0)
    }

    async fn run_by(
        &self,
        is_confined: bool,
        mut spec: Spec,
        fate: impl Future<Output = Fate>,
        show: impl FnMut(&str),
    ) -> Finished {
        let with_door = |kept| Kept { door: self.doors[usize::from(is_confined)].clone(), ..kept };
        spec.kept = spec.kept.map(with_door);
        let fate = async { if let Fate::Keep(kept) = fate.await { Fate::Keep(with_door(kept)) } else { Fate::Stop } };
        let finished = if is_confined { &self.confined } else { &self.free }.run(spec, fate, show).await;
        self.had_company.fetch_or(finished.had_company, Ordering::Relaxed);
        self.has_strays[usize::from(is_confined)].store(finished.leaves_company, Ordering::Relaxed);
        finished
    }

    /// `None` if that job is not running.
    pub async fn keeper_of(&self, job: JobNumber) -> Option<&Jobs> {
        for keeper in [&self.confined, &self.free] {
            let holdings = keeper.holdings.clone().wait_for(Option::is_some).await.ok()?.clone();
            if holdings.iter().flatten().any(|held| held.number == job) {
                return Some(keeper);
            }
        }
        None
    }

    /// As of the last command.
    pub fn has_strays(&self) -> bool {
        let has_jobs = |keeper: &&Jobs| keeper.holdings.borrow().iter().flatten().next().is_some();
        self.has_strays.iter().any(|has| has.load(Ordering::Relaxed))
            || [&self.confined, &self.free].iter().any(has_jobs)
    }

    /// Whether any command since this was last asked ran beside something that an earlier one left running.
    pub fn take_had_company(&self) -> bool {
        self.had_company.swap(false, Ordering::Relaxed)
    }

    pub async fn stop_strays(&self) {
        tokio::join!(self.confined.stop_strays(), self.free.stop_strays());
        self.has_strays.iter().for_each(|has| has.store(false, Ordering::Relaxed));
    }

    /// Returns once no process that a command started is left, but for any background jobs that are to go on.
    pub async fn close(&self, places: &Places, leaves_jobs: bool) {
        tokio::join!(self.confined.close(leaves_jobs), self.free.close(leaves_jobs));
        if !leaves_jobs {
            std::fs::remove_dir_all(&places.temporary).ok();
        }
    }
}

impl Sandbox {
    fn what_was_lacking(
        &self,
        evidence: &Evidence,
        places: &Places,
        permit: &Permit,
        profile: &Profile,
    ) -> Option<(String, Vec<Grant>)> {
        let protection = Backend::protection(Some(self.confinement.backend?));
        sandbox::what_was_lacking(evidence, places, permit, profile, (protection, self.planner.registries()))
    }
}

fn doors(paths: &Paths, session: &SessionId) -> [PathBuf; 2] {
    ["free", "confined"].map(|kind| paths.socket(session, kind))
}

/// A sentence about what was put back, if anything had to be.
pub fn reverse_tampering(guard: Guard, places: &Places) -> Option<String> {
    let aside = places.temporary.with_file_name("reversed");
    match guard.restore(&aside) {
        Ok(changed) if changed.is_empty() => None,
        Ok(changed) => {
            let names: Vec<_> = changed
                .iter()
                .take(8)
                .map(|path| path.strip_prefix(&places.workspace).unwrap_or(path).display().to_string())
                .collect();
            let (names, aside) = (names.join(", "), aside.display());
            Some(format!(
                "[sandbox: commands may not change {names}, so that was reversed, and they may now differ from HEAD. In case the change was the user's own, tell them that it is kept in {aside}.]"
            ))
        }
        Err(error) => Some(format!(
            "[sandbox: .kitty or Git's hooks or config were changed, and could not be put back: {error}. Tell the user.]"
        )),
    }
}

/// Leave to run one command outside is not leave to run whatever an agent has put in that command's way. So the
/// `PATH` loses the folders that agents can write, and Git's hooks go back into the sandbox.
pub fn outside_variables(planner: &Planner, places: &Places) -> io::Result<Vec<(String, String)>> {
    let path = std::env::var("PATH").unwrap_or_default();
    let trusted =
        path.split(':').filter(|folder| folder.starts_with('/') && !planner.is_writable(places, Path::new(folder)));
    let mut variables = vec![("PATH".to_owned(), trusted.collect::<Vec<_>>().join(":"))];
    let shims = write_hook_shims(places.repository().map(|repository| repository.hooks), places)?;
    let count: usize = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or_default();
    let settings = [("core.hooksPath", shims.to_string_lossy().into_owned()), ("core.fsmonitor", "false".into())];
    variables.push(("GIT_CONFIG_COUNT".into(), (count + settings.len()).to_string()));
    for ((key, value), number) in settings.into_iter().zip(count..) {
        variables
            .extend([(format!("GIT_CONFIG_KEY_{number}"), key.into()), (format!("GIT_CONFIG_VALUE_{number}"), value)]);
    }
    Ok(variables)
}

/// A folder with a script for each of the project's hooks, which runs that hook through `kitty exec`.
fn write_hook_shims(hooks: Option<PathBuf>, places: &Places) -> io::Result<PathBuf> {
    let shims = places.temporary.with_file_name("git-hooks");
    std::fs::remove_dir_all(&shims).ok();
    fs::create_private_dir(&shims)?;
    let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(io::Error::other);
    let is_hook = |path: &PathBuf| {
        path.extension().is_none()
            && path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    for hook in hooks
        .and_then(|folder| folder.read_dir().ok())
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(is_hook)
    {
        let (kitty, workspace) = (quote(&own_executable()?)?, quote(&places.workspace)?);
        let path =
            shlex::try_quote(&std::env::var("PATH").unwrap_or_default()).map(String::from).map_err(io::Error::other)?;
        let script = format!(
            "#!/bin/sh\ncd {workspace} && PATH={path} exec {kitty} exec --git-hook -- {} \"$@\"\n",
            quote(&hook)?
        );
        fs::replace(&shims.join(hook.file_name().unwrap_or_default()), script.as_bytes(), 0o700)?;
    }
    Ok(shims)
}

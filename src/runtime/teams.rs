//! What is stored of crews, for the commands that work with no session open.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::{Runtime, Stored, attach, workspace};
use crate::board::Plan;
use crate::crew::teams::{self, Team};
use crate::crew::{self, Crew, Member, Place, Roles, Run};
use crate::job::{End, Log};
use crate::protocol::{Command, JobNumber, PlanId, Roster, SessionId, Status};
use crate::step::Shell;
use crate::store::lock::SessionLock;
use crate::store::sessions;
use crate::util::{socket, text};
use crate::worktree;

const MOST_SEARCHED: u32 = 1000;

impl Runtime {
    pub fn roster(&self, lead: &SessionId) -> Result<Roster> {
        self.store.read(|db| crew::roster(db, lead))
    }

    /// Up to `most` bytes from its end.
    pub fn job_output(&self, lead: &SessionId, job: JobNumber, most: u64) -> String {
        self.config.secrets.redact(&Log(self.config.paths.job(lead, job)).text_from(0, most).0).into_owned()
    }

    /// The latest session here whose run of this plan was cut short. A flow keeps to one, where its agents are.
    pub fn session_for(&self, plan: &Plan) -> Result<Option<Stored>> {
        let is_flow = plan.course()?.is_some();
        let ids = self.store.read(|db| Run::sessions_of(db, plan.heading.id, is_flow))?;
        Ok(ids
            .iter()
            .filter_map(|id| self.session(Some(&id.0)).ok())
            .find(|session| session.workspace == self.config.paths.workspace))
    }

    /// The plan whose run in this session was cut short.
    pub fn unfinished_plan(&self, lead: &SessionId) -> Result<Option<PlanId>> {
        Ok(self.store.read(|db| Run::of(db, lead))?.filter(|run| !run.has_ended).map(|run| run.plan))
    }

    /// This workspace's latest that is open in any kitty.
    pub fn live_session(&self) -> Result<Option<Stored>> {
        Ok(self
            .sessions(false, Some(MOST_SEARCHED))?
            .into_iter()
            .find(|listing| listing.live)
            .map(|listing| listing.session))
    }

    pub fn open_question(&self, session: &SessionId) -> Result<Option<String>> {
        self.store.read(|db| sessions::question(db, session))
    }

    /// Stops its turn, agents and jobs, in whichever process they are. A daemon then exits by itself.
    pub fn stop(&self, session: &SessionId) -> Result<()> {
        let Ok(mut owner) = socket::connect_blocking(&self.config.paths.socket(session, attach::SOCKET)) else {
            let _lock = SessionLock::take(&self.config.paths, session)?;
            Shell::dismiss_keepers(&self.config.paths, session);
            let status = watch::Sender::new(Status { session: session.clone(), ..Status::default() });
            let crew = Crew::new(&self.config, self.store.clone(), status);
            crew.jobs()?.iter().try_for_each(|job| {
                crew.end_job(job.number, End::Stopped, None, |job| format!("Job {} was stopped.", job.number))
            })?;
            return crew.stop_all();
        };
        writeln!(owner, "{}\n{}", i64::MAX, serde_json::to_string(&Command::StopAll)?)?;
        // It hangs up once it has read to the end.
        owner.shutdown(std::net::Shutdown::Write)?;
        std::io::copy(&mut owner, &mut std::io::sink())?;
        Ok(())
    }

    pub fn teams(&self) -> Result<Vec<Team>> {
        self.store.read(|db| {
            workspace::find(db, &self.config.paths.workspace)?.map_or(Ok(Vec::new()), |here| teams::list(db, here.id))
        })
    }

    pub fn team(&self, name: &str) -> Result<Team> {
        let found = self.teams()?.into_iter().find(|team| team.name.eq_ignore_ascii_case(name.trim()));
        found.with_context(|| {
            format!("there is no team \"{}\" here; `kitty team list` shows them", text::headline(name, 40))
        })
    }

    /// Each member is a name and a role. With no lead, the team gets a session of its own.
    pub fn create_team(&self, name: &str, members: &[(String, String)], lead: Option<&SessionId>) -> Result<Team> {
        let (paths, roles) = (&self.config.paths, Roles::load(&self.config.paths));
        let member = |(name, role): &(String, String)| {
            let role = Member::check_name(name).and_then(|()| roles.named(role))?;
            let place = if role.can_write() && worktree::can_be_made(paths) { Place::Own } else { Place::Shared };
            Ok(Member { name: name.clone(), is_teammate: true, depth: 1, role, place, ..Member::default() })
        };
        let members = members.iter().map(member).collect::<Result<Vec<_>>>()?;
        let own = lead.is_none().then(|| self.create_session()).transpose()?;
        let lead = lead.or(own.as_ref().map(|lock| &lock.session)).context("there is no session")?;
        self.store.write(|db| {
            teams::create(db, workspace::register(db, &paths.workspace)?, lead, name, members)?;
            crew::restate(db, lead)
        })?;
        self.team(name)
    }

    /// `own` is the session that this is done from. Nothing is deleted if any teammate's work would be lost.
    pub async fn delete_team(&self, team: &Team, own: Option<&SessionId>) -> Result<()> {
        let _lock =
            (own != Some(&team.session)).then(|| SessionLock::take(&self.config.paths, &team.session)).transpose()?;
        let busy = team.members.iter().find(|member| member.state.is_live() && own == Some(&team.session));
        ensure!(busy.is_none(), "{} is at work; stop it first", busy.map_or("", |member| &member.name));
        let (bench, members) = (self.bench(None)?, self.store.read(|db| teams::teammates(db, &team.session))?);
        let removed = async {
            let (scope, mut worktrees) = (&bench.steps.scope, Vec::new());
            for name in members.iter().filter(|member| member.place == Place::Own).filter_map(Member::worktree) {
                let Some(worktree) = worktree::find(scope, &name)? else { continue };
                let why = worktree.why_keep(scope).await?;
                ensure!(
                    why.is_none(),
                    "nothing was deleted, because of the worktree {name}: {}. `kitty worktree merge` or `remove --force` settles that",
                    why.unwrap_or_default()
                );
                worktrees.push(worktree);
            }
            for worktree in worktrees {
                worktree.remove(scope, true).await?;
            }
            self.store.write(|db| teams::delete(db, &team.session))
        };
        let outcome = removed.await;
        bench.close().await;
        outcome
    }
}

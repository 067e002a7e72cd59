//! A ticket's worktree: making it, bringing it up to date with its branch on the remote, and removing it.

use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use super::{Early, Run};
use crate::git::Git;
use crate::orchestrator::station::at_bench;
use crate::orchestrator::ticket::{Ending, Report};
use crate::orchestrator::workflow::Hook;
use crate::orchestrator::{Station, Ticket};
use crate::runtime::Runtime;
use crate::ship::{Base, Record, Remote};
use crate::step::Steps;
use crate::store::lock::SessionLock;
use crate::util::text;
use crate::worktree::{self, Start, Worktree};

const MADE_AGAIN: &str =
    "The workspace had gone, and has been made again. Whatever was not committed is lost, so look at how things stand.";
const REWRITTEN: &str = "Someone has rewritten the branch, and the workspace now has their version. Look at how things stand, and do not bring back what they removed.";

pub struct Workplace {
    pub runtime: Runtime,
    /// What its agent should know of the project's terms.
    pub rules: String,
    /// Why it is not as its agent left it.
    pub upset: Option<String>,
}

impl Run<'_> {
    pub(super) async fn prepare_workspace(&self, has_session: bool) -> Result<Workplace> {
        let (Station { runtime, .. }, workflow) = (self.station, &self.workflow);
        let source = self.station.runtime_in(&runtime.config.paths.workspace, workflow)?;
        let (worktree, mut base, is_new, upset) =
            at_bench(&source, None, async |steps| self.make_worktree(steps, has_session).await).await?;
        let runtime = self.station.runtime_in(&worktree.path, workflow)?;
        runtime.board(None)?.set_apart()?;
        if (is_new || !has_session)
            && let Some(why) = self.hook_alone(&runtime, Hook::AfterCreate).await?
        {
            bail!(Early(Ending::Failed(why)));
        }
        base.contract.validations.extend(workflow.validations());
        let mut rules = base.contract.briefing();
        if let paths @ [_, ..] = &workflow.agent.allowed_changed_files.0[..] {
            rules += &format!("\n\nChange no files but these:\n- {}", paths.join("\n- "));
        }
        if let Some(upset) = upset {
            self.report(Report::Note(upset.into())).await;
        }
        Ok(Workplace { runtime, rules, upset: upset.map(Into::into) })
    }

    async fn make_worktree(
        &self,
        steps: &Steps,
        has_session: bool,
    ) -> Result<(Worktree, Base, bool, Option<&'static str>)> {
        let (scope, ticket, wanted) = (&steps.scope, &self.job.ticket, self.workflow.workspace.base_branch.as_deref());
        let git = Git::at(&scope.paths.workspace).without_questions();
        let (mut remote, mut pushed) = (None, None);
        if self.station.place.is_some() {
            let found =
                Remote::find(&git, &scope.config, None, None).await?.context("the repository has lost its remote")?;
            let _alone =
                self.cancel.run_until_cancelled(self.station.repository.lock()).await.context("it was interrupted")?;
            found.refresh_base(wanted).await?;
            (pushed, remote) = (found.fetch_if_there(&ticket.branch).await?, Some(found));
        }
        let base = Base::find(&git, remote.as_ref(), wanted).await?;
        let known = worktree::find(scope, &ticket.workspace)?.filter(Worktree::is_there);
        let is_new = known.is_none();
        let mut worktree = match known {
            Some(worktree) => worktree,
            None => {
                ensure_not_in_use(&git, ticket).await?;
                let start = Start::At { branch: ticket.branch.clone(), commit: base.commit.clone(), may_exist: true };
                worktree::create(scope, Some(&ticket.workspace), start).await?
            }
        };
        let is_whole = !is_new || Git::at(&worktree.path).commit_of("HEAD").await? == ticket.commit;
        let mut upset = (has_session && !is_whole).then_some(MADE_AGAIN);
        if let Some(pushed) = pushed
            && catch_up(&worktree, &pushed, ticket.commit.as_deref(), has_session).await?
        {
            upset = Some(REWRITTEN);
        }
        if let Some(why) = worktree.get_ready(steps, &self.cancel).await? {
            self.report(Report::Note(why)).await;
        }
        let (pull, url) = ticket.pull.clone().map(|pull| (pull.number, pull.url)).unzip();
        let mut record = Record::of(scope, &ticket.branch)?;
        (record.goal, record.base) = (Some(ticket.issue.title.clone()), wanted.map(Into::into));
        (record.pull, record.url) = (pull.or(record.pull), url.or(record.url));
        record.save(scope, &ticket.branch).map(|()| (worktree, base, is_new, upset))
    }
}

/// A commit would move it under whoever has it checked out. Another worker's workspace has the same name as this one's.
async fn ensure_not_in_use(git: &Git, ticket: &Ticket) -> Result<()> {
    match git.folders_on(&ticket.branch).await?.iter().find(|folder| !folder.ends_with(&ticket.workspace)) {
        Some(folder) => bail!(Early(Ending::Stuck(format!(
            "Its branch is checked out in {}. Switch that to another, and retry it.",
            folder.display()
        )))),
        None => Ok(()),
    }
}

/// Takes in what a person, or another worker, has pushed to its branch. Says whether they have taken out what was `shipped`.
async fn catch_up(worktree: &Worktree, pushed: &str, shipped: Option<&str>, has_session: bool) -> Result<bool> {
    let git = with_identity(Git::at(&worktree.path)).await?;
    let is_rewritten = match shipped {
        Some(shipped) => git.is_ancestor(shipped, "HEAD").await? && !git.is_ancestor(shipped, pushed).await?,
        None => false,
    };
    if !is_rewritten && git.is_ancestor(pushed, "HEAD").await? {
        return Ok(false);
    } else if is_rewritten || !has_session {
        // Whatever is here has been overtaken.
        git.run(&["stash", "push", "--quiet", "--include-untracked"]).await?;
        return git.run(&["reset", "--quiet", "--hard", pushed]).await.map(|_| is_rewritten);
    }
    let Err(error) = git.run(&["merge", "--quiet", "--no-edit", "--autostash", pushed]).await else { return Ok(false) };
    git.ask(&["merge", "--abort"]).await?;
    bail!(Early(Ending::Stuck(format!(
        "What has been pushed to its branch cannot be merged with the work in {}. Take it over and merge them, or reset it. {error:#}",
        worktree.path.display()
    ))))
}

/// A server often has none set.
pub(super) async fn with_identity(git: Git) -> Result<Git> {
    Ok(match git.ask(&["var", "GIT_AUTHOR_IDENT"]).await? {
        Some(_) => git,
        None => git.with_setting("user.name", "kitty").with_setting("user.email", "kitty@localhost"),
    })
}

/// Its branch stays. Returns what is worth noting.
pub async fn remove(station: &Station, ticket: &Ticket, name: &str) -> Result<Option<String>> {
    let workflow = station.workflow();
    if workflow.workspace.preserve_on_terminal {
        return Ok(None);
    }
    at_bench(&station.runtime, None, async |source| {
        let Some(worktree) = worktree::find(&source.scope, name)?.filter(Worktree::is_there) else { return Ok(None) };
        let kept = |why: &str| Ok(Some(format!("Its workspace is kept, in {}, since {why}", worktree.path.display())));
        let changed = Git::at(&worktree.path).status().await?.changed;
        let inside = station.runtime_in(&worktree.path, &workflow)?;
        if !changed.is_empty() {
            return kept(&format!("these are not committed: {}", text::some_of(&changed, 5)));
        } else if worktree.is_kept
            || inside
                .sessions(false, None)?
                .iter()
                .any(|one| SessionLock::is_held(&inside.config.paths, &one.session.id))
        {
            return kept("it is in use, or is marked to be kept.");
        }
        if workflow.hook(Hook::BeforeRemove).is_some() {
            let hook = async |steps: &Steps| {
                super::hook(steps, &workflow, Hook::BeforeRemove, ticket, None, &CancellationToken::new()).await
            };
            if let Some(why) = at_bench(&inside, None, hook).await? {
                return kept(&format!("it could not be made ready. {why}"));
            }
        }
        worktree.remove(&source.scope, true).await.map(|()| None)
    })
    .await
}

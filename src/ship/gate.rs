//! The gate: everything that must hold before work is committed and pushed. It contacts nobody.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Branch;
use super::contract::Validation;
use super::scan::{Finding, Scan};
use crate::board::{Actor, Status};
use crate::check::{self, Pass};
use crate::git::Layout;
use crate::protocol::{CallId, CallStatus, Grant, TaskId};
use crate::sandbox::hints;
use crate::step::Limits;
use crate::util::text;

const OUTPUT_BYTES: usize = 8000;
const LONGEST_TITLE: usize = 120;
const MOST_NAMED: usize = 20;
const OWN_REPOSITORY: &str = "Remove the .git in each, ignore it, or use `git submodule add`";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// For the commit of what is not yet committed
    #[arg(long, short)]
    pub message: Option<String>,
    /// The pull request's [default: the goal, or the first commit's subject]
    #[arg(long, short)]
    pub title: Option<String>,
    /// What the pull request says before the evidence [default: the goal]
    #[arg(long, short)]
    pub body: Option<String>,
    /// The branch that this one is for [default: the contract's, or the main one]
    #[arg(long, value_name = "BRANCH")]
    pub base: Option<String>,
    /// Open it on this remote's project, of which yours is a fork
    #[arg(long, value_name = "REMOTE")]
    pub into: Option<String>,
    /// Let changes to protected paths through
    #[arg(long)]
    pub allow_protected: bool,
    /// Let through what only looks like a secret
    #[arg(long)]
    pub allow_secret_match: bool,
    /// The digest of a plan that has been shown and agreed to
    #[arg(long, hide = true)]
    pub agreed: Option<String>,
    /// As if the repository had no remote.
    #[arg(skip)]
    pub is_local: bool,
    /// After the contract's.
    #[arg(skip)]
    pub validations: Vec<Validation>,
}

/// What was checked, what came of it, and what is to be done. It is also the report.
#[derive(Debug, Serialize)]
pub struct Plan {
    pub digest: String,
    pub at: Timestamp,
    pub branch: String,
    pub base: String,
    pub base_commit: String,
    pub target: String,
    pub contract: Option<String>,
    pub tree: String,
    /// `None` if everything is committed already.
    pub message: Option<String>,
    pub title: String,
    pub body: String,
    pub paths: Vec<String>,
    pub validations: Vec<Validated>,
    pub tasks: Vec<Proven>,
    pub protected: Vec<String>,
    pub secrets: Vec<Finding>,
    pub blockers: Vec<Blocker>,
    /// The access that would have let the validations through.
    #[serde(skip)]
    pub lacked: Vec<Grant>,
}

#[derive(Debug, Serialize)]
pub struct Blocker {
    pub code: &'static str,
    pub message: String,
}

/// The workspace is in no state to be checked, and work in it can mend that.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Disorder(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Validated {
    pub name: Option<String>,
    pub command: String,
    pub required: bool,
    pub passed: bool,
    pub exit_status: Option<i32>,
    pub millis: u64,
    pub output: String,
}

#[derive(Debug, Serialize)]
pub struct Proven {
    pub id: TaskId,
    pub subject: String,
    pub status: Status,
    pub check: Option<String>,
}

impl Plan {
    pub fn block(&mut self, code: &'static str, message: String) {
        self.blockers.push(Blocker { code, message });
    }
}

impl Branch<'_> {
    pub(super) async fn check(&mut self, options: &Options) -> Result<Plan> {
        let (scope, base) = (&self.steps.scope, &self.base);
        let is_midway = Layout::of(&scope.paths.workspace).is_some_and(|layout| layout.is_midway());
        ensure!(!is_midway, Disorder("Git is in the middle of a merge or the like; finish or abort that first".into()));
        let submodules = self.ensure_committable().await?;
        let mut plan = Plan {
            digest: String::new(),
            at: Timestamp::now(),
            branch: self.name.clone(),
            base: base.branch.clone(),
            base_commit: base.commit.clone(),
            target: base.target().into(),
            contract: base.contract.file.clone(),
            tree: self.present_tree().await?,
            message: None,
            title: String::new(),
            body: String::new(),
            paths: Vec::new(),
            validations: Vec::new(),
            tasks: Vec::new(),
            protected: Vec::new(),
            secrets: Vec::new(),
            blockers: Vec::new(),
            lacked: Vec::new(),
        };
        self.check_standing(&mut plan);
        match (&options.agreed, &self.record.validated) {
            (None, _) => self.validate(&mut plan).await?,
            (Some(agreed), Some((seen, results))) if agreed == seen && *seen == self.digest(&plan.tree) => {
                plan.validations = results.clone()
            }
            (Some(_), _) => anyhow::bail!("the work has changed since it was checked; finish it again"),
        }
        for failed in plan.validations.clone().iter().filter(|one| one.required && !one.passed) {
            plan.block(
                "validation_failed",
                format!("`{}` did not pass:\n{}", failed.command, failed.output.trim_end()),
            );
        }
        plan.digest = self.digest(&plan.tree);
        self.record.validated = Some((plan.digest.clone(), plan.validations.clone()));
        plan.tasks = self.tasks().await?;
        self.describe(&mut plan, options).await?;
        self.inspect(&mut plan, options).await?;
        self.check_submodules(&mut plan, submodules).await?;
        Ok(plan)
    }

    pub(super) fn digest(&self, tree: &str) -> String {
        format!(
            "{:032x}",
            xxh3_128(format!("{:?}", (&self.name, &self.head, tree, &self.base.fork, &self.base.contract)).as_bytes())
        )
    }

    /// A commit of everything must hold the files as they are. Returns the submodules.
    pub async fn ensure_committable(&self) -> Result<Vec<String>> {
        let status = self.git.status().await?;
        let inner = Vec::from_iter(status.changed.iter().filter(|path| path.ends_with('/')).cloned());
        let faults = [
            (&status.conflicted, "have conflicts", "Mend them, and `git add` each"),
            (&inner, "are repositories of their own, whose files Git would leave out", OWN_REPOSITORY),
            (
                &status.changed_submodules(self.workspace()),
                "are submodules with changes",
                "Commit or discard those there",
            ),
        ];
        for (paths, fault, remedy) in faults {
            ensure!(
                paths.is_empty(),
                Disorder(format!("these {fault}: {}. {remedy}", text::some_of(paths, MOST_NAMED)))
            );
        }
        Ok(status.submodules)
    }

    async fn check_submodules(&self, plan: &mut Plan, mut submodules: Vec<String>) -> Result<()> {
        submodules.retain(|path| plan.paths.contains(path));
        if !submodules.is_empty() {
            let listed = self.git.ask(&["config", "--null", "--file=.gitmodules", "--get-regexp", r"\.path$"]).await?;
            submodules.retain(|path| !listed.as_ref().is_some_and(|listed| listed.contains(&format!("\n{path}\0"))));
        }
        if !submodules.is_empty() {
            let paths = text::some_of(&submodules, MOST_NAMED);
            plan.block(
                "submodule",
                format!("nobody else could check out {paths}, which .gitmodules lacks. {OWN_REPOSITORY}"),
            );
        }
        Ok(())
    }

    fn check_standing(&self, plan: &mut Plan) {
        if self.base.is_shared(&self.name) {
            plan.block(
                "base_branch",
                format!("{} is a base branch, which is never pushed; run `git switch -c NAME` first", self.name),
            );
        }
        for place in [&self.remote, &self.upstream]
            .into_iter()
            .flatten()
            .flat_map(|remote| remote.place.iter().chain(&remote.mirrors))
        {
            if let Err(refusal) = place.site.ensure_writable(&place.project)
                && plan.blockers.iter().all(|known| known.message != refusal.to_string())
            {
                plan.block("project_not_allowed", refusal.to_string());
            }
        }
        if let missing @ [_, ..] = &self.base.contract.missing_programs()[..] {
            plan.block(
                "missing_program",
                format!("the contract needs {}; install that", text::some_of(missing, MOST_NAMED)),
            );
        }
    }

    /// A formatter's second run changes nothing, so everything runs once more if the files have changed.
    async fn validate(&self, plan: &mut Plan) -> Result<()> {
        let Some(board) = self.steps.scope.board.current()?.filter(|board| board.heading.ensure_active().is_ok())
        else {
            return self.run_validations(plan).await;
        };
        let (actor, id) = (Actor::user(), CallId("gate".into()));
        let limits = Limits::of_errand(OUTPUT_BYTES, self.onlooker.cancel);
        let mut pass = Pass::new(&board, &actor, self.steps, &id, &limits);
        pass.recheck().await?;
        if pass.change().is_some() {
            plan.tree = self.present_tree().await?;
        }
        self.run_validations(plan).await
    }

    async fn run_validations(&self, plan: &mut Plan) -> Result<()> {
        let validations = &self.base.contract.validations;
        for _ in 0..2 {
            plan.validations.clear();
            for validation in validations {
                let result = self.run(validation, &mut plan.lacked).await?;
                plan.validations.push(result);
            }
            if validations.is_empty() || std::mem::replace(&mut plan.tree, self.present_tree().await?) == plan.tree {
                return Ok(());
            }
        }
        plan.block("unsettled", "files changed each time that the validations ran; put what they write in .gitignore, and stop any other writer".into());
        Ok(())
    }

    /// The contract may be a stranger's, so its commands get no more than the model's would.
    async fn run(
        &self,
        Validation { name, command, required, timeout_seconds }: &Validation,
        lacked: &mut Vec<Grant>,
    ) -> Result<Validated> {
        (self.onlooker.tell)(&format!("> check {}", text::headline(command, 160)));
        let call = check::call(&self.steps.scope, CallId("gate".into()), command, "".as_ref(), *timeout_seconds);
        let done = self.steps.take(&call, &Limits::of_errand(OUTPUT_BYTES, self.onlooker.cancel)).await;
        done.notices.iter().for_each(|notice| (self.onlooker.tell)(notice));
        ensure!(done.result.status != CallStatus::Cancelled, "it was interrupted, and nothing was pushed");
        lacked.extend(Vec::from_iter(done.result.lacked.into_iter().filter(|grant| !lacked.contains(grant))));
        Ok(Validated {
            name: name.clone(),
            command: command.clone(),
            required: *required,
            passed: done.result.status == CallStatus::Ok && done.result.exit == Some(0),
            exit_status: done.result.exit,
            millis: done.result.millis,
            output: hints::without_advice(&done.result.text),
        })
    }

    async fn tasks(&self) -> Result<Vec<Proven>> {
        let Some(board) = self.steps.scope.board.current()? else { return Ok(Vec::new()) };
        let cards = check::view(&board, &self.steps.scope).await?.0.cards.into_iter();
        let proven = cards.map(|card| Proven {
            id: card.task.id,
            subject: card.task.subject,
            status: card.status,
            check: card.task.check.map(|check| check.command),
        });
        Ok(proven.collect())
    }

    /// Its paths, its message, its title and its body.
    async fn describe(&self, plan: &mut Plan, options: &Options) -> Result<()> {
        let names = |listing: String| Vec::from_iter(listing.split_terminator('\0').map(String::from));
        plan.paths = names(self.diff(&plan.tree, &["--name-only", "-z"]).await?);
        let uncommitted = names(self.git.diff(&self.head, &plan.tree, &["--name-only", "-z"], &[]).await?);
        let subjects = self
            .git
            .run(&[
                "rev-list",
                "--reverse",
                "--no-merges",
                "--no-commit-header",
                "--format=%s",
                &format!("{}..{}", self.base.commit, self.head),
            ])
            .await?;
        let given =
            |text: &Option<String>| text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(String::from);
        let first_line = |text: &str| text::headline(text.lines().next().unwrap_or_default(), LONGEST_TITLE);
        let title = given(&options.title)
            .or(self.record.goal.clone())
            .or(subjects.lines().next().map(String::from))
            .map(|title| first_line(&title));
        let message = given(&options.message).or(title.clone().filter(|_| subjects.is_empty()));
        let message = message.unwrap_or_else(|| format!("Update {}", text::some_of(&uncommitted, 3)));
        let (prefix, title) = (self.base.contract.title_prefix.trim(), title.unwrap_or_else(|| first_line(&message)));
        plan.title = if title.starts_with(prefix) { title } else { format!("{prefix} {title}") };
        plan.message = (!uncommitted.is_empty()).then_some(message);
        plan.body = given(&options.body).or(self.record.goal.clone()).unwrap_or_default();
        Ok(())
    }

    async fn inspect(&self, plan: &mut Plan, options: &Options) -> Result<()> {
        let (scope, protected) = (&self.steps.scope, self.base.contract.protected()?);
        if plan.paths.is_empty() {
            plan.block("no_changes", format!("nothing differs from {}", self.base.branch));
        }
        plan.protected = plan.paths.iter().filter(|path| protected.is_match(path)).cloned().collect();
        if !plan.protected.is_empty() && !options.allow_protected {
            let paths = text::some_of(&plan.protected, MOST_NAMED);
            plan.block(
                "protected_path",
                format!("protected paths have changed: {paths}. Put them back, or add --allow-protected"),
            );
        }
        let range = [Some(self.base.commit.as_str()), Some(&plan.tree)];
        let mut scan = Scan::of_commits(&scope.paths.workspace, scope.secrets.clone(), range, &self.head).await?;
        let words = [plan.message.as_deref().unwrap_or_default(), &plan.title, &plan.body].join("\n");
        scan.look_at_message(&words, &scope.secrets);
        if !scan.unread.is_empty() {
            let paths = text::some_of(&scan.unread, MOST_NAMED);
            plan.block(
                "scan_incomplete",
                format!("these are over 100 MB, too large to scan for secrets: {paths}. Keep them out of every commit"),
            );
        }
        if !scan.findings.is_empty() && !options.allow_secret_match {
            let lines = Vec::from_iter(scan.findings.iter().take(MOST_NAMED).map(Finding::describe)).join("\n  ");
            let count = text::count(scan.findings.len(), "secret");
            let advice = "Take each out, of its commit too, since a later commit does not hide it. If none is real, add --allow-secret-match";
            plan.block("secret", format!("{count} would be published:\n  {lines}\n{advice}"));
        }
        plan.secrets = scan.findings;
        Ok(())
    }
}

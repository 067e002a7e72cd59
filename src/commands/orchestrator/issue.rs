//! `kitty orchestrator issue`. Each command only changes a ticket, so it works with or without the daemon.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;

use super::show;
use crate::commands::{Input, Invocation, LongModel, transcript};
use crate::git::Git;
use crate::orchestrator::local::{Draft, Local};
use crate::orchestrator::workflow::Workflow;
use crate::orchestrator::{self, Direction, Docket, Retry, State, Ticket};
use crate::runtime::Runtime;
use crate::ship::Base;
use crate::util::text;

const BETWEEN_READINGS: Duration = Duration::from_millis(100);

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write an issue for the local tracker
    #[command(aliases = ["new", "init"])]
    Add(Draft),
    /// List issues, with those that wait for you first
    List {
        #[arg(long, alias = "status", value_enum, ignore_case = true)]
        state: Option<State>,
    },
    /// Show one in full
    Show { id: String },
    /// Show the end of its log, and follow that while it is at work
    Tail {
        id: String,
        #[arg(long, short = 'n', value_name = "N", default_value_t = 40)]
        lines: u32,
        /// Go on until it is interrupted
        #[arg(long, short, conflicts_with = "no_follow")]
        follow: bool,
        #[arg(long)]
        no_follow: bool,
    },
    /// Show its agent's whole conversation
    Transcript { id: String },
    /// Show what its branch changes
    Diff { id: String },
    /// Print the folder of its workspace
    Workspace { id: String },
    /// End its run, with no retry
    Stop { id: String },
    /// Set its run down, and free its slot
    Pause { id: String },
    /// Let it go on after a pause or a takeover
    Resume { id: String },
    /// Pause it and open its session; it goes on when you close that
    Takeover { id: String },
    /// Give its agent a hint, which it reads before its next step
    Inject {
        id: String,
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// List the open questions, or answer one
    Clarify {
        id: Option<String>,
        #[arg(requires = "id", conflicts_with = "answer")]
        text: Vec<String>,
        #[arg(long, requires = "id", value_name = "TEXT", allow_hyphen_values = true)]
        answer: Option<String>,
        /// Ask the issue's author now
        #[arg(long, requires = "id", conflicts_with_all = ["answer", "text"])]
        forward_to_author: bool,
        #[arg(long, hide = true)]
        list: bool,
    },
    /// List what reviewers and CI have said that waits for your word, or give that
    Feedback {
        id: String,
        /// Have its agent deal with it
        #[arg(long, conflicts_with = "dismiss")]
        approve: bool,
        #[arg(long)]
        dismiss: bool,
        #[arg(long, hide = true)]
        list: bool,
    },
    /// Show its report and its changes, or give your verdict
    Review {
        id: String,
        #[arg(long, conflicts_with = "reject")]
        approve: bool,
        /// Send it back, with what is to change
        #[arg(long, value_name = "FEEDBACK", allow_hyphen_values = true)]
        reject: Option<String>,
    },
    /// Run it again
    Retry {
        id: String,
        // It takes the place of the global option, which a retry has no use for.
        #[arg(long, value_name = "HOW", value_parser = ["followup", "reset", "unblock"], default_value = "followup")]
        mode: String,
        /// What its agent is to do
        #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
        message: Option<String>,
        #[command(flatten)]
        model: LongModel,
    },
}

pub(super) async fn run(
    command: Command,
    runtime: &Runtime,
    docket: &Docket,
    file: &Path,
    call: &mut Invocation<'_>,
) -> Result<()> {
    if !matches!(command, Command::Add(_))
        && docket.post.holder().is_none()
        && docket.workflow_file().is_none_or(|own| own == file)
    {
        // Whatever is wrong with the workflow is for `server start` to say.
        if let Some(workflow) = Workflow::load(file, &runtime.config).ok().filter(Workflow::is_local) {
            let faults = orchestrator::take_in_files(docket, &runtime.config, file, &workflow).await;
            faults
                .unwrap_or_else(|error| vec![format!("{error:#}")])
                .iter()
                .try_for_each(|fault| call.remark(fault))?;
        }
    }
    let (id, direction) = match command {
        Command::Add(draft) => return add(&draft, runtime, docket, file, call).await,
        Command::List { state } => return show::list(docket, |one| state.is_none_or(|state| one.state == state), call),
        Command::Show { id } | Command::Feedback { id, approve: false, dismiss: false, .. } => {
            return show::one(docket, &id, call);
        }
        Command::Tail { id, lines, follow, no_follow } => {
            return tail(docket, &id, lines, (!no_follow).then_some(follow), call).await;
        }
        Command::Transcript { id } => return print_transcript(runtime, &docket.named(&id)?, call),
        Command::Diff { id } => return diff(runtime, &docket.named(&id)?, file, call).await,
        Command::Workspace { id } => {
            let folder = folder_of(&docket.named(&id)?)?.display().to_string();
            return call.report(&json!({ "path": folder }), || folder.clone());
        }
        Command::Review { id, approve: false, reject: None } if call.json => return show::one(docket, &id, call),
        Command::Review { id, approve: false, reject: None } => {
            show::one(docket, &id, call)?;
            return diff(runtime, &docket.named(&id)?, file, call).await;
        }
        Command::Takeover { .. } => bail!("a takeover needs the workbench"),
        Command::Clarify { id, forward_to_author: true, .. } => (id.unwrap_or_default(), Direction::ForwardToAuthor),
        Command::Clarify { id: Some(id), text, answer, .. } if answer.is_some() || !text.is_empty() => {
            (id, Direction::Answer { text: answer.unwrap_or(text.join(" ")) })
        }
        Command::Clarify { id, .. } => return show::questions(docket, id.as_deref(), call),
        Command::Stop { id } => (id, Direction::Stop),
        Command::Pause { id } => (id, Direction::Pause),
        Command::Resume { id } => (id, Direction::Resume),
        Command::Inject { id, text } => (id, Direction::Inject { text: text.join(" ") }),
        Command::Feedback { id, approve: true, .. } => (id, Direction::ApproveFeedback),
        Command::Feedback { id, .. } => (id, Direction::DismissFeedback),
        Command::Review { id, reject: Some(text), .. } => (id, Direction::Reject { text }),
        Command::Review { id, .. } => (id, Direction::Approve),
        Command::Retry { id, mode, message, .. } => {
            let mode = <Retry as clap::ValueEnum>::from_str(&mode, true).map_err(anyhow::Error::msg)?;
            (id, Direction::Retry { mode, text: message })
        }
    };
    let halts = matches!(direction, Direction::Stop | Direction::Pause);
    let ticket = docket.direct(&id, direction)?;
    if halts {
        docket.until_let_go(&ticket.issue.id).await?;
    }
    let idle = if ticket.state() == State::Queued && docket.post.holder().is_none() { NO_DAEMON } else { "" };
    call.report(&ticket.summary(), || format!("Issue {} is {}.{idle}", ticket.issue.id, ticket.state().name()))
}

const NO_DAEMON: &str = " The daemon is not running; `kitty orchestrator server start` starts it.";

async fn add(draft: &Draft, runtime: &Runtime, docket: &Docket, file: &Path, call: &mut Invocation<'_>) -> Result<()> {
    let workflow = Workflow::load(file, &runtime.config)?;
    ensure!(workflow.is_local(), "this workflow's tracker is {}; write the issue there", workflow.tracker.kind);
    let other = docket.workflow_file().filter(|own| own != file);
    other.iter().try_for_each(|own| {
        bail!("this project's issues are those of {}; start the daemon with this workflow first", own.display())
    })?;
    let local = Local { folder: workflow.issues_folder(file) };
    let id = local.add(draft, |id| Ok(docket.find(id)?.is_some()))?;
    let faults = orchestrator::take_in_files(docket, &runtime.config, file, &workflow).await?;
    docket.post.ring();
    let path = call.paths.show(&local.folder.join(format!("{id}.md")));
    let ticket = docket.find(&id)?;
    let remark = match &ticket {
        None if faults.is_empty() => " The workflow's labels or assignee leave it out.",
        _ if docket.post.holder().is_none() => NO_DAEMON,
        _ => "",
    };
    let mut data = ticket.map_or(Ok(json!({ "id": id })), |ticket| serde_json::to_value(ticket.summary()))?;
    data["file"] = path.as_str().into();
    call.report(&data, || format!("Added issue {id}, as {path}.{remark}"))
}

/// `follows` is whether it goes on even once the issue is at rest, and `None` not to wait at all.
async fn tail(
    docket: &Docket,
    name: &str,
    mut most: u32,
    follows: Option<bool>,
    call: &mut Invocation<'_>,
) -> Result<()> {
    let mut last = 0;
    loop {
        let ticket = docket.named(name)?;
        for line in docket.lines(&ticket.issue.id, last, std::mem::replace(&mut most, u32::MAX))? {
            last = line.number;
            call.report(&line, || line.shown())?;
        }
        call.out.flush()?;
        let is_moving = (ticket.is_out() || ticket.state() == State::Queued) && docket.post.holder().is_some();
        if call.input == Input::None || !follows.is_some_and(|always| always || is_moving) {
            return Ok(());
        }
        tokio::time::sleep(BETWEEN_READINGS).await;
    }
}

fn print_transcript(runtime: &Runtime, ticket: &Ticket, call: &mut Invocation<'_>) -> Result<()> {
    runtime.replay(&ticket.session_here(runtime)?.id, |record| match transcript::markdown(&record.entry) {
        _ if call.json => call.report(record, String::new),
        Some(words) => call.say(&words).and_then(|()| call.say("")),
        None => Ok(()),
    })
}

fn folder_of(ticket: &Ticket) -> Result<PathBuf> {
    let site = ticket.site.as_ref().with_context(|| format!("issue {} has no workspace yet", ticket.issue.id))?;
    match &site.worker {
        _ if site.folder.is_dir() => Ok(site.folder.clone()),
        Some(worker) => {
            bail!("its workspace is {} on {worker}; its branch is {}", site.folder.display(), ticket.branch)
        }
        None => bail!("its workspace has been removed; its work is on the branch {}", ticket.branch),
    }
}

/// With what is not yet committed, while its workspace is there.
async fn diff(runtime: &Runtime, ticket: &Ticket, file: &Path, call: &mut Invocation<'_>) -> Result<()> {
    let (config, folder) = (&runtime.config, folder_of(ticket));
    let git = Git::at(folder.as_ref().unwrap_or(&config.paths.workspace));
    let own = format!("refs/heads/{}", ticket.branch);
    let tip = match git.commit_of(&own).await? {
        Some(tip) => tip,
        None => bail!(
            "its branch is not here. {}",
            ticket.pull.as_ref().map_or("No work has begun".into(), |pull| format!("See {}", pull.url))
        ),
    };
    let wanted = Workflow::load(file, config).ok().and_then(|workflow| workflow.workspace.base_branch);
    let remote = crate::ship::Remote::find(&git, config, None, None).await?.filter(|_| !ticket.issue.url.is_empty());
    let fork =
        git.run(&["merge-base", &Base::find(&git, remote.as_ref(), wanted.as_deref()).await?.commit, &tip]).await?;
    if fork == tip && ticket.state().is_shipped() {
        return call.report(&json!({ "diff": "" }), || format!("{} is merged.", ticket.branch));
    }
    // What is approved is the branch, and not what may lie about in its workspace.
    let tree =
        if folder.is_ok() && !ticket.state().is_shipped() { git.present_tree(&config.paths.home).await? } else { tip };
    let diff = git.diff(&fork, &tree, &["--stat", "--patch", "--find-renames"], &[]).await?;
    let diff = config.secrets.redact(&diff);
    // Nothing may be hidden from someone who is to judge it.
    call.report(&json!({ "diff": diff }), || {
        if diff.is_empty() { "Nothing is changed.".into() } else { text::escaped(&diff.replace("\r\n", "\n")) }
    })
}

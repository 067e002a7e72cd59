//! `kitty review`: the flow of that name, for a plan, the working tree or a branch.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;

use super::Due;
use crate::board::{Author, Plan, Run, Scope, Task, words};
use crate::commands::Invocation;
use crate::config::{self, Config, Key};
use crate::flow::{Flow, Order};
use crate::git::{Git, Layout};
use crate::runtime::flows::reviews_of;
use crate::ship::{Base, Remote};
use crate::util::{fs, text};

pub const FLOW: &str = "review";
pub const OF_A_PLAN: &str =
    "Would this plan work, and does it leave anything out? Check what it assumes against the code.";
pub const OF_CHANGES: &str = "Is this change right, complete and tested?";

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// What to look at above all
    #[arg(value_name = "FOCUS")]
    task: Vec<String>,
    /// Review this document, and not the uncommitted changes [default: the newest in plans_folder]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = ".", conflicts_with_all = ["branch", "base"])]
    plan: Option<PathBuf>,
    /// Review all that this branch adds to its base
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    branch: Option<String>,
    /// The same, against this branch or commit
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// The most reviews; with 1, nothing is changed [default: review_rounds, or 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    rounds: Option<u8>,
    /// Save the rounds as Markdown
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print the rounds of the latest review, as Markdown
    History {
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
    },
}

pub async fn run(
    Args { command, task, plan, branch, base, rounds, save }: Args,
    call: &mut Invocation<'_>,
) -> Result<Option<Due>> {
    let (runtime, mut order) = (call.runtime()?, Order { rounds, ..Order::default() });
    let located = |path: &Path| config::expand(path, &runtime.config.paths.folder);
    if let Some(Command::History { save }) = command {
        let (plan, task, rounds) = runtime.latest_review()?.context("there has been no review here")?;
        return match save {
            Some(file) => save_history(&plan, &located(&file))
                .and_then(|()| call.report(&json!({ "saved": file }), || format!("Saved {}.", file.display()))),
            None => call.report(&rounds, || markdown(&plan, &task, &rounds)),
        }
        .map(|()| None);
    }
    let names_file =
        task.len() == 1 && task[0].ends_with(".md") && located(task[0].as_ref()).is_file() && plan.is_none();
    let (plan, focus) = if names_file { (Some(task[0].clone().into()), String::new()) } else { (plan, task.join(" ")) };
    let question = if let Some(file) = plan {
        let (file, folder) = (document(&file, &runtime.config)?, runtime.board(None)?);
        order.documents = folder.origin(Author::Person).patterns(&[file.to_string_lossy().into()])?;
        let lack = words::unmatched(
            &Scope::new(&order.documents)?.unmatched(&runtime.history()?.checkpoints.contents()?.into()),
        );
        lack.map_or(Ok(()), |lack| Err(anyhow::anyhow!("{lack}; a verdict must be bound to its file")))?;
        order.name = order.documents.first().cloned();
        format!("{OF_A_PLAN} It is in {}.", order.documents.join(", "))
    } else {
        let (commit, name) = changes(&runtime.config, branch.as_deref(), base.as_deref()).await?;
        (order.base, order.name) = (Some(commit), Some(name));
        OF_CHANGES.into()
    };
    order.goal = if focus.is_empty() { question } else { format!("{question}\n\nAbove all: {focus}") };
    let due = super::launch(&Flow::load(&call.paths, FLOW)?, &order, call).await?;
    Ok(due.map(|due| Due { history: save.as_deref().map(located), ..due }))
}

pub fn plans_folder(config: &Config) -> PathBuf {
    config.paths.workspace.join(config.value::<String>(Key::PlansFolder).unwrap_or("docs/plans".into()))
}

fn document(wanted: &Path, config: &Config) -> Result<PathBuf> {
    let folder = plans_folder(config);
    if wanted == Path::new(".") {
        let plans = fs::sorted_entries(&folder).into_iter().filter(|file| file.is_file());
        let newest = plans.max_by_key(|file| file.metadata().and_then(|about| about.modified()).ok());
        return newest.with_context(|| format!("there is no plan in {}; name a file", config.paths.show(&folder)));
    }
    let places =
        [config::expand(wanted, &config.paths.folder), folder.join(wanted), folder.join(wanted).with_extension("md")];
    places.into_iter().find(|file| file.is_file()).with_context(|| format!("there is no file {}", wanted.display()))
}

/// The commit that they are from, and a name for them.
async fn changes(config: &Config, branch: Option<&str>, base: Option<&str>) -> Result<(String, String)> {
    let git = Git::at(&config.paths.workspace);
    let own = Layout::of(&config.paths.workspace)
        .context("this is no Git repository, so only a document can be reviewed; give --plan")?
        .branch();
    if let Some(other) = branch.filter(|name| !name.is_empty() && Some(*name) != own.as_deref()) {
        bail!(
            "{other} is not checked out here. `kitty checkout {other}` gives it a worktree, and --base names what to compare with"
        );
    }
    let (since, name) = match (base, branch) {
        (Some(base), _) => (git.ask(&["merge-base", "--end-of-options", base, "HEAD"]).await?, own),
        (None, Some(_)) => {
            (Base::find(&git, Remote::find(&git, config, None, None).await?.as_ref(), None).await?.fork, own)
        }
        (None, None) => (git.commit_of("HEAD").await?, None),
    };
    let since = since.context("there is no commit to compare with; check the base's name, or make a first commit")?;
    let is_same =
        git.run(&["rev-parse", &format!("{since}^{{tree}}")]).await? == git.present_tree(&config.paths.home).await?;
    ensure!(
        !is_same,
        "there are no changes to review{}",
        if name.is_none() { "; --branch takes in what is committed" } else { "" }
    );
    Ok((since, name.unwrap_or("the working tree".into())))
}

pub fn save_history(plan: &Plan, file: &Path) -> Result<()> {
    let Some((task, rounds)) = reviews_of(plan)? else { return Ok(()) };
    let saved = std::fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| fs::replace(file, markdown(plan, &task, &rounds).as_bytes(), fs::SHARED));
    saved.with_context(|| format!("cannot save {}", file.display()))
}

pub fn markdown(plan: &Plan, task: &Task, rounds: &[Run]) -> String {
    let mut page = format!("# {}\n\n{}\n", plan.heading.name, text::both_ends(&task.description, 4000));
    for (Run { at, output, review, .. }, number) in rounds.iter().zip(1..) {
        let reply = review.as_ref().and_then(|review| review.replying_to.as_ref());
        let reply =
            reply.map(|words| format!("The author said:\n\n> {}\n\n", words.replace('\n', "\n> "))).unwrap_or_default();
        write!(
            page,
            "\n## Round {number}, {}\n\n{reply}{}\n",
            at.strftime("%F %R UTC"),
            output.replacen("\n- ", "\n\n- ", 1)
        )
        .ok();
    }
    page
}

//! `kitty forge`: a project's issues and pull requests, the same on every forge.

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

use crate::commands::{Invocation, table};
use crate::config::Config;
use crate::forge::{self, Api, Comment, Forge, IssueId, Place, PullNumber, Thread};
use crate::git::{Git, Layout};
use crate::ship::{Remote, ci};
use crate::util::text;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// OWNER/NAME or FORGE:OWNER/NAME [default: this repository's]
    #[arg(long, short, global = true)]
    project: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the open issues
    Issues {
        /// Only those with this label
        #[arg(long, short)]
        label: Vec<String>,
    },
    /// Show an issue with its comments
    Issue { id: String },
    /// List the open pull requests
    Pulls,
    /// Show a pull request with its comments and reviews
    Pull { number: u64 },
    /// Comment on an issue or a pull request
    Comment {
        id: String,
        text: String,
        /// The id is a pull request's
        #[arg(long)]
        pull: bool,
    },
    /// Add a label to an issue
    Label {
        id: String,
        label: String,
        /// Take it off instead
        #[arg(long)]
        remove: bool,
    },
    /// Say what someone may do in the project: none, read, write or admin
    Rights { user: String },
}

/// The project of this repository's remote.
pub async fn place_here(config: &Config) -> Result<Place> {
    let (workspace, git) = (&config.paths.workspace, Git::at(&config.paths.workspace));
    let remote = if Layout::of(workspace).is_some() { Remote::find(&git, config, None, None).await? } else { None };
    let remote = remote.context("there is no repository with a remote here; name a project")?;
    remote.place.clone().with_context(|| remote.why_no_forge())
}

async fn open(config: &Config, project: Option<&str>) -> Result<Arc<dyn Forge>> {
    let place = if let Some(name) = project { Place::named(config, name)? } else { place_here(config).await? };
    Api::new(config, place).await.map(forge::open)
}

pub async fn run(Args { project, command }: Args, call: &mut Invocation<'_>) -> Result<()> {
    let config = call.config()?;
    let (forge, secrets) = (open(&config, project.as_deref()).await?, &config.secrets);
    let issue_id = |id: &str| IssueId(id.trim_start_matches('#').into());
    let whole = |title: &str, about: &str, body: &str, comments: &[Comment]| {
        format!(
            "{}\n{about}\n\n{}{}",
            text::headline(title, 200),
            body.trim(),
            String::from_iter(comments.iter().map(|comment| format!("\n\n{}", ci::describe(comment))))
        )
    };
    let listing = |rows: Vec<[String; 3]>| if rows.is_empty() { "There are none.".into() } else { table(rows) };
    match command {
        Command::Issues { label } => {
            let issues = forge.issues(&label).await?;
            call.report_redacted(secrets, &issues, || {
                listing(
                    issues
                        .iter()
                        .map(|issue| [issue.id.0.clone(), text::headline(&issue.title, 80), issue.labels.join(", ")])
                        .collect(),
                )
            })
        }
        Command::Pulls => {
            let pulls = forge.pulls(None).await?;
            call.report_redacted(secrets, &pulls, || {
                listing(
                    pulls
                        .iter()
                        .map(|pull| [pull.number.to_string(), text::headline(&pull.title, 80), pull.branch.clone()])
                        .collect(),
                )
            })
        }
        Command::Issue { id } => {
            let (id, thread) = (issue_id(&id), Thread::Issue(issue_id(&id)));
            let (issue, comments) = tokio::try_join!(forge.issue(&id), forge.comments(&thread))?;
            call.report_redacted(secrets, &json!({ "issue": issue, "comments": comments }), || {
                whole(
                    &issue.title,
                    &format!("{}, by {}: {}", issue.state.name(), issue.author, issue.url),
                    &issue.body,
                    &comments,
                )
            })
        }
        Command::Pull { number } => {
            let thread = Thread::Pull(PullNumber(number));
            let (pull, comments) = tokio::try_join!(forge.pull(PullNumber(number)), forge.comments(&thread))?;
            call.report_redacted(secrets, &json!({ "pull": pull, "comments": comments }), || {
                let about = format!(
                    "{}, by {}, from {} for {}: {}",
                    pull.state.name(),
                    pull.author,
                    pull.branch,
                    pull.target,
                    pull.url
                );
                whole(&pull.title, &about, &pull.body, &comments)
            })
        }
        Command::Comment { id, text, pull } => {
            let thread = if pull {
                Thread::Pull(PullNumber(id.parse().context("a pull request's id is a number")?))
            } else {
                Thread::Issue(issue_id(&id))
            };
            forge.comment(&thread, &text).await?;
            call.report(&json!({ "commented": id }), || "Commented.".into())
        }
        Command::Label { id, label, remove } => {
            if remove {
                forge.remove_label(&issue_id(&id), &label).await
            } else {
                forge.add_label(&issue_id(&id), &label).await
            }?;
            call.report(&json!({ "label": label, "removed": remove }), || {
                format!("{} {label}.", if remove { "Removed" } else { "Added" })
            })
        }
        Command::Rights { user } => {
            let rights = json!(forge.rights(&user).await?);
            call.report(&rights, || text::of_json(&rights))
        }
    }
}

/// For `doctor`: each of the person's forges, and this repository's, with how it stands.
pub async fn examine(config: &Config, offline: bool) -> Vec<Result<(String, bool)>> {
    let here = place_here(config).await.ok();
    let others =
        config.forges.iter().filter(|site| site.is_named && here.as_ref().is_none_or(|here| here.site.url != site.url));
    let places =
        Vec::from_iter(others.map(|site| Place { site: site.clone(), project: String::new() }).chain(here.clone()));
    let examine = async |place: Place| {
        let (name, has_project) = (format!("{} at {}", place.site.name, place.site.url), !place.project.is_empty());
        let forge = forge::open(Api::new(config, place).await?);
        let site = &forge.api().place.site;
        let missing = site.tokens().find(|token| token.value.is_none());
        if let Some(token) = missing.filter(|_| offline || site.read_token.value.is_none()) {
            return Ok((format!("{name} has no token; set {}", token.variable), false));
        } else if offline {
            return Ok((format!("{name}, with {}", site.read_token.variable), true));
        }
        let user = forge.whoami().await?;
        let project =
            if has_project { format!(", who can read {}", forge.project().await?.path) } else { String::new() };
        forge.api().try_write_token().await?;
        let lack = missing.map(|token| format!(", but {} is not set", token.variable)).unwrap_or_default();
        Ok((format!("{name} knows you as {user}{project}{lack}"), missing.is_none()))
    };
    futures_util::future::join_all(places.into_iter().map(examine)).await
}

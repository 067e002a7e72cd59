//! Forges: issues, pull requests, reviews and CI, behind one trait.
//!
//! Most of their APIs descend from GitHub's, so the trait's own methods speak that, and each forge overrides where it differs.

mod api;
mod gitea;
mod gitee;
mod github;
mod gitlab;
mod model;
mod place;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use api::Api;
use async_trait::async_trait;
use base64::Engine;
pub use model::*;
pub use place::{Place, git_for};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::config::forges::Kind;
use crate::util::text::percent_encoded as encoded;

/// No list is read beyond this.
pub const MOST: usize = 5000;
pub const MOST_PIPELINES: usize = 20;

pub fn open(api: Api) -> Arc<dyn Forge> {
    match api.place.site.kind {
        Kind::GitHub => Arc::new(github::GitHub(api)),
        Kind::GitLab => Arc::new(gitlab::GitLab(api)),
        Kind::Gitea | Kind::Forgejo => Arc::new(gitea::Gitea(api)),
        Kind::Gitee | Kind::GitCode => Arc::new(gitee::Gitee(api)),
    }
}

/// One project on one forge. There is no way in it to merge or to approve.
#[async_trait]
pub trait Forge: Send + Sync {
    fn api(&self) -> &Api;

    /// Where the project is in the API.
    fn root(&self) -> String {
        format!("/repos/{}", self.api().place.project)
    }

    fn comments_path(&self, thread: &Thread) -> String {
        format!("{}/issues/{}/comments", self.root(), encoded(&thread.number()))
    }

    fn pull_path(&self, number: PullNumber) -> String {
        format!("{}/pulls/{number}", self.root())
    }

    /// Where Git finds its commits, even if they are from a fork.
    fn pull_ref(&self, number: PullNumber) -> String {
        format!("refs/pull/{number}/head")
    }

    /// For a forge that opens and updates pull requests as part of a push.
    fn push_options(&self, _title: Option<&str>, _body: Option<&str>, _target: &str) -> Option<Vec<String>> {
        None
    }

    async fn whoami(&self) -> Result<String> {
        required(&self.api().get("/user").await?, &["/login", "/username"])
    }

    async fn project(&self) -> Result<Project> {
        Project::of(&self.api().get(&self.root()).await?)
    }

    async fn projects(&self) -> Result<Vec<Project>> {
        self.api().list("/user/repos", MOST).await?.iter().map(Project::of).collect()
    }

    async fn rights(&self, user: &str) -> Result<Rights> {
        rights_as_collaborator(self, user).await
    }

    /// The open ones that have all of these labels.
    async fn issues(&self, labels: &[String]) -> Result<Vec<Issue>> {
        issues_among(
            self.api().list(&format!("{}/issues?state=open{}", self.root(), label_filter(labels)), MOST).await?,
            labels,
        )
    }

    async fn issue(&self, id: &IssueId) -> Result<Issue> {
        Issue::of(&self.api().get(&format!("{}/issues/{}", self.root(), encoded(&id.0))).await?)
    }

    async fn add_label(&self, id: &IssueId, label: &str) -> Result<()> {
        let path = format!("{}/issues/{}/labels", self.root(), encoded(&id.0));
        self.api().write(Method::POST, &path, json!({ "labels": [label] })).await.map(drop)
    }

    /// One that it does not have is no error.
    async fn remove_label(&self, id: &IssueId, label: &str) -> Result<()> {
        if self.issue(id).await?.has_label(label) {
            let path = format!("{}/issues/{}/labels/{}", self.root(), encoded(&id.0), encoded(label));
            self.api().write(Method::DELETE, &path, Value::Null).await?;
        }
        Ok(())
    }

    /// Who last put this label on it. `None` if the forge does not say.
    async fn labeller(&self, id: &IssueId, label: &str) -> Result<Option<String>> {
        let (history, field, added) = match self.api().kind() {
            Kind::GitHub => ("events", "/event", "labeled"),
            Kind::GitLab => ("resource_label_events", "/action", "add"),
            Kind::Gitea | Kind::Forgejo => ("timeline", "/body", "1"),
            Kind::Gitee | Kind::GitCode => return Ok(None),
        };
        let events = self.api().list(&format!("{}/issues/{}/{history}", self.root(), encoded(&id.0)), MOST).await?;
        let is_it = |event: &&Value| {
            text(event, &[field]) == added && text(event, &["/label/name"]).eq_ignore_ascii_case(label)
        };
        Ok(events.iter().rfind(is_it).map(|event| text(event, &["/actor/login", "/user/login", "/user/username"])))
    }

    /// The open issues that the forge has it waiting for, each by its number.
    async fn blockers(&self, id: &IssueId) -> Result<Vec<IssueId>> {
        let links = match self.api().kind() {
            Kind::GitHub => "dependencies/blocked_by",
            Kind::GitLab => "links",
            Kind::Gitea | Kind::Forgejo => "dependencies",
            Kind::Gitee | Kind::GitCode => return Ok(Vec::new()),
        };
        let mut linked =
            self.api().list_if_there(&format!("{}/issues/{}/{links}", self.root(), encoded(&id.0)), 100).await?;
        linked.retain(|link| link["link_type"].is_null() || link["link_type"] == "is_blocked_by");
        let issues = linked.iter().map(Issue::of).collect::<Result<Vec<_>>>()?;
        Ok(issues.into_iter().filter(|issue| issue.state == State::Open).map(|issue| issue.id).collect())
    }

    /// Oldest first. A pull request's include its reviews, and the comments on its lines.
    async fn comments(&self, thread: &Thread) -> Result<Vec<Comment>> {
        let mut all = self.api().list(&self.comments_path(thread), MOST).await?;
        if let Thread::Pull(number) = thread {
            all.extend(self.reviews(*number).await?);
        }
        let mut comments =
            all.iter().filter(|comment| comment["system"] != true).map(Comment::of).collect::<Result<Vec<_>>>()?;
        comments.retain(|comment| comment.verdict.is_some() || !comment.body.is_empty());
        comments.sort_by_key(|comment| comment.at);
        Ok(comments)
    }

    /// Whatever of those a forge keeps apart from its plain comments.
    async fn reviews(&self, _number: PullNumber) -> Result<Vec<Value>> {
        Ok(Vec::new())
    }

    async fn comment(&self, thread: &Thread, body: &str) -> Result<()> {
        self.api().write(Method::POST, &self.comments_path(thread), json!({ "body": body })).await.map(drop)
    }

    async fn pull(&self, number: PullNumber) -> Result<Pull> {
        Pull::of(&self.api().get(&self.pull_path(number)).await?)
    }

    /// The open ones. Given a head, a forge that can leaves out the others.
    async fn pulls(&self, _head: Option<&Head>) -> Result<Vec<Pull>> {
        self.api().list(&format!("{}/pulls?state=open", self.root()), MOST).await?.iter().map(Pull::of).collect()
    }

    async fn create_pull(&self, head: &Head, target: &str, title: &str, body: &str) -> Result<Pull> {
        let mut fields = json!({ "base": target, "title": title, "body": body });
        head.add_to(&mut fields, self.api().kind());
        Pull::of(&self.api().write(Method::POST, &format!("{}/pulls", self.root()), fields).await?)
    }

    async fn update_pull(&self, number: PullNumber, title: &str, body: &str) -> Result<()> {
        self.api()
            .write(Method::PATCH, &self.pull_path(number), json!({ "title": title, "body": body }))
            .await
            .map(drop)
    }

    async fn close_pull(&self, number: PullNumber) -> Result<()> {
        let (method, change) = match self.api().kind() {
            Kind::GitLab => (Method::PUT, json!({ "state_event": "close" })),
            _ => (Method::PATCH, json!({ "state": "closed" })),
        };
        self.api().write(method, &self.pull_path(number), change).await.map(drop)
    }

    async fn diff(&self, number: PullNumber) -> Result<String> {
        Ok(as_diff(&self.api().list(&format!("{}/files", self.pull_path(number)), MOST).await?))
    }

    /// Newest first.
    async fn pipelines(&self, of: &Revision) -> Result<Vec<Pipeline>> {
        let path = format!("{}/actions/runs?{}", self.root(), of.query("head_sha", "branch"));
        self.api().list_if_there(&path, MOST_PIPELINES).await?.iter().map(Pipeline::of).collect()
    }

    async fn jobs(&self, pipeline: &str) -> Result<Vec<Job>> {
        let path = format!("{}/actions/runs/{}/jobs", self.root(), encoded(pipeline));
        self.api().list(&path, MOST).await?.iter().map(Job::of).collect()
    }

    /// What services outside the forge have said of a commit.
    async fn statuses(&self, _commit: &str) -> Result<Vec<Job>> {
        Ok(Vec::new())
    }

    /// Its end, as the forge gives it.
    async fn log(&self, _pipeline: &str, job: &str) -> Result<String> {
        self.api().tail(&format!("{}/actions/jobs/{}/logs", self.root(), encoded(job))).await
    }

    /// Every file and folder.
    async fn tree(&self, revision: &str) -> Result<Vec<String>> {
        let path = format!("{}/git/trees/{}?recursive=1", self.root(), encoded(revision));
        Ok(self.api().list(&path, 4 * MOST).await?.iter().map(tree_entry).collect())
    }

    async fn file(&self, path: &str, revision: &str) -> Result<Vec<u8>> {
        let path = Vec::from_iter(path.split('/').map(encoded)).join("/");
        contents_of(&self.api().get(&format!("{}/contents/{path}?ref={}", self.root(), encoded(revision))).await?)
    }

    /// Each as a path and an excerpt. `None` if this forge's API cannot search.
    async fn search(&self, _words: &str) -> Result<Option<Vec<String>>> {
        Ok(None)
    }
}

impl dyn Forge {
    /// One that has been deleted or moved is not.
    pub async fn is_open(&self, id: &IssueId) -> Result<bool> {
        let asked = api::unless_refused(self.issue(id).await, StatusCode::NOT_FOUND);
        match api::unless_refused(asked, StatusCode::GONE)?.flatten() {
            Some(issue) => Ok(issue.state == State::Open),
            // A token that has lost its rights gets the same answer.
            None => self.project().await.map(|_| false),
        }
    }

    pub async fn open_pull(&self, head: &Head) -> Result<Option<Pull>> {
        Ok(self.pulls(Some(head)).await?.into_iter().find(|pull| pull.is_from(head)))
    }
}

async fn rights_as_collaborator(forge: &(impl Forge + ?Sized), user: &str) -> Result<Rights> {
    let found = forge.api().find(&format!("{}/collaborators/{}/permission", forge.root(), encoded(user))).await?;
    Ok(found.map(|found| Rights::named(&text(&found, &["/permission"]))).unwrap_or_default())
}

fn label_filter(labels: &[String]) -> String {
    if labels.is_empty() { String::new() } else { format!("&labels={}", encoded(&labels.join(","))) }
}

/// Some forges list pull requests as issues, and some pass over a label that they do not know.
fn issues_among(listed: Vec<Value>, labels: &[String]) -> Result<Vec<Issue>> {
    let mut issues =
        listed.iter().filter(|issue| issue["pull_request"].is_null()).map(Issue::of).collect::<Result<Vec<_>>>()?;
    issues.retain(|issue| labels.iter().all(|label| issue.has_label(label)));
    Ok(issues)
}

fn as_diff(files: &[Value]) -> String {
    let section = |file: &Value| {
        let new = text(file, &["/new_path", "/filename"]);
        let old = text(file, &["/old_path", "/patch/old_path", "/previous_filename", "/filename"]);
        let lines = text(file, &["/diff", "/patch/diff", "/patch"]);
        format!(
            "--- a/{old}\n+++ b/{new}\n{}\n",
            if lines.is_empty() { "[binary, or too large]" } else { lines.trim_end() }
        )
    };
    files.iter().map(section).collect()
}

fn tree_entry(entry: &Value) -> String {
    text(entry, &["/path"]) + if entry["type"] == "tree" { "/" } else { "" }
}

fn contents_of(file: &Value) -> Result<Vec<u8>> {
    ensure!(file["encoding"] == "base64", "that is a folder, or a file that is too large for the forge to send");
    let encoded = text(file, &["/content"]).replace(['\n', '\r'], "");
    base64::engine::general_purpose::STANDARD.decode(encoded).context("the forge sent something that is not Base64")
}

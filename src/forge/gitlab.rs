//! GitLab, hosted or not.

use anyhow::Result;
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Api, Forge, Head, Issue, IssueId, Job, MOST, MOST_PIPELINES, Pipeline, Project, Pull, PullNumber, Revision, Rights,
    Thread,
};
use super::{as_diff, contents_of, encoded, issues_among, label_filter, text, tree_entry};

pub struct GitLab(pub Api);

impl GitLab {
    async fn change_labels(&self, id: &IssueId, change: Value) -> Result<()> {
        self.0.write(Method::PUT, &format!("{}/issues/{}", self.root(), encoded(&id.0)), change).await.map(drop)
    }

    /// Such a pipeline runs on a trial merge, and is given here as the commit's own.
    async fn on_merged_results(&self, commit: &str) -> Result<Vec<Value>> {
        let (commits, mut found) = (format!("{}/repository/commits", self.root()), Vec::new());
        let pulls =
            self.0.list_if_there(&format!("{commits}/{}/merge_requests", encoded(commit)), MOST_PIPELINES).await?;
        for pull in pulls.iter().filter(|pull| pull["sha"] == commit) {
            let newest = self.0.list(&format!("{}/pipelines", self.pull_path(Pull::of(pull)?.number)), 1).await?.pop();
            let Some(mut pipeline) = newest.filter(|pipeline| pipeline["sha"] != commit) else { continue };
            let merge = self.0.find(&format!("{commits}/{}", encoded(&text(&pipeline, &["/sha"])))).await?;
            if merge.is_some_and(|merge| merge["parent_ids"][1] == commit) {
                pipeline["sha"] = commit.into();
                found.push(pipeline);
            }
        }
        Ok(found)
    }
}

/// GitLab carries out a line such as `/merge` in a description or a comment. With a mark before it, it is only text.
fn without_commands(body: &str) -> String {
    let line = |line: &str| if line.starts_with('/') { format!("\u{200b}{line}") } else { line.into() };
    Vec::from_iter(body.split(['\n', '\r']).map(line)).join("\n")
}

#[async_trait]
impl Forge for GitLab {
    fn api(&self) -> &Api {
        &self.0
    }

    fn root(&self) -> String {
        format!("/projects/{}", encoded(&self.0.place.project))
    }

    fn comments_path(&self, thread: &Thread) -> String {
        let kind = if matches!(thread, Thread::Pull(_)) { "merge_requests" } else { "issues" };
        format!("{}/{kind}/{}/notes", self.root(), encoded(&thread.number()))
    }

    fn pull_path(&self, number: PullNumber) -> String {
        format!("{}/merge_requests/{number}", self.root())
    }

    fn pull_ref(&self, number: PullNumber) -> String {
        format!("refs/merge-requests/{number}/head")
    }

    fn push_options(&self, title: Option<&str>, body: Option<&str>, target: &str) -> Option<Vec<String>> {
        // It reads `\n` as a new line, and has no way to escape that.
        let body = body.map(|body| {
            without_commands(&body.replace("\r\n", "\n")).replace("\\n", "\\\u{200b}n").replace('\n', "\\n")
        });
        // Unless it is told the project, a fork's request goes to the one that it was forked from.
        let options = ["create".into(), format!("target={target}"), format!("target_project={}", self.0.place.project)];
        let texts = [title.map(|title| format!("title={title}")), body.map(|body| format!("description={body}"))];
        Some(
            options
                .into_iter()
                .chain(texts.into_iter().flatten())
                .map(|option| format!("merge_request.{option}"))
                .collect(),
        )
    }

    async fn projects(&self) -> Result<Vec<Project>> {
        self.0.list("/projects?membership=true&simple=true", MOST).await?.iter().map(Project::of).collect()
    }

    async fn rights(&self, user: &str) -> Result<Rights> {
        let members = self.0.list(&format!("{}/members/all?query={}", self.root(), encoded(user)), MOST).await?;
        let member = members
            .iter()
            .find(|member| text(member, &["/username"]).eq_ignore_ascii_case(user) && member["state"] == "active");
        Ok(match member.and_then(|member| member["access_level"].as_u64()) {
            Some(40..) => Rights::Admin,
            Some(30..) => Rights::Write,
            Some(10..) => Rights::Read,
            _ => Rights::None,
        })
    }

    async fn issues(&self, labels: &[String]) -> Result<Vec<Issue>> {
        issues_among(
            self.0.list(&format!("{}/issues?state=opened{}", self.root(), label_filter(labels)), MOST).await?,
            labels,
        )
    }

    async fn add_label(&self, id: &IssueId, label: &str) -> Result<()> {
        self.change_labels(id, json!({ "add_labels": label })).await
    }

    async fn remove_label(&self, id: &IssueId, label: &str) -> Result<()> {
        self.change_labels(id, json!({ "remove_labels": label })).await
    }

    async fn reviews(&self, number: PullNumber) -> Result<Vec<Value>> {
        let approvals = self.0.find(&format!("{}/approvals", self.pull_path(number))).await?.unwrap_or_default();
        let review = |approval: &Value| json!({ "id": approval["user"]["id"], "author": approval["user"], "state": "APPROVED", "created_at": approval["approved_at"] });
        Ok(approvals["approved_by"].as_array().into_iter().flatten().map(review).collect())
    }

    async fn comment(&self, thread: &Thread, body: &str) -> Result<()> {
        self.0
            .write(Method::POST, &self.comments_path(thread), json!({ "body": without_commands(body) }))
            .await
            .map(drop)
    }

    async fn pulls(&self, head: Option<&Head>) -> Result<Vec<Pull>> {
        let filter = head.map(|head| format!("&source_branch={}", encoded(&head.branch))).unwrap_or_default();
        let mut listed = self.0.list(&format!("{}/merge_requests?state=opened{filter}", self.root()), MOST).await?;
        if let Some(fork) = head.and_then(|head| head.fork.as_ref()) {
            let fork = self.0.get(&format!("/projects/{}", encoded(fork))).await?;
            listed.retain(|pull| pull["source_project_id"] == fork["id"]);
        }
        listed.iter().map(Pull::of).collect()
    }

    async fn create_pull(&self, head: &Head, target: &str, title: &str, body: &str) -> Result<Pull> {
        let fields = json!({
            "source_branch": head.branch,
            "target_branch": target,
            "target_project_id": self.0.get(&self.root()).await?["id"],
            "title": title,
            "description": without_commands(body),
        });
        let source = encoded(head.fork.as_ref().unwrap_or(&self.0.place.project));
        Pull::of(&self.0.write(Method::POST, &format!("/projects/{source}/merge_requests"), fields).await?)
    }

    async fn update_pull(&self, number: PullNumber, title: &str, body: &str) -> Result<()> {
        let fields = json!({ "title": title, "description": without_commands(body) });
        self.0.write(Method::PUT, &self.pull_path(number), fields).await.map(drop)
    }

    async fn diff(&self, number: PullNumber) -> Result<String> {
        Ok(as_diff(&self.0.list(&format!("{}/diffs", self.pull_path(number)), MOST).await?))
    }

    async fn pipelines(&self, of: &Revision) -> Result<Vec<Pipeline>> {
        let path = format!("{}/pipelines?{}", self.root(), of.query("sha", "ref"));
        let mut listed = self.0.list(&path, MOST_PIPELINES).await?;
        if let Revision::Commit(commit) = of {
            listed.splice(..0, self.on_merged_results(commit).await?);
        }
        listed.iter().map(Pipeline::of).collect()
    }

    async fn jobs(&self, pipeline: &str) -> Result<Vec<Job>> {
        self.0
            .list(&format!("{}/pipelines/{}/jobs", self.root(), encoded(pipeline)), MOST)
            .await?
            .iter()
            .map(Job::of)
            .collect()
    }

    async fn log(&self, _pipeline: &str, job: &str) -> Result<String> {
        self.0.tail(&format!("{}/jobs/{}/trace", self.root(), encoded(job))).await
    }

    async fn tree(&self, revision: &str) -> Result<Vec<String>> {
        let path = format!("{}/repository/tree?recursive=true&ref={}", self.root(), encoded(revision));
        Ok(self.0.list(&path, 4 * MOST).await?.iter().map(tree_entry).collect())
    }

    async fn file(&self, path: &str, revision: &str) -> Result<Vec<u8>> {
        contents_of(
            &self
                .0
                .get(&format!("{}/repository/files/{}?ref={}", self.root(), encoded(path), encoded(revision)))
                .await?,
        )
    }

    async fn search(&self, words: &str) -> Result<Option<Vec<String>>> {
        let found = self.0.list(&format!("{}/search?scope=blobs&search={}", self.root(), encoded(words)), 50).await?;
        let line = |hit: &Value| {
            format!("{}:{}: {}", text(hit, &["/path"]), text(hit, &["/startline"]), text(hit, &["/data"]).trim_end())
        };
        Ok(Some(found.iter().map(line).collect()))
    }
}

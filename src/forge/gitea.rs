//! Gitea, and its fork Forgejo.

use anyhow::Result;
use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::unless_refused;
use super::{Api, Forge, Issue, IssueId, Job, Kind, MOST, MOST_PIPELINES, Pipeline, PullNumber, Revision};
use super::{Rights, encoded, issues_among, label_filter, rights_as_collaborator, text};

pub struct Gitea(pub Api);

fn is_called(label: &Value, name: &str) -> bool {
    text(label, &["/name"]).eq_ignore_ascii_case(name)
}

#[async_trait]
impl Forge for Gitea {
    fn api(&self) -> &Api {
        &self.0
    }

    /// Only an administrator may ask. Anyone may list those who can be given an issue, which takes rights.
    async fn rights(&self, user: &str) -> Result<Rights> {
        if let Some(rights) = unless_refused(rights_as_collaborator(self, user).await, StatusCode::FORBIDDEN)? {
            return Ok(rights);
        }
        let members = self.0.list(&format!("{}/assignees", self.root()), MOST).await?;
        let is_member = members.iter().any(|member| text(member, &["/login"]).eq_ignore_ascii_case(user));
        Ok(if is_member { Rights::Write } else { Rights::None })
    }

    async fn issues(&self, labels: &[String]) -> Result<Vec<Issue>> {
        let path = format!("{}/issues?state=open&type=issues{}", self.root(), label_filter(labels));
        issues_among(self.0.list(&path, MOST).await?, labels)
    }

    /// Labels go by number here, and one that is not there yet is not made by using it.
    async fn add_label(&self, id: &IssueId, label: &str) -> Result<()> {
        let all = format!("{}/labels", self.root());
        let label = match self.0.list(&all, MOST).await?.into_iter().find(|known| is_called(known, label)) {
            Some(known) => known,
            None => self.0.write(Method::POST, &all, json!({ "name": label, "color": "#ededed" })).await?,
        };
        let path = format!("{}/issues/{}/labels", self.root(), encoded(&id.0));
        self.0.write(Method::POST, &path, json!({ "labels": [label["id"]] })).await.map(drop)
    }

    async fn remove_label(&self, id: &IssueId, label: &str) -> Result<()> {
        let path = format!("{}/issues/{}/labels", self.root(), encoded(&id.0));
        for known in self.0.get(&path).await?.as_array().into_iter().flatten().filter(|known| is_called(known, label)) {
            self.0.write(Method::DELETE, &format!("{path}/{}", known["id"]), Value::Null).await?;
        }
        Ok(())
    }

    async fn reviews(&self, number: PullNumber) -> Result<Vec<Value>> {
        let (path, mut all) = (format!("{}/reviews", self.pull_path(number)), Vec::new());
        for review in self.0.list(&path, MOST).await?.into_iter().filter(|review| review["state"] != "PENDING") {
            let on_lines = match review["comments_count"] == 0 {
                true => Vec::new(),
                false => self.0.list(&format!("{path}/{}/comments", review["id"]), MOST).await?,
            };
            all.push(review);
            // What it calls a position is a line of the file.
            all.extend(on_lines.into_iter().map(|mut comment| {
                (comment["line"], comment["original_line"]) =
                    (comment["position"].take(), comment["original_position"].take());
                comment
            }));
        }
        Ok(all)
    }

    async fn diff(&self, number: PullNumber) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.0.bytes(&format!("{}.diff", self.pull_path(number))).await?).into())
    }

    /// Forgejo's runs have another shape, and are known by the statuses that they set.
    async fn pipelines(&self, of: &Revision) -> Result<Vec<Pipeline>> {
        if self.0.kind() == Kind::Forgejo {
            return Ok(Vec::new());
        }
        let path = format!("{}/actions/runs?{}", self.root(), of.query("head_sha", "branch"));
        self.0.list_if_there(&path, MOST_PIPELINES).await?.iter().map(Pipeline::of).collect()
    }

    async fn statuses(&self, commit: &str) -> Result<Vec<Job>> {
        let path = format!("{}/commits/{}/status", self.root(), encoded(commit));
        self.0.list_if_there(&path, MOST).await?.iter().map(Job::of).collect()
    }
}

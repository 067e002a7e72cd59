//! GitHub and GitHub Enterprise Server.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;

use super::{Api, Forge, Head, Job, MOST, Pull, PullNumber, encoded, text, tree_entry};

pub struct GitHub(pub Api);

#[async_trait]
impl Forge for GitHub {
    fn api(&self) -> &Api {
        &self.0
    }

    async fn reviews(&self, number: PullNumber) -> Result<Vec<Value>> {
        let [reviews, on_lines] = ["reviews", "comments"].map(|part| format!("{}/{part}", self.pull_path(number)));
        let (mut reviews, on_lines) = tokio::try_join!(self.0.list(&reviews, MOST), self.0.list(&on_lines, MOST))?;
        reviews.retain(|review| review["state"] != "PENDING");
        Ok([reviews, on_lines].concat())
    }

    async fn pulls(&self, head: Option<&Head>) -> Result<Vec<Pull>> {
        let filter = head.map(|head| {
            let owner = head.fork.as_ref().unwrap_or(&self.0.place.project).split('/').next().unwrap_or_default();
            format!("&head={}", encoded(&format!("{owner}:{}", head.branch)))
        });
        let path = format!("{}/pulls?state=open{}", self.root(), filter.unwrap_or_default());
        self.0.list(&path, MOST).await?.iter().map(Pull::of).collect()
    }

    async fn statuses(&self, commit: &str) -> Result<Vec<Job>> {
        let [statuses, checks] =
            ["status", "check-runs"].map(|part| format!("{}/commits/{}/{part}", self.root(), encoded(commit)));
        // Asking for the checks of a commit that it lacks is an error, and asking for the statuses is not.
        let (statuses, checks) =
            tokio::join!(self.0.list_if_there(&statuses, MOST), self.0.list_if_there(&checks, MOST));
        let checks = checks
            .or_else(|error| if error.to_string().contains("No commit found") { Ok(Vec::new()) } else { Err(error) })?;
        statuses?
            .iter()
            .chain(checks.iter().filter(|check| check["app"]["slug"] != "github-actions"))
            .map(Job::of)
            .collect()
    }

    async fn tree(&self, revision: &str) -> Result<Vec<String>> {
        let whole = self.0.get(&format!("{}/git/trees/{}?recursive=1", self.root(), encoded(revision))).await?;
        Ok(whole["tree"].as_array().into_iter().flatten().map(tree_entry).collect())
    }

    async fn search(&self, words: &str) -> Result<Option<Vec<String>>> {
        let project = &self.0.place.project;
        let found = self.0.list(&format!("/search/code?q={}", encoded(&format!("{words} repo:{project}"))), 50).await?;
        // The words could name further repositories.
        let own = found.iter().filter(|hit| text(hit, &["/repository/full_name"]).eq_ignore_ascii_case(project));
        Ok(Some(
            own.map(|hit| format!("{}: {}", text(hit, &["/path"]), text(hit, &["/text_matches/0/fragment"]))).collect(),
        ))
    }
}

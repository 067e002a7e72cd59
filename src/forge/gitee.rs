//! Gitee, and GitCode, whose API follows it but for CI.

use std::io::{self, Cursor, Read};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use zip::ZipArchive;

use super::api::Tail;
use super::{Api, Forge, IssueId, Job, Kind, MOST, MOST_PIPELINES, Pipeline, PullNumber, Revision, Thread, encoded};

/// A small archive can unpack to any size.
const LONGEST_LOG: u64 = 1 << 30;

pub struct Gitee(pub Api);

impl Gitee {
    fn runs_path(&self) -> Result<String> {
        ensure!(
            self.0.kind() == Kind::GitCode,
            "Gitee's API has no pipelines or logs, but only checks, which `kitty ci` shows"
        );
        Ok(format!("/api/v8{}/actions/runs", self.root()))
    }
}

#[async_trait]
impl Forge for Gitee {
    fn api(&self) -> &Api {
        &self.0
    }

    fn comments_path(&self, thread: &Thread) -> String {
        let kind = if matches!(thread, Thread::Pull(_)) { "pulls" } else { "issues" };
        format!("{}/{kind}/{}/comments", self.root(), encoded(&thread.number()))
    }

    fn pull_ref(&self, number: PullNumber) -> String {
        format!("refs/{}/{number}/head", if self.0.kind() == Kind::GitCode { "merge-requests" } else { "pull" })
    }

    async fn add_label(&self, id: &IssueId, label: &str) -> Result<()> {
        self.0
            .write(Method::POST, &format!("{}/issues/{}/labels", self.root(), encoded(&id.0)), json!([label]))
            .await
            .map(drop)
    }

    async fn pipelines(&self, of: &Revision) -> Result<Vec<Pipeline>> {
        let Ok(runs) = self.runs_path() else { return Ok(Vec::new()) };
        // It cannot be asked for those of a commit.
        let (path, most) = match of {
            Revision::Branch(branch) => (format!("{runs}?branch={}", encoded(branch)), MOST_PIPELINES),
            Revision::Commit(_) => (runs, 10 * MOST_PIPELINES),
        };
        let mut pipelines =
            self.0.list_if_there(&path, most).await?.iter().map(Pipeline::of).collect::<Result<Vec<_>>>()?;
        pipelines.retain(|pipeline| !matches!(of, Revision::Commit(commit) if *commit != pipeline.commit));
        Ok(pipelines)
    }

    async fn jobs(&self, pipeline: &str) -> Result<Vec<Job>> {
        self.0
            .list(&format!("{}/{}/jobs", self.runs_path()?, encoded(pipeline)), MOST)
            .await?
            .iter()
            .map(Job::of)
            .collect()
    }

    async fn statuses(&self, commit: &str) -> Result<Vec<Job>> {
        if self.0.kind() == Kind::GitCode {
            return Ok(Vec::new());
        }
        let path = format!("{}/commits/{}/check-runs", self.root(), encoded(commit));
        self.0.list_if_there(&path, MOST).await?.iter().map(Job::of).collect()
    }

    async fn log(&self, pipeline: &str, job: &str) -> Result<String> {
        ensure!(!pipeline.is_empty(), "give the job's pipeline too");
        let path = format!("{}/{}/jobs/{}/download_log", self.runs_path()?, encoded(pipeline), encoded(job));
        // It has a file for each step.
        let mut steps = ZipArchive::new(Cursor::new(self.0.bytes(&path).await?))?;
        let unpack = move || {
            let (mut tail, mut length) = (Tail::default(), 0);
            for step in 0..steps.len() {
                length += io::copy(&mut steps.by_index(step)?.take(LONGEST_LOG + 1 - length), &mut tail)?;
                ensure!(length <= LONGEST_LOG, "the log is over {} GB; read it on GitCode", LONGEST_LOG >> 30);
            }
            Ok(tail.into_text())
        };
        tokio::task::spawn_blocking(unpack).await?
    }
}

//! The issues of the project that the pull requests go to.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::{Issue, Listing, Tracker, named_blockers};
use crate::forge::{self, Comment, Forge, IssueId, Rights, Thread};

pub struct OnForge(pub Arc<dyn Forge>);

#[async_trait]
impl Tracker for OnForge {
    fn name(&self) -> String {
        let place = &self.0.api().place;
        format!("{}/{}", place.site.url, place.project)
    }

    async fn list(&self, _: &HashMap<&IssueId, &Issue>) -> Result<Listing> {
        let convert = |forge::Issue { id, title, body, author, labels, assignees, url, stamp, .. }| {
            // A forge's times are in whole seconds, and one can have two edits in it.
            let stamp = format!("{stamp} {:x}", xxhash_rust::xxh3::xxh3_64(format!("{title}\n{body}").as_bytes()));
            let (state, blocked_by) = ("open".into(), named_blockers(&body));
            (Issue { id, title, state, author, labels, assignees, priority: None, blocked_by, url, stamp }, body)
        };
        Ok(Listing { issues: self.0.issues(&[]).await?.into_iter().rev().map(convert).collect(), faults: Vec::new() })
    }

    async fn is_open(&self, id: &IssueId) -> Result<bool> {
        self.0.is_open(id).await
    }

    async fn remove_label(&self, id: &IssueId, label: &str) -> Result<()> {
        self.0.remove_label(id, label).await
    }

    async fn is_member(&self, user: &str) -> Result<bool> {
        Ok(!user.is_empty() && self.0.rights(user).await? >= Rights::Write)
    }

    async fn labeller(&self, id: &IssueId, label: &str) -> Result<Option<String>> {
        self.0.labeller(id, label).await
    }

    async fn blockers(&self, id: &IssueId) -> Result<Vec<IssueId>> {
        self.0.blockers(id).await
    }

    async fn comments(&self, id: &IssueId) -> Result<Vec<Comment>> {
        self.0.comments(&Thread::Issue(id.clone())).await
    }

    async fn comment(&self, id: &IssueId, body: &str) -> Result<()> {
        self.0.comment(&Thread::Issue(id.clone()), body).await
    }
}

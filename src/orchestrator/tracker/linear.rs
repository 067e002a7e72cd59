//! Linear, through its GraphQL API.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Url};
use serde_json::{Value, json};

use super::{Issue, Listing, Tracker};
use crate::config::{Config, Key, asset};
use crate::forge::{Comment, IssueId, MOST};
use crate::orchestrator::station::LINEAR_TOKEN;
use crate::orchestrator::workflow;
use crate::provider::http;
use crate::util::text;

const USUAL_ADDRESS: &str = "https://api.linear.app/graphql";
const ENDED: [&str; 3] = ["completed", "canceled", "duplicate"];
/// After the name of anyone who is not a full member of the workspace.
const OUTSIDER: &str = " (guest)";

pub struct Linear {
    client: Client,
    address: Url,
    key: HeaderValue,
    project: String,
}

impl Linear {
    pub fn new(config: &Config, settings: &workflow::Tracker) -> Result<Self> {
        let address = settings.endpoint.as_deref().unwrap_or(USUAL_ADDRESS).parse().context("tracker.endpoint")?;
        let variable = settings.api_key.as_ref().map_or(LINEAR_TOKEN, |variable| &variable.0);
        let key = config.variable(variable)?.with_context(|| format!("Linear needs a key; set {variable}"))?;
        let mut key = HeaderValue::try_from(key).with_context(|| format!("{variable} has a stray character in it"))?;
        key.set_sensitive(true);
        let slug =
            settings.project_slug.as_ref().context("Linear needs tracker.project_slug, from the project's address")?;
        let client = http::builder(&address, config.path(Key::CaFile).as_deref())?.timeout(Duration::from_secs(120));
        // In an address, the project's name comes before it.
        Ok(Self {
            client: http::finish(client)?,
            address,
            key,
            project: slug.rsplit('-').next().unwrap_or(slug).into(),
        })
    }

    /// One of the operations in `assets/linear.graphql`.
    async fn ask(&self, operation: &str, variables: Value) -> Result<Value> {
        let body =
            json!({ "query": asset!("linear.graphql").embedded, "operationName": operation, "variables": variables });
        let request = self
            .client
            .post(self.address.clone())
            .header(AUTHORIZATION, self.key.clone())
            .header(CONTENT_TYPE, "application/json");
        let response = request.body(body.to_string()).send().await;
        let response = response.map_err(|error| anyhow!("cannot reach Linear: {}", http::cause(&error)))?;
        let status = response.status();
        let mut reply: Value = serde_json::from_slice(&http::body(response, 32 << 20).await).unwrap_or_default();
        match (reply["errors"][0]["message"].as_str(), reply["data"].is_object()) {
            (Some(why), _) => bail!("Linear says: {}", text::headline(why, 300)),
            (None, false) => bail!("Linear answered {status}; check tracker.endpoint and the key"),
            (None, true) => Ok(reply["data"].take()),
        }
    }

    /// The nodes of every page of the connection at `place`.
    async fn all(&self, operation: &str, mut variables: Value, place: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        loop {
            let data = self.ask(operation, variables.clone()).await?;
            let page = data.pointer(place).context("Linear's reply lacks what was asked for")?;
            found.extend(nodes(page).cloned());
            if page["pageInfo"]["hasNextPage"] != true || nodes(page).next().is_none() || found.len() >= MOST {
                found.sort_by_key(|node| words(&node["createdAt"]));
                return Ok(found);
            }
            variables["after"] = page["pageInfo"]["endCursor"].clone();
        }
    }
}

fn nodes(connection: &Value) -> impl Iterator<Item = &Value> {
    connection["nodes"].as_array().into_iter().flatten()
}

fn words(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// An integration speaks for whoever writes to it.
fn person(user: &Value) -> String {
    words(&user["displayName"]) + if user["guest"] == false && user["app"] == false { "" } else { OUTSIDER }
}

fn is_open(issue: &Value) -> bool {
    issue["archivedAt"].is_null()
        && issue["trashed"] != true
        && !ENDED.iter().any(|kind| issue["state"]["type"] == *kind)
}

#[async_trait]
impl Tracker for Linear {
    fn name(&self) -> String {
        format!("Linear project {}", self.project)
    }

    async fn list(&self, _: &HashMap<&IssueId, &Issue>) -> Result<Listing> {
        let convert = |node: &Value| {
            let blockers =
                nodes(&node["inverseRelations"]).filter(|link| link["type"] == "blocks" && is_open(&link["issue"]));
            let issue = Issue {
                id: IssueId(words(&node["identifier"])),
                title: words(&node["title"]),
                state: words(&node["state"]["name"]),
                author: person(&node["creator"]),
                labels: nodes(&node["labels"]).map(|label| words(&label["name"])).collect(),
                assignees: ["displayName", "email"]
                    .iter()
                    .filter_map(|field| Some(node["assignee"][field].as_str()?.into()))
                    .collect(),
                // Zero is none.
                priority: node["priority"].as_f64().map(|rank| rank as u32).filter(|rank| *rank > 0),
                blocked_by: blockers.map(|link| IssueId(words(&link["issue"]["identifier"]))).collect(),
                url: words(&node["url"]),
                stamp: words(&node["updatedAt"]) + &words(&node["comments"]["nodes"][0]["id"]),
            };
            (issue, words(&node["description"]))
        };
        let found = self.all("Issues", json!({ "project": self.project, "ended": ENDED }), "/issues").await?;
        Ok(Listing { issues: found.iter().map(convert).collect(), faults: Vec::new() })
    }

    async fn is_open(&self, id: &IssueId) -> Result<bool> {
        Ok(is_open(&self.ask("Issue", json!({ "id": id })).await?["issue"]))
    }

    async fn remove_label(&self, id: &IssueId, label: &str) -> Result<()> {
        let issue = self.ask("Issue", json!({ "id": id })).await?["issue"].take();
        for own in nodes(&issue["labels"]).filter(|own| words(&own["name"]).eq_ignore_ascii_case(label)) {
            self.ask("RemoveLabel", json!({ "id": issue["id"], "label": own["id"] })).await?;
        }
        Ok(())
    }

    async fn is_member(&self, user: &str) -> Result<bool> {
        Ok(!user.ends_with(OUTSIDER))
    }

    async fn labeller(&self, id: &IssueId, label: &str) -> Result<Option<String>> {
        let adds_it = |event: &&Value| {
            event["addedLabels"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|own| words(&own["name"]).eq_ignore_ascii_case(label))
        };
        Ok(self
            .all("History", json!({ "id": id }), "/issue/history")
            .await?
            .iter()
            .rfind(adds_it)
            .map(|event| person(&event["actor"])))
    }

    async fn comments(&self, id: &IssueId) -> Result<Vec<Comment>> {
        let convert = |node: &Value| Comment {
            id: words(&node["id"]),
            author: person(&node["user"]),
            body: words(&node["body"]),
            at: words(&node["createdAt"]).parse().ok(),
            ..Comment::default()
        };
        Ok(self.all("Comments", json!({ "id": id }), "/issue/comments").await?.iter().map(convert).collect())
    }

    async fn comment(&self, id: &IssueId, body: &str) -> Result<()> {
        let issue = self.ask("Issue", json!({ "id": id })).await?["issue"]["id"].take();
        self.ask("Comment", json!({ "id": issue, "body": body })).await.map(drop)
    }
}

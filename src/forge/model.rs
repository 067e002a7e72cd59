//! What forges have in common, and where each of them puts it in its replies.

use std::fmt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::forges::Kind;
use crate::util::text::percent_encoded;

/// Gitee's have letters in them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IssueId(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullNumber(pub u64);

pub enum Thread {
    Issue(IssueId),
    Pull(PullNumber),
}

pub enum Revision {
    Commit(String),
    Branch(String),
}

/// The branch that a pull request brings.
pub struct Head {
    pub branch: String,
    /// The project that has it, if that is another one.
    pub fork: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Project {
    pub path: String,
    pub default_branch: String,
    pub url: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rights {
    #[default]
    None,
    Read,
    Write,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Closed,
    Merged,
}

#[derive(Debug, Serialize)]
pub struct Issue {
    pub id: IssueId,
    pub title: String,
    pub body: String,
    pub state: State,
    pub author: String,
    pub labels: Vec<String>,
    pub assignees: Vec<String>,
    pub url: String,
    /// It differs once the issue has been changed or commented on.
    #[serde(skip)]
    pub stamp: String,
}

#[derive(Debug, Serialize)]
pub struct Pull {
    pub number: PullNumber,
    pub title: String,
    pub body: String,
    pub state: State,
    pub author: String,
    pub branch: String,
    pub commit: String,
    pub target: String,
    pub is_from_fork: bool,
    pub url: String,
    /// Empty where the forge does not say.
    #[serde(skip)]
    source: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Comment {
    pub id: String,
    pub author: String,
    pub body: String,
    pub at: Option<Timestamp>,
    pub verdict: Option<Verdict>,
    pub path: Option<String>,
    pub line: Option<u64>,
    /// Someone has marked it as dealt with.
    pub is_resolved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approved,
    ChangesRequested,
}

/// In rising order of how much it says about the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Skipped,
    Passed,
    Cancelled,
    Running,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Pipeline {
    pub id: String,
    pub name: String,
    pub commit: String,
    pub status: Outcome,
    pub url: String,
}

#[derive(Debug, Serialize)]
pub struct Job {
    pub id: String,
    pub name: String,
    pub status: Outcome,
    pub url: String,
    /// What it says of itself, or the end of its log.
    pub log: String,
}

/// The first of these places that has a string or a number.
fn find(value: &Value, places: &[&str]) -> Option<String> {
    places.iter().find_map(|place| match value.pointer(place)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

pub(super) fn text(value: &Value, places: &[&str]) -> String {
    find(value, places).unwrap_or_default()
}

pub(super) fn required(value: &Value, places: &[&str]) -> Result<String> {
    find(value, places).with_context(|| format!("the forge's reply has no {}; check its kind and url", &places[0][1..]))
}

fn url_of(value: &Value) -> String {
    text(value, &["/html_url", "/web_url", "/target_url", "/details_url"])
}

fn author_of(value: &Value) -> String {
    text(value, &["/user/login", "/author/username"])
}

impl fmt::Display for IssueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for PullNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Thread {
    pub(super) fn number(&self) -> String {
        match self {
            Self::Issue(id) => id.0.clone(),
            Self::Pull(number) => number.to_string(),
        }
    }
}

impl Revision {
    pub(super) fn query(&self, for_commit: &str, for_branch: &str) -> String {
        match self {
            Self::Commit(commit) => format!("{for_commit}={}", percent_encoded(commit)),
            Self::Branch(branch) => format!("{for_branch}={}", percent_encoded(branch)),
        }
    }
}

impl Head {
    /// With the fields that say where it is, in a request for a pull request.
    pub(super) fn add_to(&self, fields: &mut Value, kind: Kind) {
        let branch = &self.branch;
        fields["head"] = match (self.fork.as_ref().and_then(|fork| fork.split_once('/')), kind) {
            (None, _) => branch.clone(),
            (Some((owner, name)), Kind::Gitee | Kind::GitCode) => format!("{owner}/{name}:{branch}"),
            (Some((owner, name)), _) => {
                if kind == Kind::GitHub {
                    fields["head_repo"] = format!("{owner}/{name}").into();
                }
                format!("{owner}:{branch}")
            }
        }
        .into();
    }
}

impl Project {
    pub(super) fn of(value: &Value) -> Result<Self> {
        // GitCode puts spaces around the slash.
        let path = required(value, &["/full_name", "/path_with_namespace"])?.replace(' ', "");
        Ok(Self { path, default_branch: text(value, &["/default_branch"]), url: url_of(value) })
    }
}

impl Rights {
    pub(super) fn named(name: &str) -> Self {
        match name {
            "admin" | "owner" => Self::Admin,
            "write" | "push" | "maintain" => Self::Write,
            "read" | "pull" | "triage" => Self::Read,
            _ => Self::None,
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        ["open", "closed", "merged"][self as usize]
    }

    fn of(value: &Value) -> Self {
        match text(value, &["/state"]).as_str() {
            "merged" => Self::Merged,
            "closed" if find(value, &["/merged_at"]).is_some() => Self::Merged,
            "closed" | "rejected" => Self::Closed,
            _ => Self::Open,
        }
    }
}

impl Issue {
    pub(super) fn of(value: &Value) -> Result<Self> {
        let listed = |field: &str| value[field].as_array().into_iter().flatten();
        Ok(Self {
            id: IssueId(required(value, &["/number", "/iid"])?),
            title: text(value, &["/title"]),
            body: text(value, &["/body", "/description"]),
            state: State::of(value),
            author: author_of(value),
            labels: listed("labels").map(|label| text(label, &["/name", ""])).collect(),
            assignees: listed("assignees")
                .chain([&value["assignee"]])
                .filter_map(|user| find(user, &["/login", "/username"]))
                .collect(),
            url: url_of(value),
            stamp: text(value, &["/updated_at"]) + " " + &text(value, &["/comments", "/user_notes_count"]),
        })
    }

    pub fn has_label(&self, label: &str) -> bool {
        self.labels.iter().any(|own| own.eq_ignore_ascii_case(label))
    }
}

impl Pull {
    pub(super) fn of(value: &Value) -> Result<Self> {
        let [from, to] = [("head", "source"), ("base", "target")].map(|(end, side)| {
            find(
                value,
                &[&format!("/{end}/repo/id"), &format!("/{side}_project_id"), &format!("/{end}/repo/full_name")],
            )
        });
        Ok(Self {
            number: PullNumber(required(value, &["/number", "/iid"])?.parse()?),
            title: text(value, &["/title"]),
            body: text(value, &["/body", "/description"]),
            state: State::of(value),
            author: author_of(value),
            branch: text(value, &["/head/ref", "/source_branch"]),
            commit: text(value, &["/head/sha", "/sha"]),
            target: text(value, &["/base/ref", "/target_branch"]),
            is_from_fork: from != to,
            source: text(value, &["/head/repo/full_name", "/head/repo/full_path"]),
            url: url_of(value),
        })
    }

    /// A stranger's fork can have a branch of the same name.
    pub(super) fn is_from(&self, head: &Head) -> bool {
        let is_that_fork =
            |fork: &String| self.is_from_fork && (self.source.is_empty() || self.source.eq_ignore_ascii_case(fork));
        self.branch == head.branch && head.fork.as_ref().map_or(!self.is_from_fork, is_that_fork)
    }
}

impl Comment {
    pub(super) fn of(value: &Value) -> Result<Self> {
        let lines = [
            "/line",
            "/original_line",
            "/new_line",
            "/position/new_line",
            "/position/old_line",
            "/diff_position/start_new_line",
        ];
        Ok(Self {
            id: required(value, &["/id"])?,
            author: author_of(value),
            body: text(value, &["/body"]),
            at: text(value, &["/created_at", "/submitted_at"]).parse().ok(),
            verdict: match text(value, &["/state"]).as_str() {
                "APPROVED" => Some(Verdict::Approved),
                "CHANGES_REQUESTED" | "REQUEST_CHANGES" => Some(Verdict::ChangesRequested),
                _ => None,
            },
            path: find(value, &["/path", "/position/new_path", "/diff_file"]),
            line: lines.iter().find_map(|place| value.pointer(place)?.as_u64().filter(|line| *line > 0)),
            is_resolved: value["resolved"] == true || value["dismissed"] == true || value["resolver"].is_object(),
        })
    }
}

impl Outcome {
    /// A word that is not known is never taken for a pass.
    fn of(value: &Value) -> Self {
        match text(value, &["/conclusion", "/status", "/state"]).as_str() {
            "success" | "COMPLETED" => Self::Passed,
            "failed" if value["allow_failure"] == true => Self::Skipped,
            "failure" | "failed" | "error" | "timed_out" | "startup_failure" | "FAILED" => Self::Failed,
            "cancelled" | "canceled" | "stale" | "CANCELED" => Self::Cancelled,
            "skipped" | "neutral" | "warning" | "IGNORED" => Self::Skipped,
            "manual" if value["allow_failure"] == true => Self::Skipped,
            _ => Self::Running,
        }
    }

    pub fn name(self) -> &'static str {
        ["skipped", "passed", "cancelled", "running", "failed"][self as usize]
    }
}

impl Pipeline {
    pub(super) fn of(value: &Value) -> Result<Self> {
        Ok(Self {
            id: required(value, &["/id", "/workflow_run_id"])?,
            // A workflow that two events have started has run twice, and neither run stands for the other.
            name: Vec::from_iter(
                find(value, &["/workflow_name", "/path", "/source"]).into_iter().chain(find(value, &["/event"])),
            )
            .join(" on "),
            commit: text(value, &["/head_sha", "/sha"]),
            status: Outcome::of(value),
            url: url_of(value),
        })
    }
}

impl Job {
    pub(super) fn of(value: &Value) -> Result<Self> {
        let said =
            ["/description", "/output/title", "/output/summary", "/output/text"].map(|place| find(value, &[place]));
        Ok(Self {
            id: required(value, &["/id"])?,
            name: text(value, &["/name", "/context"]),
            status: Outcome::of(value),
            url: url_of(value),
            log: Vec::from_iter(said.into_iter().flatten()).join("\n"),
        })
    }
}

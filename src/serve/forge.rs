//! Read-only tools over one forge, for other agents.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use rmcp::model::JsonObject;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::mcp::Toolbox;
use crate::commands::ship::forge::place_here;
use crate::config::forges::Site;
use crate::config::{Config, asset};
use crate::forge::{self, Api, Forge, Place, PullNumber, Revision, Thread};
use crate::git::{self, Git};
use crate::ship::ci;
use crate::util::text;

const MOST_ENTRIES: usize = 2000;
const MOST_MATCHES: usize = 50;

pub struct Tools {
    config: Config,
    site: Site,
    /// The one that it was started in, if that is on this forge.
    own: Option<String>,
    /// Each keeps its connections, and the replies that it can ask for conditionally.
    opened: Mutex<HashMap<String, Arc<dyn Forge>>>,
}

impl Tools {
    pub async fn new(config: &Config, name: Option<&str>) -> Result<Self> {
        let here = place_here(config).await.ok();
        let site = here
            .as_ref()
            .filter(|_| name.is_none())
            .map_or_else(|| Place::site(config, name), |here| Ok(&here.site))?
            .clone();
        let own = here
            .filter(|here| here.site.url == site.url && site.ensure_writable(&here.project).is_ok())
            .map(|here| here.project);
        ensure!(
            own.is_some() || site.projects.is_some(),
            "there is no project to serve; start in a clone, or list some as projects under [forges.{}]",
            site.name
        );
        Ok(Self { config: config.clone(), site, own, opened: Mutex::default() })
    }

    fn serves(&self, project: &str) -> bool {
        self.site.lists(project) || self.own.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(project))
    }

    async fn open(&self, place: Place) -> Result<Arc<dyn Forge>> {
        let mut opened = self.opened.lock().await;
        if let Some(forge) = opened.get(&place.project) {
            return Ok(forge.clone());
        } else if opened.len() > 20 {
            opened.clear();
        }
        Ok(opened.entry(place.project.clone()).or_insert(forge::open(Api::new(&self.config, place).await?)).clone())
    }

    /// For a forge whose API cannot.
    async fn search_a_clone(&self, place: &Place, revision: &str, words: &str) -> Result<Vec<String>> {
        git::ensure_branch_name(revision)?;
        let site = Site {
            git_token: place.site.git_token.clone().or(Some(place.site.read_token.clone())),
            ..place.site.clone()
        };
        let folder = tempfile::tempdir()?;
        let git = forge::git_for(&site, Git::at(folder.path()).without_questions());
        git.run(&["clone", "--quiet", "--bare", "--depth=1", "--branch", revision, "--", &place.clone_url(), "."])
            .await?;
        let found = git
            .ask(&["grep", "-I", "-n", "--ignore-case", "--fixed-strings", "--no-color", "-e", words, "HEAD"])
            .await?
            .unwrap_or_default();
        Ok(found.lines().take(MOST_MATCHES).map(|line| text::headline(line.trim_start_matches("HEAD:"), 400)).collect())
    }
}

#[async_trait]
impl Toolbox for Tools {
    fn specs(&self) -> &'static str {
        asset!("tools/forge-server.json").embedded
    }

    async fn call(&self, tool: &str, arguments: JsonObject) -> Result<Value> {
        let given = |name: &str| {
            arguments.get(name).filter(|value| !value.is_null()).map(text::of_json).filter(|value| !value.is_empty())
        };
        let needed = |name: &str| given(name).with_context(|| format!("give {name}"));
        if matches!(tool, "gitlab_whoami" | "list_projects") {
            let forge = self.open(Place { site: self.site.clone(), project: String::new() }).await?;
            if tool == "gitlab_whoami" {
                return Ok(json!({ "username": forge.whoami().await?, "forge": self.site.kind, "url": self.site.url }));
            }
            let (mut projects, words) = (forge.projects().await?, given("search").unwrap_or_default().to_lowercase());
            projects.retain(|project| self.serves(&project.path) && project.path.to_lowercase().contains(&words));
            return Ok(json!(projects));
        }
        let place =
            Place::new(&self.site, &given("project").or(self.own.clone()).context("give project, as OWNER/NAME")?)?;
        ensure!(self.serves(&place.project), "{} is not among the projects that this server may read", place.project);
        let forge = self.open(place.clone()).await?;
        let revision = async || {
            if let Some(revision) = given("ref") {
                Ok(revision)
            } else {
                forge.project().await.map(|project| project.default_branch)
            }
        };
        let number = || anyhow::Ok(PullNumber(needed("iid")?.parse().context("iid is a number")?));
        match tool {
            "check_project_access" => Ok(json!(forge.project().await?)),
            "get_repository_tree" => {
                let folder = given("path")
                    .map(|path| format!("{}/", path.trim_matches('/')))
                    .filter(|path| path != "/")
                    .unwrap_or_default();
                let is_deep = given("recursive").as_deref() == Some("true");
                let is_wanted = |rest: &str| !rest.is_empty() && (is_deep || !rest.trim_end_matches('/').contains('/'));
                let mut entries = forge.tree(&revision().await?).await?;
                let is_cut = entries.len() >= 4 * forge::MOST;
                entries.retain(|entry| entry.strip_prefix(&folder).is_some_and(is_wanted));
                Ok(
                    json!({ "entries": entries[..entries.len().min(MOST_ENTRIES)], "truncated": is_cut || entries.len() > MOST_ENTRIES }),
                )
            }
            "get_file" => {
                let bytes = forge.file(needed("file_path")?.trim_start_matches('/'), &revision().await?).await?;
                Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
                    .filter(|text| !text.contains('\0'))
                    .map(Value::from)
                    .context("that file is not text")
            }
            "search_code" => match forge.search(&needed("query")?).await? {
                Some(found) => Ok(json!(found)),
                None => Ok(json!(
                    self.search_a_clone(&place, &forge.project().await?.default_branch, &needed("query")?).await?
                )),
            },
            "get_merge_request" => Ok(
                json!({ "pull": forge.pull(number()?).await?, "comments": forge.comments(&Thread::Pull(number()?)).await? }),
            ),
            "get_merge_request_diff" => forge.diff(number()?).await.map(Value::from),
            "get_pipelines" => match given("sha") {
                Some(commit) => Ok(
                    json!({ "pipelines": forge.pipelines(&Revision::Commit(commit.clone())).await?, "statuses": forge.statuses(&commit).await? }),
                ),
                None => {
                    let branch = revision().await?;
                    Ok(
                        json!({ "pipelines": forge.pipelines(&Revision::Branch(branch.clone())).await?, "statuses": forge.statuses(&branch).await? }),
                    )
                }
            },
            "get_pipeline_jobs" => Ok(json!(forge.jobs(&needed("pipeline_id")?).await?)),
            "get_job_log" => {
                let bytes = given("tail_bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(12_000).min(80_000);
                Ok(ci::tail(
                    &forge.log(&given("pipeline_id").unwrap_or_default(), &needed("job_id")?).await?,
                    bytes,
                    &self.config.secrets,
                )
                .into())
            }
            _ => bail!("there is no such tool"),
        }
    }
}

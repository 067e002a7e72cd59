//! The client of MCP servers. None is started or reached until it is used.

mod auth;
mod link;
mod process;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use auth::{NeedsLogin, log_in, log_out};
pub use link::{Answer, Form, Link, Piece};

use crate::config::mcp::{self, Server};
use crate::config::{Config, Key, Paths, Secrets};
use crate::job::Jobs;
use crate::util::text;

const USUAL_PATIENCE: u64 = 60;

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Link>>>>;

/// A session's servers.
pub struct Hub {
    paths: Paths,
    secrets: Arc<Secrets>,
    ca_file: Option<PathBuf>,
    /// For a server to start, or to say what it has.
    patience: Duration,
    /// Stops the servers and their descendants, even if kitty is killed.
    keeper: OnceLock<Jobs>,
    /// By name and, for a program, the workspace that it runs in.
    links: Mutex<HashMap<(String, Option<PathBuf>), Slot>>,
}

impl Hub {
    pub fn new(config: &Config) -> Self {
        Self {
            paths: config.paths.clone(),
            secrets: config.secrets.clone(),
            ca_file: config.path(Key::CaFile),
            patience: Duration::from_secs(config.value(Key::McpTimeout).unwrap_or(USUAL_PATIENCE)),
            keeper: OnceLock::new(),
            links: Mutex::default(),
        }
    }

    /// As the files are now, so one that has just been added or trusted is among them.
    pub fn servers(&self) -> Result<Vec<Server>> {
        mcp::servers(&self.paths)
    }

    pub fn server(&self, name: &str) -> Result<Server> {
        self.servers()?.into_iter().find(|server| server.name.eq_ignore_ascii_case(name)).with_context(|| {
            format!(
                "there is no MCP server \"{}\"; `kitty mcp list` shows them, and any that wait for trust",
                text::headline(name, 60)
            )
        })
    }

    /// The server that `name` starts with, and the rest of it.
    pub fn split(&self, name: &str) -> Result<Option<(Server, String)>> {
        let with_rest = |server: Server| server.within(name).map(|rest| (server, rest.to_owned()));
        Ok(self.servers()?.into_iter().filter_map(with_rest).max_by_key(|(server, _)| server.name.len()))
    }

    /// Connects, unless it is connected already with these same settings.
    pub async fn link(&self, server: &Server) -> Result<Arc<Link>> {
        self.link_in(&self.paths.workspace, server).await
    }

    /// An agent in a worktree has its own copy of a program, so that what it writes lands there.
    pub async fn link_in(&self, workspace: &Path, server: &Server) -> Result<Arc<Link>> {
        let slot = {
            let mut links = self.links.lock().unwrap_or_else(PoisonError::into_inner);
            links.retain(|(_, workspace), _| workspace.as_deref().is_none_or(Path::exists));
            links
                .entry((server.name.clone(), server.spec.command.as_ref().map(|_| workspace.into())))
                .or_default()
                .clone()
        };
        let mut slot = slot.lock().await;
        if let Some(link) = slot.as_ref().filter(|link| link.is_open() && link.server.spec == server.spec) {
            return Ok(link.clone());
        } else if let Some(old) = slot.take() {
            old.close().await;
        }
        match tokio::time::timeout(self.patience, Box::pin(Link::open(self, workspace, server))).await {
            Ok(link) => Ok(slot
                .insert(link.with_context(|| format!("cannot use the MCP server {}", server.name))?.into())
                .clone()),
            Err(_) => {
                bail!("the MCP server {} did not start within {} s (mcp_timeout)", server.name, self.patience.as_secs())
            }
        }
    }

    /// Returns once no server's process is left.
    pub async fn close(&self) {
        let slots = std::mem::take(&mut *self.links.lock().unwrap_or_else(PoisonError::into_inner));
        let links = Vec::from_iter(slots.into_values().filter_map(|slot| slot.try_lock().ok()?.take()));
        futures_util::future::join_all(links.iter().map(|link| link.close())).await;
        if let Some(keeper) = self.keeper.get() {
            keeper.close(false).await;
        }
    }

    fn keeper(&self) -> Jobs {
        self.keeper.get_or_init(|| Jobs::new(self.secrets.clone(), None)).clone()
    }
}

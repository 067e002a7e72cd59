//! The person's own `git`, so that their credentials, filters and signing apply.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

use crate::util::text;

#[derive(Clone)]
pub struct Git {
    pub(super) folder: PathBuf,
    variables: Vec<(String, String)>,
    /// They travel in the environment, since an argument can be seen by anyone.
    settings: Vec<(String, String)>,
    has_hooks: bool,
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.into(), variables: Vec::new(), settings: Vec::new(), has_hooks: false }
    }

    pub fn with_variable(mut self, name: &str, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn with_setting(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// `variables` must be those that send hooks into the sandbox.
    pub fn with_hooks(mut self, variables: Vec<(String, String)>) -> Self {
        self.variables.extend(variables);
        Self { has_hooks: true, ..self }
    }

    /// For when the terminal is not kitty's to lend, so that a question about a password fails and does not hang.
    pub fn without_questions(self) -> Self {
        let askpass = std::env::var("SSH_ASKPASS").unwrap_or("false".into());
        self.with_variable("GIT_TERMINAL_PROMPT", "0")
            .with_variable("SSH_ASKPASS", askpass)
            .with_variable("SSH_ASKPASS_REQUIRE", "force")
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new("git");
        command.args(["--no-replace-objects", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"]);
        command.args(if self.has_hooks { &[][..] } else { &["-c", "core.hooksPath=/dev/null"] });
        command.arg("-C").arg(&self.folder).stdin(Stdio::null());
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned());
        let own_count =
            self.variables.iter().find(|(name, _)| name == "GIT_CONFIG_COUNT").map(|(_, count)| count.clone());
        let count: usize = own_count
            .or(std::env::var("GIT_CONFIG_COUNT").ok())
            .and_then(|count| count.parse().ok())
            .unwrap_or_default();
        for ((key, value), number) in self.settings.iter().zip(count..) {
            command.env(format!("GIT_CONFIG_KEY_{number}"), key).env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (count + self.settings.len()).to_string());
        command
    }

    /// Dropping the future stops it.
    pub async fn output(&self, words: &[&str]) -> Result<Output> {
        let mut command = tokio::process::Command::from(self.command());
        command.args(words).kill_on_drop(true).output().await.context("cannot run git; install it, or put it on PATH")
    }

    pub async fn succeed(&self, words: &[&str]) -> Result<Output> {
        let output = self.output(words).await?;
        let said = || String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "git {} failed: {}", words[0], text::both_ends(said().trim(), 4000));
        Ok(output)
    }

    /// What it prints, less the last line feed.
    pub async fn run(&self, words: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.succeed(words).await?.stdout).trim_end_matches('\n').into())
    }

    /// For a question that Git answers by failing.
    pub async fn ask(&self, words: &[&str]) -> Result<Option<String>> {
        let output = self.output(words).await?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into()))
    }

    pub async fn commit_of(&self, revision: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")]).await
    }

    pub async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(self.ask(&["merge-base", "--is-ancestor", older, newer]).await?.is_some())
    }
}

/// Stricter than Git, so that a name is safe as an argument too.
pub fn ensure_branch_name(name: &str) -> Result<()> {
    let is_valid = !name.starts_with(['-', '+'])
        && name != "HEAD"
        && git2::Reference::is_valid_name(&format!("refs/heads/{name}"));
    ensure!(is_valid, "\"{}\" cannot be a branch's name", text::headline(name, 60));
    Ok(())
}

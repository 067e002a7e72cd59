//! Looking for secrets in what is about to be published.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::config::Secrets;
use crate::git::Git;
use crate::git::history::{Range, Version};
use crate::util::{self, fs, text};

/// Forges refuse larger files too.
const LARGEST: u64 = 100 << 20;
const MOST_IN_A_FILE: usize = 100;
const FILES_A_THREAD: usize = 200;

#[derive(Debug, Default, Serialize)]
pub struct Scan {
    pub findings: Vec<Finding>,
    /// The files that could not be looked at.
    pub unread: Vec<String>,
}

/// It never holds the secret itself.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub path: String,
    pub line: usize,
    pub kind: &'static str,
    /// `None` for what is not committed.
    pub commit: Option<String>,
}

impl Finding {
    pub fn describe(&self) -> String {
        let commit = self.commit.as_ref().map(|commit| format!(", in commit {commit:.10}")).unwrap_or_default();
        format!("{}:{}: {}{commit}", text::escaped(&self.path), self.line, self.kind)
    }
}

impl Scan {
    /// Every file that is tracked or would be, as it is now.
    pub async fn of_files(workspace: &Path, secrets: Arc<Secrets>) -> Result<Self> {
        let listing = Git::at(workspace)
            .succeed(&["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--deduplicate"])
            .await?
            .stdout;
        let workspace = workspace.to_owned();
        let scan = move || {
            let names = Vec::from_iter(listing.split(|byte| *byte == 0).filter(|name| !name.is_empty()));
            let scans = util::in_parallel(&names, FILES_A_THREAD, |name| Self::of_file(&workspace, name, &secrets));
            scans.into_iter().fold(Self::default(), Self::and)
        };
        Ok(tokio::task::spawn_blocking(scan).await?)
    }

    fn of_file(workspace: &Path, name: &[u8], secrets: &Secrets) -> Self {
        let (path, name) = (workspace.join(OsStr::from_bytes(name)), String::from_utf8_lossy(name));
        let mut scan = Self::default();
        match fs::read_bytes(&path, LARGEST).map(Option::unwrap_or_default) {
            Ok(contents) => scan.look(
                Version { commit: None, path: &name, contents: Some(&contents), earlier: &mut Vec::new },
                secrets,
            ),
            Err(error) if error.kind() == ErrorKind::IsADirectory || path.is_symlink() => {}
            Err(_) => scan.unread.push(name.into()),
        }
        scan
    }

    pub fn and(mut self, other: Self) -> Self {
        self.findings.extend(other.findings);
        self.unread.extend(other.unread);
        self
    }

    /// What the commits after `since` bring, up to `head`, and what `tree` would bring after those.
    pub async fn of_commits(
        workspace: &Path,
        secrets: Arc<Secrets>,
        [since, tree]: [Option<&str>; 2],
        head: &str,
    ) -> Result<Self> {
        let (workspace, [since, tree], head) =
            (workspace.to_owned(), [since, tree].map(|id| id.map(String::from)), head.to_owned());
        let scan = move || {
            let (git, mut scan) = (Git::at(&workspace).without_questions(), Self::default());
            let range = Range { since: since.as_deref(), head: &head, tree: tree.as_deref(), largest: LARGEST };
            git.each_version(&range, |version| scan.look(version, &secrets)).context("the commits cannot be read")?;
            Ok(scan)
        };
        tokio::task::spawn_blocking(scan).await?
    }

    pub fn look_at_message(&mut self, words: &str, secrets: &Secrets) {
        self.look(
            Version { commit: None, path: "", contents: Some(words.as_bytes()), earlier: &mut Vec::new },
            secrets,
        );
    }

    /// Bytes that are not text are looked at too. A secret that the file had before is not brought by this version.
    fn look(&mut self, Version { commit, path, contents, earlier }: Version, secrets: &Secrets) {
        let path = if path.is_empty() { "(the message)" } else { path };
        let Some(contents) = contents else { return self.unread.push(path.into()) };
        let text = encoding_rs::UTF_8.decode(contents).0;
        let mut found = secrets.find(&text).peekable();
        let earlier = if found.peek().is_some() { earlier() } else { return };
        let earlier = Vec::from_iter(earlier.iter().map(|bytes| encoding_rs::UTF_8.decode(bytes).0));
        let is_new = |secret: &str| !earlier.iter().any(|earlier| earlier.contains(secret));
        let new = found.filter(|(_, place)| is_new(&text[place.clone()])).take(MOST_IN_A_FILE);
        let mut lines = Vec::from_iter(
            new.map(|(kind, place)| (memchr::memchr_iter(b'\n', text[..place.start].as_bytes()).count() + 1, kind)),
        );
        lines.sort_by_key(|(line, _)| *line);
        lines.dedup_by_key(|(line, _)| *line);
        let finding = |(line, kind)| Finding { path: path.into(), line, kind, commit: commit.map(Into::into) };
        self.findings.extend(lines.into_iter().map(finding));
    }
}

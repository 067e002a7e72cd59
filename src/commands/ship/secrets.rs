//! `kitty secrets scan`.

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::commands::Invocation;
use crate::git::{Git, Layout};
use crate::ship::scan::{Finding, Scan};
use crate::util::text;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Look in every file that Git has or would add
    Scan {
        /// And in every commit that leads to HEAD
        #[arg(long)]
        history: bool,
    },
}

pub async fn run(Command::Scan { history }: Command, call: &mut Invocation<'_>) -> Result<()> {
    let (secrets, workspace) = (call.config()?.secrets, call.paths.workspace.clone());
    ensure!(Layout::of(&workspace).is_some(), "{} is not in a Git repository", call.paths.folder.display());
    let head = Git::at(&workspace).commit_of("HEAD").await?.filter(|_| history);
    let past = async {
        if let Some(head) = &head {
            Scan::of_commits(&workspace, secrets.clone(), [None, None], head).await
        } else {
            Ok(Scan::default())
        }
    };
    let (present, past) = tokio::try_join!(Scan::of_files(&workspace, secrets.clone()), past)?;
    let scan = present.and(past);
    call.report(&scan, || {
        let lines = Vec::from_iter(scan.findings.iter().map(Finding::describe));
        if lines.is_empty() { "No secret was found.".into() } else { lines.join("\n") }
    })?;
    ensure!(
        scan.unread.is_empty(),
        "these are over 100 MB or cannot be read, so they were not scanned: {}",
        text::some_of(&scan.unread, 20)
    );
    ensure!(
        scan.findings.is_empty(),
        "found {}; take each out, and revoke any that has been pushed",
        text::count(scan.findings.len(), "secret")
    );
    Ok(())
}

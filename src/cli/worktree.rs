//! `--worktree`: a session in a worktree of its own.

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{block_on, tell};
use crate::config::Paths;
use crate::runtime::Runtime;
use crate::worktree::{self, Worktree};

pub struct Visit {
    outside: Runtime,
    worktree: Worktree,
    is_new: bool,
}

impl Visit {
    /// In the worktree of this name, which is made if there is none.
    pub fn begin(outside: Runtime, name: Option<&str>) -> Result<Self> {
        let (worktree, is_new) = block_on(async {
            let bench = outside.bench(None)?;
            let known = name.map(|name| worktree::find(&bench.steps.scope, name)).transpose()?.flatten();
            let found = match known.filter(Worktree::is_there) {
                Some(known) => Ok((known, false)),
                None => worktree::create_ready(&bench.steps, name, worktree::Start::Branch, &CancellationToken::new())
                    .await
                    .map(|(made, failure)| {
                        failure.iter().for_each(|failure| tell(failure));
                        (made, true)
                    }),
            };
            bench.close().await;
            found
        })?;
        Ok(Self { outside, worktree, is_new })
    }

    pub fn paths(&self) -> Paths {
        self.outside.config.paths.moved_to(self.worktree.path.clone())
    }

    /// A session needs its folder to be resumed, so only a new worktree that has none is taken away.
    pub fn end(self, inside: &Runtime) -> Result<()> {
        let Self { outside, worktree, is_new } = self;
        let is_unused = is_new && inside.sessions(false, Some(1))?.is_empty();
        block_on(async {
            let bench = outside.bench(None)?;
            if !is_unused || worktree.remove(&bench.steps.scope, false).await.is_err() {
                let name = &worktree.name;
                tell(&format!(
                    "The worktree is {}. `kitty worktree merge {name}` brings its work here.",
                    worktree.path.display()
                ));
            }
            bench.close().await;
            Ok(())
        })
    }
}

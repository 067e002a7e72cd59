//! A server that is a program. The keeper runs it, and kitty talks to it through two named pipes.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use rustix::fs::{CWD, Mode};
use tempfile::TempDir;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Hub;
use crate::config::{self, mcp};
use crate::job::{Fate, Spec};
use crate::util::fs;

/// How much of what it says on standard error is kept.
const LAST_WORDS: usize = 1500;

/// Dropping it stops the server and its descendants.
pub struct Process {
    /// How it ended, with its last words.
    pub ended: Shared<BoxFuture<'static, String>>,
    pub stop: CancellationToken,
    /// The pipes' names, which are needed only until the server has opened them.
    pub names: Option<TempDir>,
    _stop: DropGuard,
}

pub fn start(
    hub: &Hub,
    workspace: &Path,
    name: &str,
    program: &str,
    spec: &mcp::Spec,
) -> Result<(Process, Receiver, Sender)> {
    let private = hub.paths.home.join("sockets");
    fs::create_private_dir(&private)?;
    let names = tempfile::tempdir_in(private)?;
    let [input, output] = ["in", "out"].map(|end| names.path().join(end));
    // Opened for both, so that neither end waits for the other.
    let open = |path: &Path| {
        rustix::fs::mkfifoat(CWD, path, Mode::from_raw_mode(0o600))?;
        File::options().read(true).write(true).open(path)
    };
    let (to_server, from_server) = (Sender::from_file(open(&input)?)?, Receiver::from_file(open(&output)?)?);
    let line = shlex::try_join([program].into_iter().chain(spec.args.iter().map(String::as_str)))
        .context("its command holds a NUL")?;
    let [input, output] =
        [input, output].map(|path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned());
    let run = Spec {
        command: format!("exec -- {line} <{input} >{output}"),
        cwd: config::expand(spec.cwd.as_deref().unwrap_or(".").as_ref(), workspace),
        inline_bytes: LAST_WORDS,
        log: hub.paths.home.join("mcp").join(format!("{name}.log")),
        variables: spec.env.clone().into_iter().collect(),
        stops_leftovers: true,
        ..Spec::default()
    };
    let (keeper, stop) = (hub.keeper(), CancellationToken::new());
    let stopped = stop.clone().cancelled_owned().map(|()| Fate::Stop);
    let running = tokio::spawn(async move { keeper.run(run, stopped, |_| {}).await });
    let ended = running.map(|ran| {
        ran.map_or("it was lost".into(), |ran| format!("it has ended ({})\n{}", ran.end, ran.output).trim_end().into())
    });
    let process =
        Process { ended: ended.boxed().shared(), stop: stop.clone(), names: Some(names), _stop: stop.drop_guard() };
    Ok((process, from_server, to_server))
}

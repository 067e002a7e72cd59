//! Reports of kitty's own crashes, in `KITTY_HOME/crashes`.

use std::backtrace::Backtrace;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;

use crate::config::Secrets;
use crate::util::fs;

static LAST_REPORT: Mutex<Option<String>> = Mutex::new(None);

/// Sends panics to a file instead of the terminal, which a full-screen interface may be using.
/// Whoever catches one tells the person, with [`last_report`].
pub fn report_panics(folder: PathBuf, secrets: Arc<Secrets>) {
    std::panic::set_hook(Box::new(move |panic| {
        let panic = secrets.redact(&panic.to_string()).into_owned();
        let sentence = match write_report(&folder, &format!("{panic}\n\n{}", Backtrace::force_capture())) {
            Ok(path) => format!("kitty crashed, which is a bug. A report is in {}.", path.display()),
            Err(error) => format!("kitty crashed, which is a bug: {panic}. No report could be saved: {error}."),
        };
        *LAST_REPORT.lock().unwrap_or_else(PoisonError::into_inner) = Some(sentence);
    }));
}

/// Makes a panic in `work` an error, so that it ends that alone.
pub async fn caught<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|_| anyhow::anyhow!(last_report()))
}

/// A sentence about the latest panic.
pub fn last_report() -> String {
    let report = LAST_REPORT.lock().unwrap_or_else(PoisonError::into_inner).clone();
    report.unwrap_or_else(|| "kitty crashed, which is a bug.".into())
}

pub fn write_report(folder: &Path, details: &str) -> io::Result<PathBuf> {
    fs::create_private_dir(folder)?;
    let now = jiff::Timestamp::now();
    let path = folder.join(format!("{}-{}.txt", now.strftime("%Y%m%d-%H%M%S"), std::process::id()));
    let (version, os, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    fs::replace(&path, format!("kitty {version} on {os} {arch}, {now}\n\n{details}\n").as_bytes(), fs::PRIVATE)?;
    Ok(path)
}

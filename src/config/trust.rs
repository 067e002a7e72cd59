//! Which of a project's settings the person has accepted.
//!
//! Trust is kept value by value, so accepting or writing one setting never vouches for its neighbours.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Paths, Setting, layer};
use crate::util::fs;

/// A project's setting that does nothing until the person trusts it.
#[derive(Clone, Debug)]
pub struct Held {
    pub setting: Setting,
    /// How the value read when it was last trusted, if it has changed since.
    pub was: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Accepted {
    sha256: String,
    shown: String,
}

/// Workspace, then setting.
type TrustFile = BTreeMap<String, BTreeMap<String, Accepted>>;

#[derive(Debug, Default)]
pub(super) struct Trust(BTreeMap<String, Accepted>);

impl Trust {
    pub fn load(paths: &Paths) -> Result<Self> {
        Ok(Self(read(paths)?.remove(&workspace_key(paths)).unwrap_or_default()))
    }

    /// `None` if this very value is trusted.
    pub fn hold(&self, setting: &Setting) -> Option<Held> {
        match self.0.get(&setting_key(setting)) {
            Some(accepted) if accepted.sha256 == digest(setting) => None,
            earlier => Some(Held { setting: setting.clone(), was: earlier.map(|accepted| accepted.shown.clone()) }),
        }
    }
}

pub fn accept<'a>(paths: &Paths, settings: impl IntoIterator<Item = &'a Setting>) -> Result<()> {
    update(paths, |accepted| {
        for setting in settings {
            accepted.insert(setting_key(setting), Accepted { sha256: digest(setting), shown: setting.shown() });
        }
    })
}

pub fn revoke(paths: &Paths) -> Result<()> {
    update(paths, BTreeMap::clear)
}

fn update(paths: &Paths, change: impl FnOnce(&mut BTreeMap<String, Accepted>)) -> Result<()> {
    paths.create_home()?;
    let _turn = fs::lock_folder(&paths.home)?;
    let mut file = read(paths)?;
    change(file.entry(workspace_key(paths)).or_default());
    file.retain(|_, accepted| !accepted.is_empty());
    let path = path(paths);
    fs::replace(&path, &serde_json::to_vec_pretty(&file)?, fs::PRIVATE)
        .with_context(|| format!("cannot save {}", path.display()))
}

fn read(paths: &Paths) -> Result<TrustFile> {
    let path = path(paths);
    match layer::read(&path)?.as_str() {
        "" => Ok(TrustFile::new()),
        text => serde_json::from_str(text)
            .with_context(|| format!("{} is damaged; remove it, then run `kitty trust` again", path.display())),
    }
}

fn path(paths: &Paths) -> PathBuf {
    paths.home.join("trust.json")
}

fn workspace_key(paths: &Paths) -> String {
    paths.workspace.as_os_str().as_encoded_bytes().escape_ascii().to_string()
}

fn setting_key(setting: &Setting) -> String {
    let file = setting.source.to_string();
    format!("{} {}", file.rsplit('/').next().unwrap_or_default(), setting.name)
}

fn digest(setting: &Setting) -> String {
    Sha256::digest(&setting.value).iter().map(|byte| format!("{byte:02x}")).collect()
}

//! Which of a project's settings the person has accepted.
//!
//! Trust is kept value by value, so accepting or writing one setting never vouches for its neighbours.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Paths, Setting, layer};
use crate::util::fs;

/// Something that a project's file asks for: a setting, a rule that allows, or a hook.
#[derive(Clone, Debug)]
pub struct Claim {
    pub file: PathBuf,
    pub name: String,
    pub(super) value: String,
    /// The value with any secret masked.
    pub shown: String,
}

impl Claim {
    pub(super) fn new(file: &Path, name: String, value: String) -> Self {
        Self { file: file.into(), name, shown: value.clone(), value }
    }

    fn key(&self) -> String {
        format!("{} {}", self.file.file_name().unwrap_or_default().display(), self.name)
    }

    fn digest(&self) -> String {
        Sha256::digest(&self.value).iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl From<&Setting> for Claim {
    fn from(setting: &Setting) -> Self {
        let (file, name) = (setting.source.to_string().into(), setting.name.to_string());
        Self { file, name, value: setting.value.clone(), shown: setting.shown() }
    }
}

/// A claim that does nothing until the person trusts it.
#[derive(Clone, Debug)]
pub struct Held {
    pub claim: Claim,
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

/// Sorts a project's claims into those that the person has accepted and those that wait.
pub(super) struct Trust<'a> {
    paths: &'a Paths,
    /// Read at the first claim, since most projects make none.
    accepted: Option<BTreeMap<String, Accepted>>,
    pub held: Vec<Held>,
}

impl<'a> Trust<'a> {
    pub fn new(paths: &'a Paths) -> Self {
        Self { paths, accepted: None, held: Vec::new() }
    }

    /// Whether this very value is trusted. If not, it is held.
    pub fn admits(&mut self, claim: Claim) -> Result<bool> {
        if self.accepted.is_none() {
            self.accepted = Some(read(self.paths)?.remove(&workspace_key(self.paths)).unwrap_or_default());
        }
        let earlier = self.accepted.as_ref().and_then(|accepted| accepted.get(&claim.key()));
        if earlier.is_some_and(|earlier| earlier.sha256 == claim.digest()) {
            return Ok(true);
        }
        self.held.push(Held { claim, was: earlier.map(|earlier| earlier.shown.clone()) });
        Ok(false)
    }
}

pub fn accept<'a>(paths: &Paths, claims: impl IntoIterator<Item = &'a Claim>) -> Result<()> {
    update(paths, |accepted| {
        for claim in claims {
            accepted.insert(claim.key(), Accepted { sha256: claim.digest(), shown: claim.shown.clone() });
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
    paths.origin.as_os_str().as_encoded_bytes().escape_ascii().to_string()
}

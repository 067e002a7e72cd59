//! From a permit to a profile.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Access, Area, Backend, Guard, Profile};
use crate::config::{self, asset};
use crate::git::Layout;
use crate::policy::{self, GitAccess, Permit, Placement, Places, Repository};
use crate::protocol::Grant;
use crate::util::fs;

/// The fields are described in `assets/sandbox.toml`.
#[derive(Deserialize)]
struct Facts {
    registries: Vec<String>,
    mirror_variables: Vec<String>,
    mirror_files: Vec<String>,
    caches: BTreeMap<String, Vec<String>>,
    agents: BTreeMap<String, AgentNeeds>,
}

/// What another coding agent needs in order to run at all.
#[derive(Clone, Deserialize)]
pub struct AgentNeeds {
    pub grants: Vec<Grant>,
    pub addresses: Vec<String>,
    pub read_only: Vec<PathBuf>,
}

pub struct Planner {
    facts: Facts,
    caches: Vec<PathBuf>,
    /// Things that commands need, in places that the sandbox replaces.
    shown: Vec<PathBuf>,
}

impl Planner {
    /// Makes the temporary folder, and the caches of the tools that are installed.
    pub fn new(places: &Places) -> Result<Self> {
        let facts: Facts = toml::from_str(asset!("sandbox.toml").embedded).context("sandbox.toml")?;
        fs::create_private_dir(&places.temporary)
            .with_context(|| format!("cannot create {}", places.temporary.display()))?;
        let search_path: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        let mut caches = Vec::new();
        for (_, folders) in
            facts.caches.iter().filter(|(tool, _)| search_path.iter().any(|folder| folder.join(tool).exists()))
        {
            for folder in folders.iter().map(|folder| cache_path(folder)) {
                caches.extend(std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).ok());
            }
        }
        // A tool's `bin` is no use without the `lib` beside it.
        let tools = search_path
            .iter()
            .map(|folder| folder.parent().filter(|_| folder.ends_with("bin")).unwrap_or(folder).to_owned());
        let named = ["RUSTUP_HOME", "CARGO_HOME", "VIRTUAL_ENV", "SSL_CERT_FILE"]
            .into_iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        let shown = tools
            .chain(named)
            .chain(places.home.clone())
            .chain(std::env::current_exe())
            .chain(["/run/current-system".into()]);
        let shown =
            shown.filter(|path| is_replaced(path)).filter(|path| places.zone(path) != policy::Zone::Secret).collect();
        Ok(Self { facts, caches, shown })
    }

    pub fn registries(&self) -> &[String] {
        &self.facts.registries
    }

    pub fn agent(&self, program: &str) -> Option<&AgentNeeds> {
        self.facts.agents.get(program)
    }

    pub fn profile(&self, places: &Places, permit: &Permit) -> Profile {
        let can_write = permit.placement != Placement::ReadOnlySandbox;
        let mut profile = Profile::default();
        let mut areas =
            vec![Area(places.workspace.clone(), if can_write { Access::Writable } else { Access::ReadOnly })];
        areas.extend(all(self.shown.iter().cloned(), Access::Shown));
        areas.extend(all(self.caches.iter().filter(|_| can_write).cloned(), Access::Writable));
        areas.extend(all(places.read_only.iter().cloned(), Access::ReadOnly));
        areas.extend(all(places.secret.iter().filter(|secret| **secret != places.workspace).cloned(), Access::Hidden));
        areas.extend(all(places.revealed.iter().cloned(), Access::ReadOnly));
        areas.push(Area(places.temporary.clone(), Access::Writable));
        areas.extend(Self::git_areas(places, if can_write { permit.git } else { GitAccess::ReadOnly }));

        let mirrors = if permit.grants.contains(&Grant::Registries) { self.mirrors() } else { Vec::new() };
        for grant in permit.grants.iter().chain(&mirrors) {
            match grant {
                Grant::Registries => profile.hosts.extend(self.facts.registries.clone()),
                Grant::Host(host) => profile.hosts.push(host.clone()),
                Grant::Port(port) => profile.ports.push(*port),
                Grant::Loopback => profile.walls.any_port = true,
                Grant::Variable(name) => profile.variables.push(name.clone()),
                // No grant opens what is listed as secret or read-only, though one may contain it.
                Grant::Socket(path) | Grant::Read(path) | Grant::Write(path)
                    if matches!(places.zone(path), policy::Zone::Secret | policy::Zone::ReadOnly) => {}
                Grant::Socket(path) => areas.push(Area(path.clone(), Access::Socket)),
                Grant::Read(path) => areas.push(Area(path.clone(), Access::Shown)),
                Grant::Write(path) => {
                    let home = places.home.iter().filter(|home| home.starts_with(path));
                    areas.splice(0..0, all(home.flat_map(|home| policy::dot_files(home)), Access::ReadOnly));
                    create_if_missing(
                        path,
                        permit.new_files.contains(path)
                            || path.extension().is_some_and(|extension| extension.len() > 1),
                    );
                    areas.push(Area(path.clone(), Access::Writable));
                }
                Grant::GitCommits
                | Grant::GitSettings
                | Grant::Unprotected
                | Grant::Private(_)
                | Grant::Mcp(_)
                | Grant::Edits
                | Grant::Outside(_)
                | Grant::Command(_) => {}
            }
        }
        // Showing a path must not take away the right to write it, as when the workspace's `bin` is on the `PATH`.
        let writable: Vec<_> =
            areas.iter().filter(|area| area.1 == Access::Writable).map(|area| area.0.clone()).collect();
        areas.retain(|Area(path, access)| *access != Access::Shown || !writable.contains(path));
        areas.sort_by_key(|Area(path, _)| path.components().count());
        (profile.walls.areas, profile.walls.temporary) = (areas, places.temporary.clone());
        profile
    }

    /// Watches what the back end cannot protect: with namespaces, only paths where there is nothing yet to mount on.
    pub fn guard(&self, places: &Places, permit: &Permit, backend: Backend) -> Guard {
        let repository = places.repository();
        let is_unprotected = |path: &PathBuf| {
            backend == Backend::Landlock || !path.symlink_metadata().is_ok_and(|found| !found.is_symlink())
        };
        let mut watched = vec![places.workspace.join(".kitty")];
        let dot_git = places.workspace.join(".git");
        let mut open = Vec::new();
        match &repository {
            _ if permit.git == GitAccess::Settings => {}
            Some(Repository { layout, hooks }) => {
                watched.extend([hooks.clone()].into_iter().chain((layout.common != dot_git).then_some(dot_git)));
                if backend == Backend::Landlock || permit.git > GitAccess::ReadOnly {
                    watched.extend(layout.settings());
                }
                open.extend(
                    (permit.git == GitAccess::Branches)
                        .then(|| layout.settings())
                        .into_iter()
                        .flatten()
                        .filter(|path| changes_with_branches(path, layout)),
                );
            }
            None => watched.extend(["hooks", "config"].map(|name| dot_git.join(name))),
        }
        watched.retain(is_unprotected);
        Guard::over(
            watched.into_iter().chain(open).filter(|path| !places.revealed.iter().any(|own| own.starts_with(path))),
        )
    }

    /// Whether an agent could have put a program there.
    pub fn is_writable(&self, places: &Places, path: &Path) -> bool {
        let path = policy::resolve_loosely(path);
        [&places.workspace, &places.temporary].into_iter().chain(&self.caches).any(|root| path.starts_with(root))
    }

    fn git_areas(places: &Places, access: GitAccess) -> Vec<Area> {
        let Some(Repository { layout, hooks }) = places.repository() else { return Vec::new() };
        let mut areas = vec![Area(places.workspace.join(".git"), Access::ReadOnly)];
        if places.zone(&layout.common) == policy::Zone::Secret {
            return areas;
        }
        let is_open = access > GitAccess::ReadOnly && (layout.is_own || layout.common.starts_with(&places.workspace));
        areas.retain(|Area(path, _)| *path != layout.common);
        areas.push(Area(layout.common.clone(), if is_open { Access::Writable } else { Access::ReadOnly }));
        // Git would take a worktree that it cannot see for a deleted one, and prune it.
        areas.extend(all(
            is_open
                .then(|| layout.worktrees())
                .into_iter()
                .flatten()
                .filter(|path| is_replaced(path) && *path != places.workspace),
            Access::Shown,
        ));
        if access < GitAccess::Settings {
            let tracks_branches =
                |path: &PathBuf| access == GitAccess::Branches && changes_with_branches(path, &layout);
            let settings = if is_open { layout.settings() } else { Vec::new() };
            let hooks = Some(hooks).filter(|hooks| hooks.starts_with(&places.workspace) && *hooks != places.workspace);
            areas
                .extend(all(settings.into_iter().filter(|path| !tracks_branches(path)).chain(hooks), Access::ReadOnly));
        }
        areas
    }

    fn mirrors(&self) -> Vec<Grant> {
        let variables = self.facts.mirror_variables.iter().filter_map(|name| std::env::var(name).ok());
        let files = self.facts.mirror_files.iter().filter_map(|name| fs::read_text(&cache_path(name)).ok()?);
        variables.chain(files).flat_map(|text| policy::grants_for_urls(&text).collect::<Vec<_>>()).collect()
    }
}

/// Git must be able to change these to manage branches and worktrees, so they are watched in place of being locked.
fn changes_with_branches(path: &Path, layout: &Layout) -> bool {
    path == layout.common.join("config") || path.starts_with(layout.common.join("worktrees"))
}

fn all(paths: impl Iterator<Item = PathBuf>, access: Access) -> impl Iterator<Item = Area> {
    paths.map(move |path| Area(path, access))
}

/// Follows the variables with which people move these folders.
fn cache_path(listed: &str) -> PathBuf {
    let moved = [("~/.cargo", "CARGO_HOME"), ("~/.cache", "XDG_CACHE_HOME"), ("~/go", "GOPATH")].into_iter().find_map(
        |(usual, variable)| {
            let rest = Path::new(listed).strip_prefix(usual).ok()?;
            Some(PathBuf::from(std::env::var_os(variable)?).join(rest)).filter(|path| path.is_absolute())
        },
    );
    moved.unwrap_or_else(|| config::expand(Path::new(listed), Path::new("/")))
}

/// There has to be something at a path before it can be opened to a command.
fn create_if_missing(path: &Path, as_file: bool) {
    if path.symlink_metadata().is_err() {
        if as_file { std::fs::File::create_new(path).map(drop) } else { std::fs::create_dir_all(path) }.ok();
    }
}

/// Whether it is inside a folder of which the sandbox has its own.
fn is_replaced(path: &Path) -> bool {
    ["/tmp", "/var/tmp", "/run"].iter().any(|root| path.starts_with(root) && path != Path::new(root))
}

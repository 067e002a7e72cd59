//! Telling a model what the sandbox denied its command, from what the command printed.

use std::path::{Path, PathBuf};

use super::Profile;
use crate::config::is_credential_name;
use crate::policy::{self, Permit, Placement, Places, Zone};
use crate::protocol::{Grant, Protection};

const NO_WRITE: [&str; 3] = ["Read-only file system", "read-only file system", "Device or resource busy"];
const NOT_PERMITTED: [&str; 3] = ["Permission denied", "permission denied", "Operation not permitted"];
const NO_ROUTE: [&str; 6] = [
    "ould not resolve host",
    "in name resolution",
    "EAI_AGAIN",
    "etwork is unreachable",
    "ENETUNREACH",
    "failed to lookup address",
];
const NO_CONNECTION: [&str; 5] =
    ["onnection refused", "ECONNREFUSED", "Failed to connect", "Cannot connect", "ould not connect"];

pub struct Evidence<'a> {
    pub command: &'a str,
    pub cwd: &'a Path,
    pub output: &'a str,
    pub failed: bool,
    /// What the proxy turned away while the command ran.
    pub refused_hosts: &'a [String],
}

/// A note for the model, and the access that it names. `None` if the sandbox does not seem to have been in the way.
pub fn what_was_lacking(
    evidence: &Evidence,
    places: &Places,
    permit: &Permit,
    profile: &Profile,
    (protection, registries): (Protection, &[String]),
) -> Option<(String, Vec<Grant>)> {
    let lines = |phrases: &'static [&str]| {
        evidence.output.lines().filter(|line| phrases.iter().any(|phrase| line.contains(phrase)))
    };
    let is_partial = protection == Protection::Partial;
    let host_grant =
        |host: &String| if registries.contains(host) { Grant::Registries } else { Grant::Host(host.clone()) };
    // Many tools look for updates on the side, and do their work without.
    let minded =
        evidence.failed || ["403", "no grant", "roxy", "unnel"].iter().any(|sign| evidence.output.contains(sign));
    let mut grants: Vec<_> = evidence.refused_hosts.iter().filter(|_| minded).map(host_grant).collect();
    let mut notes = Vec::new();

    let denials = lines(&NO_WRITE).chain(lines(&NOT_PERMITTED).filter(|_| is_partial));
    for path in denials.take(20).flat_map(|line| paths_in(line, evidence.cwd)) {
        match places.zone(&path) {
            _ if permit.placement == Placement::ReadOnlySandbox => notes.push("The mode is read-only.".to_owned()),
            Zone::Git if path.ends_with("config") || path.iter().any(|step| step == "hooks") => {
                grants.push(Grant::GitSettings)
            }
            Zone::Git => {
                notes.push("Only a call made of plain git commands can write to .git: run them by themselves.".into())
            }
            Zone::Secret => notes.push(format!("{} is closed to agents.", path.display())),
            Zone::ReadOnly => notes.push(format!(
                "{} is read-only, and stays as it was. If Git must update it, ask for \"outside\".",
                path.display()
            )),
            Zone::Workspace if places.repository().is_some_and(|repository| path.starts_with(repository.hooks)) => {
                grants.push(Grant::GitSettings)
            }
            Zone::Outside if is_partial && path.starts_with("/tmp") => {
                notes.push("Use $TMPDIR in place of /tmp.".into())
            }
            Zone::Outside => grants.push(Grant::Write(
                path.ancestors().take_while(|above| !above.exists()).last().unwrap_or(&path).into(),
            )),
            Zone::Workspace | Zone::Temporary => {}
        }
    }
    // A pipe into `tail` hides the exit status, so the text has to speak for itself.
    if grants.is_empty() {
        let named = format!("{}\n{}", evidence.command, evidence.output);
        let is_cut_off = lines(&NO_ROUTE).chain(lines(&NO_CONNECTION)).next().is_some();
        if is_cut_off || (is_partial && notes.is_empty() && evidence.output.contains("peration not permitted")) {
            grants.extend(host_services(&named, profile));
            if grants.is_empty() && is_partial && !profile.walls.any_port {
                notes.push(
                    "There is no network. Ask for \"host:NAME\", \"registries\", or \"loopback\" for a test server."
                        .into(),
                );
            } else if grants.is_empty() && lines(&NO_ROUTE).next().is_some() {
                notes.push("Only HTTP(S) through the proxy can be granted, as \"host:NAME\". For ssh and the like, ask for \"outside\".".into());
            }
        }
        let is_withheld = |name: &String| {
            evidence.failed
                && is_credential_name(name)
                && named.contains(name.as_str())
                && !profile.variables.contains(name)
        };
        let names = std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| !name.starts_with("KITTY_"));
        grants.extend(names.filter(is_withheld).map(Grant::Variable));
        if evidence.output.contains("failed to sign") {
            notes.push("Signing needs the user's keys: ask for \"outside\".".into());
        }
    }
    grants.sort();
    grants.dedup();
    notes.dedup();
    if !grants.is_empty() && permit.placement != Placement::ReadOnlySandbox {
        let list = serde_json::to_string(&grants).unwrap_or_default();
        notes.push(format!("It lacked access.{ADVICE}{list} and a reason."));
    }
    (!notes.is_empty()).then(|| (format!("[sandbox: {}]", notes.join(" ")), grants))
}

const ADVICE: &str = " If the task needs that, call again with \"access\": ";

/// For a person, who cannot call again.
pub fn without_advice(output: &str) -> String {
    output.rsplit_once(ADVICE).map_or(output.into(), |(before, _)| format!("{before}]"))
}

/// The last path that an error line names.
fn paths_in(line: &str, cwd: &Path) -> Option<PathBuf> {
    let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’():,".contains(c));
    let word = words.rev().find(|word| {
        (word.contains('/') && !word.starts_with("//")) || word.starts_with(".git") || word.starts_with(".kitty")
    })?;
    Some(policy::resolve_loosely(&cwd.join(word)))
}

/// The ports and sockets that the text mentions and that the host, unlike the sandbox, has listeners on.
fn host_services(text: &str, profile: &Profile) -> Vec<Grant> {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default()).concat();
    let port_of = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, "0A", ..] => u16::from_str_radix(address.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    let numbers: Vec<u16> =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect();
    let ports =
        tables.lines().filter_map(port_of).filter(|port| numbers.contains(port) && !profile.ports.contains(port));
    let words = text
        .split(|c: char| c.is_whitespace() || "'\"".contains(c))
        .filter_map(|word| word.find('/').map(|at| &word[at..]));
    let is_socket = |path: &PathBuf| {
        path.metadata().is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_socket(&found.file_type()))
    };
    let sockets = words
        .take(200)
        .filter_map(|word| Path::new(word.trim_end_matches(['.', ':', ','])).canonicalize().ok())
        .filter(is_socket);
    ports.map(Grant::Port).chain(sockets.map(Grant::Socket)).collect()
}

//! What an agent may do, and asking the person for more.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::QuestionId;

/// How much an agent may do unasked, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    ReadOnly,
    Ask,
    #[default]
    Auto,
    Full,
}

impl Mode {
    pub const MEANINGS: [&str; 4] = [
        "Nothing can be changed",
        "Each change and command is yours to approve",
        "Anything inside the sandbox runs unasked",
        "No sandbox, and almost no questions",
    ];
    pub const NAMES: [&str; 4] = ["read-only", "ask", "auto", "full"];

    /// An unknown name is taken for the safest mode.
    pub fn named(name: &str) -> Self {
        [Self::Ask, Self::Auto, Self::Full].into_iter().find(|mode| mode.name() == name).unwrap_or(Self::ReadOnly)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// How much the OS sandbox can enforce on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    None,
    Partial,
    Full,
}

impl Protection {
    /// What is really in force in `mode`, for a status line.
    pub fn describe(self, mode: Mode) -> &'static str {
        match self {
            _ if mode == Mode::Full => "no sandbox",
            Self::None => "no sandbox",
            Self::Partial => "partial sandbox",
            Self::Full => "sandboxed",
        }
    }
}

/// One narrow permission. Its text form is what `--allow`, rules files and models write.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Grant {
    /// The public package registries, and the person's configured mirrors.
    Registries,
    /// A name, perhaps starting with `*.`, on ports 80 and 443 unless it ends in another.
    Host(String),
    /// A port on the host's own loopback.
    Port(u16),
    /// For the network tools: `NAME:PORT`, where that is on a private network.
    Private(String),
    /// An MCP server's tools: `SERVER` for all, or `SERVER/TOOL`, with wildcards.
    Mcp(String),
    /// Any loopback port, for back ends that cannot give commands a loopback of their own.
    Loopback,
    Socket(PathBuf),
    Read(PathBuf),
    Write(PathBuf),
    Variable(String),
    /// Writing the rest of `.git`, for any program and not only plain Git commands.
    GitCommits,
    /// Changing the repository's hooks and config.
    GitSettings,
    /// Running a step although no checkpoint can be taken.
    Unprotected,
    /// Changing the workspace's files in `ask` mode.
    Edits,
    /// Running commands that match this pattern outside the sandbox.
    Outside(String),
    /// Running commands that match this pattern unasked.
    Command(String),
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registries => f.write_str("registries"),
            Self::Host(host) => write!(f, "host:{host}"),
            Self::Port(port) => write!(f, "port:{port}"),
            Self::Private(place) => write!(f, "private:{place}"),
            Self::Mcp(tools) => write!(f, "mcp:{tools}"),
            Self::Loopback => f.write_str("loopback"),
            Self::Socket(path) => write!(f, "socket:{}", path.display()),
            Self::Read(path) => write!(f, "read:{}", path.display()),
            Self::Write(path) => write!(f, "path:{}", path.display()),
            Self::Variable(name) => write!(f, "env:{name}"),
            Self::GitCommits => f.write_str("git-commits"),
            Self::GitSettings => f.write_str("git-config"),
            Self::Unprotected => f.write_str("unprotected"),
            Self::Edits => f.write_str("edits"),
            Self::Outside(pattern) => write!(f, "outside:{pattern}"),
            Self::Command(pattern) => f.write_str(pattern),
        }
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "registries, host:NAME, port:NUMBER, socket:PATH, path:PATH, read:PATH, env:NAME, \
                             git-commits, git-config, outside:COMMAND, mcp:SERVER/TOOL, private:NAME:PORT, or a command such as \"git push\"";
        let text = text.trim();
        let wrong = || format!("\"{text}\" is not a kind of access; use {FORMS}");
        let (kind, value) = text.split_once(':').filter(|(kind, _)| !kind.contains(' ')).unwrap_or((text, ""));
        let port = |number: &str| number.parse().ok().filter(|port| *port > 0).map(Self::Port).ok_or_else(wrong);
        Ok(match (kind.to_lowercase().as_str(), value.trim()) {
            ("registries", "") => Self::Registries,
            ("loopback", "") => Self::Loopback,
            ("git-commits", "") => Self::GitCommits,
            ("git-config", "") => Self::GitSettings,
            ("unprotected", "") => Self::Unprotected,
            ("edits", "") => Self::Edits,
            (_, "") if text.is_empty() || kind != text => return Err(wrong()),
            (_, "") => Self::Command(text.into()),
            ("port", number) => port(number)?,
            ("host", host) => match host.rsplit_once(':') {
                Some(("localhost" | "127.0.0.1" | "[::1]", number)) => port(number)?,
                _ if host.contains(['/', ' ', '@']) => return Err(wrong()),
                _ => Self::Host(host.to_lowercase()),
            },
            ("private", place) => Self::Private(place.to_lowercase()),
            ("mcp", tools) => Self::Mcp(tools.into()),
            ("socket", path) => Self::Socket(path.into()),
            ("read", path) => Self::Read(path.into()),
            ("path" | "write", path) => Self::Write(path.into()),
            ("env", name) => Self::Variable(name.into()),
            ("outside", pattern) => Self::Outside(pattern.into()),
            _ => return Err(wrong()),
        })
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.to_string()
    }
}

impl TryFrom<String> for Grant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A tool call that waits for the person.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub id: QuestionId,
    /// The child agent that it is from.
    pub asker: Option<String>,
    pub kind: QuestionKind,
    /// Exactly what would be done, or what the model asks.
    pub action: String,
    pub choices: Vec<String>,
    pub reasons: Vec<String>,
    /// What an answer for the session or the project would save. If it is empty, every yes is for once.
    pub grants: Vec<Grant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    /// Approval of a command, or of any other call.
    #[default]
    Call,
    /// Approval of a change to a file, which is given as a unified diff.
    Edit,
    /// The model's own question.
    Choice,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Once,
    Session,
    Project,
    No,
    /// For the model. As the answer to an approval, they refuse it.
    Words(String),
}

//! What people, models and files may say of a task, and turning that into what the rules take.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer};

use super::denial::Code;
use super::scope::Scope;
use super::task::{Author, Check, Judge, Task};
use crate::config::{Paths, Secrets};
use crate::util::text;

const LONGEST_SUBJECT: usize = 500;
const LONGEST_TEXT: usize = 64 << 10;
const MOST_PATHS: usize = 1000;
pub const MOST_AT_ONCE: usize = 100_000;
const PRIORITIES: [(&str, i32); 6] =
    [("low", -1), ("normal", 0), ("medium", 0), ("high", 1), ("urgent", 2), ("critical", 2)];

/// As given. What is `None` is left as it is, or at its default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    #[serde(deserialize_with = "word")]
    pub id: Option<String>,
    #[serde(alias = "title")]
    pub subject: Option<String>,
    pub description: Option<String>,
    #[serde(deserialize_with = "word")]
    pub priority: Option<String>,
    /// An empty one is none.
    pub check: Option<String>,
    #[serde(deserialize_with = "words")]
    pub paths: Option<Vec<String>>,
    #[serde(deserialize_with = "words")]
    pub after: Option<Vec<String>>,
    #[serde(deserialize_with = "words")]
    pub not_after: Option<Vec<String>>,
    /// An empty one is the usual.
    pub role: Option<String>,
    pub revision: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub subject: Option<String>,
    pub description: Option<String>,
    pub priority: Option<i32>,
    pub role: Option<Option<String>>,
    pub check: Option<Option<Check>>,
    pub paths: Option<Vec<String>>,
    pub after: Vec<String>,
    pub not_after: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct NewTask {
    /// What others in its batch call it.
    pub name: Option<String>,
    pub after: Vec<String>,
    /// Without its id and prerequisites.
    pub task: Task,
}

/// Who gave some fields, and where.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub author: Author,
    pub paths: &'a Paths,
    pub secrets: &'a Secrets,
}

impl Fields {
    pub fn into_patch(self, origin: Origin) -> Result<Patch> {
        let prose = |text: String, field, limit| {
            let message = || format!("the {field} is over {limit} characters; shorten it, and keep the rest in a file");
            ensure!(text.len() <= limit || text.chars().count() <= limit, invalid(message()));
            Ok(origin.secrets.redact(text::printable(&text).trim()).into_owned())
        };
        let subject = self.subject.map(|subject| prose(subject, "subject", LONGEST_SUBJECT)).transpose()?;
        let subject = subject.map(|subject| subject.split_whitespace().collect::<Vec<_>>().join(" "));
        ensure!(subject.as_deref() != Some(""), invalid("the subject is empty; say what is to be done"));
        let names =
            |names: Option<Vec<String>>| names.into_iter().flatten().filter(|name| !name.trim().is_empty()).collect();
        Ok(Patch {
            subject,
            description: self.description.map(|text| prose(text, "description", LONGEST_TEXT)).transpose()?,
            priority: self.priority.as_deref().map(priority).transpose()?,
            role: self.role.map(|role| Some(text::headline(&role, 40).to_lowercase()).filter(|role| !role.is_empty())),
            check: self.check.map(|command| origin.check(&command)).transpose()?,
            paths: self.paths.map(|paths| origin.patterns(&paths)).transpose()?,
            after: names(self.after),
            not_after: names(self.not_after),
        })
    }

    pub fn into_task(mut self, origin: Origin) -> Result<NewTask> {
        self.subject.get_or_insert_default();
        let name = self.id.take().map(|name| text::headline(&name, LONGEST_SUBJECT)).filter(|name| !name.is_empty());
        let (patch, mut task) = (self.into_patch(origin)?, Task::default());
        patch.write_to(&mut task);
        Ok(NewTask { name, after: patch.after, task })
    }
}

impl Patch {
    /// All but the dependencies. A person who gives a check's command again makes it theirs, and an agent does not.
    pub(super) fn write_to(&self, task: &mut Task) {
        fn set<T: Clone>(field: &mut T, value: Option<&T>) {
            value.into_iter().for_each(|value| field.clone_from(value));
        }
        let is_repeat = |check: &&Option<Check>| {
            let keeps = |check: &Check| check.author == Author::Agent || task.judge() != Judge::Shell;
            check.as_ref().is_some_and(|check| keeps(check) && task.command() == Some(&check.command))
        };
        let check = self.check.as_ref().filter(|check| !is_repeat(check));
        set(&mut task.subject, self.subject.as_ref());
        set(&mut task.description, self.description.as_ref());
        set(&mut task.priority, self.priority.as_ref());
        set(&mut task.role, self.role.as_ref());
        set(&mut task.check, check);
        set(&mut task.paths, self.paths.as_ref());
    }
}

impl Origin<'_> {
    fn folder(&self) -> &Path {
        self.paths.folder.strip_prefix(&self.paths.workspace).unwrap_or(Path::new(""))
    }

    fn check(&self, command: &str) -> Result<Option<Check>> {
        let command = command.trim().replace("\r\n", "\n");
        ensure!(command.len() <= LONGEST_TEXT, invalid("the check is over 64 kB; put it in a script, and run that"));
        let is_clean = matches!(self.secrets.redact(&command), Cow::Borrowed(_));
        ensure!(is_clean, invalid("the check holds a secret, which kitty does not store; read it from a variable"));
        ensure!(!command.contains('\0'), invalid("the check has a NUL character in it; take that out"));
        Ok((!command.is_empty()).then(|| Check {
            command,
            folder: self.folder().into(),
            author: self.author,
            judge: Judge::Shell,
        }))
    }

    pub fn patterns(&self, given: &[String]) -> Result<Vec<String>> {
        ensure!(given.len() <= MOST_PATHS, invalid(format!("there are over {MOST_PATHS} paths; name their folders")));
        let given = given.iter().map(|pattern| pattern.trim()).filter(|pattern| !pattern.is_empty());
        let patterns = given.map(|pattern| self.pattern(pattern)).collect::<Result<Vec<_>>>()?;
        Scope::new(&patterns).map_err(|error| invalid(format!("{error}; mend it, or escape the character with \\")))?;
        // The root is everything.
        Ok(if patterns.iter().any(String::is_empty) { Vec::new() } else { patterns })
    }

    /// From the workspace's root. As in `.gitignore`, a wildcard with no slash matches at any depth.
    fn pattern(&self, given: &str) -> Result<String> {
        let shown = text::headline(given, 80);
        ensure!(!given.starts_with('!'), invalid(format!("{shown}: paths cannot be excluded; name those that count")));
        ensure!(given.len() <= 4096, invalid(format!("{shown} is too long for a path; name its folder")));
        let depth = if given.contains(['*', '?']) && !given.trim_end_matches('/').contains('/') { "**" } else { "" };
        let mut path = PathBuf::new();
        for part in self.paths.folder.join(depth).join(given).components() {
            if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
        }
        let resolved = if Path::new(given).is_absolute() { crate::policy::resolve_loosely(&path) } else { path };
        let inside = resolved.strip_prefix(&self.paths.workspace);
        let inside = inside.map_err(|_| invalid(format!("{shown} is outside the workspace; name files inside it")))?;
        Ok(inside.to_string_lossy().into_owned())
    }
}

fn priority(given: &str) -> Result<i32> {
    let given = given.trim();
    let named = PRIORITIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(given)).map(|(_, number)| *number);
    named.or(given.parse().ok()).or(given.is_empty().then_some(0)).ok_or_else(|| {
        invalid(format!(
            "\"{}\" is no priority; use low, normal, high, urgent, or a number (higher comes first)",
            text::headline(given, 40)
        ))
    })
}

fn invalid(message: impl Into<String>) -> anyhow::Error {
    Code::InvalidTask.deny(None, message)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or a whole number")]
enum Word {
    Text(String),
    Number(i64),
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        match word {
            Word::Text(text) => text,
            Word::Number(number) => number.to_string(),
        }
    }
}

fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Word>::deserialize(deserializer)?.map(String::from))
}

fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of texts")]
    enum Words {
        Many(Vec<Word>),
        One(Word),
    }
    Ok(Option::<Words>::deserialize(deserializer)?.map(|words| match words {
        Words::Many(words) => words.into_iter().map(String::from).collect(),
        Words::One(word) => vec![word.into()],
    }))
}

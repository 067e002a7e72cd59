//! Adding to kitty's own files. Each is read once to see what it has, and once more to be changed.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use toml_edit::DocumentMut;

use super::{read, read_json};
use crate::config::mcp::{self, Scope, Spec};
use crate::config::{Paths, find_credential, is_credential_name};
use crate::util::fs;

/// Their paths must fit on one command line.
const COPIES_AT_ONCE: usize = 100;

pub enum Deed {
    Append(PathBuf, String),
    /// A file or a folder, and the folder that it goes into.
    Copy(PathBuf, PathBuf),
    Server(Scope, String, Box<Spec>),
    Hook(PathBuf, String, Value),
    /// A list's name in `rules.toml`, and what to add to it.
    Rule(PathBuf, &'static str, String),
}

/// What each of kitty's files and folders has, or is planned to get.
#[derive(Default)]
pub struct Inventory {
    marks: HashMap<PathBuf, HashSet<Value>>,
    texts: HashMap<PathBuf, String>,
}

impl Inventory {
    /// Says whether the deed would add anything. From now on it counts as done.
    pub fn admit(&mut self, deed: &Deed, paths: &Paths) -> Result<bool> {
        let (place, mark) = deed.mark(paths);
        let is_there = match deed {
            Deed::Append(file, words) => loaded(&mut self.texts, file, || read(file))?.contains(words),
            // The file system is asked, since it may take no notice of letter case.
            Deed::Copy(from, folder) => folder.join(from.file_name().unwrap_or_default()).symlink_metadata().is_ok(),
            _ => false,
        };
        Ok(!is_there && loaded(&mut self.marks, &place, || deed.marks_at(&place, paths))?.insert(mark))
    }
}

fn loaded<'a, T>(
    known: &'a mut HashMap<PathBuf, T>,
    path: &Path,
    load: impl FnOnce() -> Result<T>,
) -> Result<&'a mut T> {
    Ok(match known.entry(path.into()) {
        Entry::Occupied(found) => found.into_mut(),
        Entry::Vacant(unknown) => unknown.insert(load()?),
    })
}

impl Deed {
    pub fn shares_a_secret(&self, paths: &Paths) -> bool {
        let (file, words) = match self {
            Self::Hook(file, _, group) => (file, group.to_string()),
            Self::Rule(file, _, pattern) => (file, pattern.clone()),
            _ => return false,
        };
        let sets_one = |word: &str| {
            word.split_once('=').is_some_and(|(name, value)| is_credential_name(name) && !value.starts_with('$'))
        };
        !file.starts_with(&paths.home) && (find_credential(&words).is_some() || words.split([' ', '"']).any(sets_one))
    }

    /// Where it adds, and what tells its addition from the others there.
    fn mark(&self, paths: &Paths) -> (PathBuf, Value) {
        match self {
            Self::Append(file, words) => (file.clone(), json!(words)),
            Self::Copy(from, folder) => (folder.clone(), json!(from.file_name())),
            Self::Server(scope, name, _) => (scope.file(paths), json!([scope.keys(paths), name])),
            Self::Hook(file, event, group) => (file.clone(), json!([event, group])),
            Self::Rule(file, list, pattern) => (file.clone(), json!([list, pattern])),
        }
    }

    /// Those of what the file lists already. It fails for one that cannot be saved, so that only its own deeds are left out.
    fn marks_at(&self, place: &Path, paths: &Paths) -> Result<HashSet<Value>> {
        ensure_no_link(place, paths)?;
        Ok(match self {
            Self::Append(..) | Self::Copy(..) => HashSet::new(),
            Self::Server(..) => {
                let file = read_json(place)?;
                let marks = |keys: Vec<String>| {
                    let servers = keys.iter().fold(&file, |value, key| &value[key]).as_object();
                    Vec::from_iter(servers.into_iter().flatten().map(|(name, _)| json!([keys, name])))
                };
                [Scope::User, Scope::Local].into_iter().flat_map(|scope| marks(scope.keys(paths))).collect()
            }
            Self::Hook(..) => listed(&read_json(place)?["hooks"]).map(|hook| json!(hook)).collect(),
            Self::Rule(..) => {
                let marks = |(list, rule): (&String, &Value)| match rule.get("match").unwrap_or(rule) {
                    Value::Array(patterns) => patterns.iter().map(|pattern| json!([list, pattern])).collect(),
                    pattern => vec![json!([list, pattern])],
                };
                listed(&toml::from_str(&read(place)?)?).flat_map(marks).collect()
            }
        })
    }
}

/// Each item of each of an object's lists, with the list's name.
fn listed(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let lists = object.as_object().into_iter().flatten();
    lists.flat_map(|(name, list)| list.as_array().into_iter().flatten().map(move |item| (name, item)))
}

pub fn carry_out(deeds: impl Iterator<Item = Deed>, paths: &Paths) -> Result<()> {
    let (mut texts, mut hooks, mut rules) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut copies, mut servers) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for deed in deeds {
        match deed {
            Deed::Append(file, words) => {
                let text = loaded(&mut texts, &file, || Ok(read(&file)?.trim().to_owned()))?;
                text.extend([if text.is_empty() { "" } else { "\n\n" }, &words]);
            }
            Deed::Copy(from, folder) => copies.entry(folder).or_default().push(from),
            Deed::Server(scope, name, spec) => servers.push((scope, name, spec)),
            Deed::Hook(file, event, group) => add_hook(loaded(&mut hooks, &file, || read_json(&file))?, &event, group)
                .with_context(|| format!("{}: {event} has a form that cannot be added to", file.display()))?,
            Deed::Rule(file, list, pattern) => {
                add_rule(loaded(&mut rules, &file, || Ok(read(&file)?.parse()?))?, list, pattern)
                    .with_context(|| format!("{}: {list} has a form that cannot be added to", file.display()))?;
            }
        }
    }
    texts.iter().try_for_each(|(file, text)| save(file, &format!("{text}\n"), paths))?;
    hooks.iter().try_for_each(|(file, hooks)| save(file, &format!("{hooks:#}\n"), paths))?;
    rules.iter().try_for_each(|(file, rules)| save(file, &rules.to_string(), paths))?;
    servers.iter().try_for_each(|(scope, name, spec)| mcp::save(paths, *scope, name, Some(spec)).map(drop))?;
    copies.iter().try_for_each(|(folder, sources)| copy_into(folder, sources))
}

fn add_hook(file: &mut Value, event: &str, group: Value) -> Option<()> {
    let events = file.as_object_mut()?.entry("hooks").or_insert(json!({})).as_object_mut()?;
    events.entry(event).or_insert(json!([])).as_array_mut()?.push(group);
    Some(())
}

fn add_rule(file: &mut DocumentMut, list: &str, pattern: String) -> Option<()> {
    if matches!(list, "secret" | "read_only") {
        file.entry(list).or_insert(toml_edit::value(toml_edit::Array::new())).as_array_mut()?.push(pattern);
    } else {
        let rule = toml_edit::Table::from_iter([("match", pattern)]);
        match file.entry(list).or_insert(toml_edit::array()) {
            toml_edit::Item::ArrayOfTables(rules) => rules.push(rule),
            inline => inline.as_array_mut()?.push(rule.into_inline_table()),
        }
    }
    Some(())
}

/// A project's link could lead anywhere.
fn ensure_no_link(file: &Path, paths: &Paths) -> Result<()> {
    let is_direct = file.starts_with(&paths.home) || fs::resolve(file)? == file;
    ensure!(is_direct, "{} is a link; edit its target yourself", file.display());
    Ok(())
}

fn save(file: &Path, text: &str, paths: &Paths) -> Result<()> {
    ensure_no_link(file, paths)?;
    std::fs::create_dir_all(file.parent().unwrap_or(file))?;
    fs::replace(file, text.as_bytes(), fs::SHARED).with_context(|| format!("cannot save {}", file.display()))
}

fn copy_into(folder: &Path, sources: &[PathBuf]) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    for some in sources.chunks(COPIES_AT_ONCE) {
        let copied = Command::new("cp").args(["-RHp", "--"]).args(some).arg(folder).output()?;
        ensure!(copied.status.success(), "{}", String::from_utf8_lossy(&copied.stderr).trim());
    }
    Ok(())
}

//! What themes and keymaps share: named TOML files of tables of text, which inherit from each other.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use toml::de::{DeTable, DeValue};

use crate::config::{places, toml_error};
use crate::util::{fs, text};

/// One kind of file: those that are built in, and the folder in `KITTY_HOME` for the person's own.
pub struct Shelf {
    pub folder: &'static str,
    /// What a file inherits from if it does not say, and no built-in one has its name.
    pub usual: &'static str,
    pub built_in: &'static [(&'static str, &'static str)],
}

/// One line of a file.
pub struct Line {
    /// In lower case. It is empty above the first table.
    pub table: String,
    pub key: String,
    pub values: Vec<String>,
    /// Whether the person wrote it. Built-in files are checked by tests, which spares each start some of that.
    pub is_own: bool,
    file: Rc<(PathBuf, String)>,
    offset: usize,
}

impl Line {
    pub fn mistake(&self, message: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}: {message}", places(&self.file.0, &self.file.1)(self.offset))
    }
}

/// Ends a sentence about a name that is not known.
pub fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match text::nearest(word, known.clone()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("there are {}", Vec::from_iter(known).join(", ")),
    }
}

impl Shelf {
    pub fn names(&self, home: &Path) -> Vec<String> {
        let mut names: Vec<_> = self.built_in.iter().map(|(name, _)| (*name).to_owned()).collect();
        let own: Vec<_> =
            self.own(home).into_iter().map(|(name, _)| name).filter(|name| !names.contains(name)).collect();
        names.extend(own);
        names
    }

    /// The lines of each file that `name` stands on, the most basic first. With no home, only built-in files count.
    pub fn read(&self, home: Option<&Path>, name: &str) -> Result<Vec<Vec<Line>>> {
        let mut own = home.map(|home| self.own(home)).unwrap_or_default();
        let (mut files, mut seen, mut name) = (Vec::new(), Vec::new(), name.to_lowercase());
        let mut asker: Option<Line> = None;
        loop {
            let built_in = self.built_in.iter().find(|(known, _)| *known == name);
            // Each of the person's files is used once, so one that inherits from its own name gets the built-in one.
            let (file, implied) = match (own.iter().position(|(known, _)| *known == name), built_in) {
                (Some(index), _) => {
                    let path = own.remove(index).1;
                    let text = fs::read_exact_text(&path).with_context(|| format!("cannot read {}", path.display()))?;
                    ((path, text.unwrap_or_default()), Some(built_in.map_or(self.usual, |(name, _)| name)))
                }
                (None, Some((_, text))) => ((format!("{}/{name}.toml", self.folder).into(), (*text).to_owned()), None),
                (None, None) => {
                    let names = home.map(|home| self.names(home)).unwrap_or_default();
                    let problem = match seen.contains(&name) {
                        true => format!("{} inherit from each other in a circle", seen.join(" and ")),
                        false => format!(
                            "{} has no {name}; {}",
                            self.folder,
                            suggest(&name, names.iter().map(String::as_str))
                        ),
                    };
                    return Err(asker.map_or_else(|| anyhow!("{problem}"), |line| line.mistake(&problem)));
                }
            };
            let mut lines = parse(Rc::new(file))?;
            let is_parent = |line: &Line| line.table.is_empty() && line.key.eq_ignore_ascii_case("inherits");
            asker = lines.iter().position(is_parent).map(|index| lines.remove(index));
            if let Some(stray) = lines.iter().find(|line| line.table.is_empty()) {
                return Err(
                    stray.mistake(format!("{} belongs in a table; only inherits goes above the first", stray.key))
                );
            }
            files.insert(0, lines);
            let parent = asker
                .as_ref()
                .map(|line| line.values.concat().trim().to_lowercase())
                .filter(|name| !name.is_empty())
                .or(implied.map(String::from));
            let Some(parent) = parent else { return Ok(files) };
            seen.push(std::mem::replace(&mut name, parent));
        }
    }

    fn own(&self, home: &Path) -> Vec<(String, PathBuf)> {
        let named =
            |path: PathBuf| Some((path.file_name()?.to_str()?.to_lowercase().strip_suffix(".toml")?.to_owned(), path));
        let paths = home.join(self.folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut own: Vec<_> = paths.filter_map(named).filter(|(name, _)| !name.starts_with('.')).collect();
        own.sort();
        own
    }
}

fn parse(file: Rc<(PathBuf, String)>) -> Result<Vec<Line>> {
    let (path, text) = &*file;
    let top = DeTable::parse(text).map_err(|error| toml_error(path, text, error.span(), error.message()))?;
    let mut lines = Vec::new();
    flatten(top.get_ref(), &mut Vec::new(), &file, &mut lines)?;
    lines.sort_by_key(|line| line.offset);
    Ok(lines)
}

fn flatten(
    table: &DeTable,
    above: &mut Vec<String>,
    file: &Rc<(PathBuf, String)>,
    lines: &mut Vec<Line>,
) -> Result<()> {
    for (key, value) in table {
        let word = |value: &toml::Spanned<DeValue>| match value.get_ref() {
            DeValue::Integer(_) => file.1.get(value.span()).map(String::from),
            other => other.as_str().map(String::from),
        };
        above.push(key.get_ref().to_string());
        let values: Option<Vec<_>> = match value.get_ref() {
            DeValue::Table(inner) => {
                flatten(inner, above, file, lines)?;
                above.pop();
                continue;
            }
            DeValue::Array(items) => items.iter().map(word).collect(),
            _ => word(value).map(|word| vec![word]),
        };
        let (table, names) =
            if above.len() > 1 { (above[0].to_lowercase(), &above[1..]) } else { (String::new(), &above[..]) };
        let line = Line {
            table,
            key: names.join("."),
            values: values.unwrap_or_default(),
            is_own: file.0.is_absolute(),
            file: file.clone(),
            offset: key.span().start,
        };
        ensure!(!line.values.is_empty(), line.mistake(format!("{} takes text in quotes", line.key)));
        lines.push(line);
        above.pop();
    }
    Ok(())
}

//! Reading one source of settings.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::syntax::{self, places, toml_error};
use super::{Key, Presets};
use crate::util::{fs, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Flag,
    Environment,
    File(PathBuf),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("command line"),
            Self::Environment => f.write_str("environment"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    Own(Key),
    InProfile(String, Key),
    /// A vendor's own variable for a key or an address, such as `OPENAI_API_KEY`.
    Vendor(String, Key),
}

impl Name {
    pub fn key(&self) -> Key {
        let (Self::Own(key) | Self::InProfile(_, key) | Self::Vendor(_, key)) = self;
        *key
    }

    /// What the environment variable `variable` sets, if kitty knows it.
    pub fn of_variable(variable: &str, presets: &Presets) -> Option<Self> {
        let variable = variable.to_uppercase();
        if variable.starts_with("KITTY_") {
            return Key::parse(&variable).map(Self::Own);
        }
        let key = presets.iter().find_map(|(_, preset)| {
            [Key::ApiKey, Key::BaseUrl].into_iter().find(|key| preset.variables(*key).contains(&variable))
        });
        Some(Self::Vendor(variable, key?))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(key) => key.fmt(f),
            Self::InProfile(profile, key) => write!(f, "profiles.{profile}.{key}"),
            Self::Vendor(variable, _) => f.write_str(variable),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: Name,
    pub value: String,
    pub source: Source,
}

impl Setting {
    /// An empty value sets nothing, as when a template's blank is left blank.
    pub fn new(name: Name, raw: &str, source: Source) -> Result<Option<Self>> {
        if raw.trim().is_empty() {
            return Ok(None);
        }
        let value = name.key().clean(raw).map_err(|expected| {
            let spelled = match (&name, &source) {
                (Name::Own(key), Source::Environment) => key.variable(),
                _ => name.to_string(),
            };
            match name.key() {
                key if key.is_secret() => anyhow!("{spelled} must be {expected}"),
                _ => anyhow!("{spelled} must be {expected}, not \"{}\"", text::headline(raw, 60)),
            }
        })?;
        Ok(Some(Self { name, value, source }))
    }

    /// The parts of the value that nothing but the provider may see.
    pub(super) fn secrets(&self) -> Vec<String> {
        match (self.name.key(), reqwest::Url::parse(&self.value)) {
            (key, _) if key.is_secret() => vec![self.value.clone()],
            (key, Ok(url)) if key.is_address() => {
                let query = url.query_pairs().filter(|(name, _)| super::is_credential_name(&name.replace('-', "_")));
                query.map(|(_, value)| value.into_owned()).chain(url.password().map(String::from)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The value, fit to be seen over a shoulder.
    pub fn shown(&self) -> String {
        match self.name.key() {
            key if key.is_secret() && self.value.len() >= 20 => format!("****{}", &self.value[self.value.len() - 4..]),
            key if key.is_secret() => "****".into(),
            key if key.is_address() => super::without_credentials(&self.value),
            _ => self.value.clone(),
        }
    }
}

/// Settings of equal rank. A later one overrides an earlier one of the same name.
#[derive(Clone, Debug, Default)]
pub(super) struct Layer {
    pub settings: Vec<Setting>,
    pub warnings: Vec<String>,
    /// Values may quote the person's environment, and so may hold any of their secrets.
    pub expands_variables: bool,
    pub has_forges: bool,
}

impl Layer {
    pub fn get(&self, name: &Name) -> Option<&Setting> {
        self.settings.iter().rfind(|setting| setting.name == *name)
    }

    pub fn of_environment(variables: &[(String, String)], presets: &Presets) -> Result<Self> {
        let mut layer = Self::default();
        for (variable, raw) in variables {
            match Name::of_variable(variable, presets) {
                Some(name @ Name::Own(_)) => layer.settings.extend(Setting::new(name, raw, Source::Environment)?),
                // Another program's variable must not stop a kitty that has no use for it.
                Some(name) => layer.settings.extend(Setting::new(name, raw, Source::Environment).ok().flatten()),
                None => {}
            }
        }
        Ok(layer)
    }

    pub fn of_dotenv(path: &Path, presets: &Presets) -> Result<Self> {
        let text = read(path)?;
        let mut layer = Self { expands_variables: text.contains('$'), ..Self::default() };
        for (variable, raw) in parse_dotenv(&text, path)? {
            let line = text.lines().position(|line| assigned_variable(line) == Some(&variable)).unwrap_or_default();
            let place = || format!("{}:{}", path.display(), line + 1);
            match Name::of_variable(&variable, presets) {
                Some(name) => {
                    layer.settings.extend(Setting::new(name, &raw, Source::File(path.into())).context(place())?)
                }
                None => {
                    let ours = variable.strip_prefix("KITTY_").and_then(|name| text::nearest(name, key_names()));
                    let hint = |name: &str| format!("{}: {variable} is ignored; did you mean KITTY_{name}?", place());
                    layer.warnings.extend(ours.map(|name| hint(&name.to_uppercase())));
                }
            }
        }
        Ok(layer)
    }

    pub fn of_toml(path: &Path) -> Result<Self> {
        let text = read(path)?;
        let table = DeTable::parse(&text).map_err(|error| toml_error(path, &text, error.span(), error.message()))?;
        let mut layer = Self::default();
        layer.add_table(table.get_ref(), None, path, &text)?;
        Ok(layer)
    }

    fn add_table(&mut self, table: &DeTable, profile: Option<&str>, path: &Path, text: &str) -> Result<()> {
        let place_of = places(path, text);
        for (spelled, value) in table {
            let place = place_of(spelled.span().start);
            let spelled = spelled.get_ref();
            if profile.is_none() && spelled.eq_ignore_ascii_case("profiles") {
                let expected = || format!("{place}: each profile must be a table, such as [profiles.fast]");
                for (name, settings) in value.get_ref().as_table().with_context(expected)? {
                    let settings = settings.get_ref().as_table().with_context(expected)?;
                    self.add_table(settings, Some(name.get_ref()), path, text)?;
                }
            } else if profile.is_none() && spelled.eq_ignore_ascii_case("forges") {
                self.has_forges = true;
            } else if let Some(key) = Key::parse(spelled) {
                let name = profile.map_or(Name::Own(key), |profile| Name::InProfile(profile.into(), key));
                let plain = |value| scalar(value, text).map(String::from);
                let raw: Option<Vec<_>> = match (value.get_ref(), key) {
                    (DeValue::Array(values), Key::WorktreeCopy | Key::Fallback | Key::RunPrograms) => {
                        values.iter().map(plain).collect()
                    }
                    (DeValue::Table(roles), Key::Roles) => roles
                        .iter()
                        .map(|(role, route)| Some(format!("{}={}", role.get_ref(), plain(route)?)))
                        .collect(),
                    _ => plain(value).map(|value| vec![value]),
                };
                let raw = raw.with_context(|| format!("{place}: {key} takes a single value"))?.join(", ");
                self.settings.extend(Setting::new(name, &raw, Source::File(path.into())).context(place)?);
            } else {
                self.warnings.push(format!("{place}: {}", unknown_setting(spelled)));
            }
        }
        Ok(())
    }
}

pub fn unknown_setting(spelled: &str) -> String {
    let hint = match text::nearest(spelled, key_names()) {
        Some(name) => format!("did you mean {name}?"),
        None => "`kitty config show` lists those that exist".into(),
    };
    format!("there is no setting called {}; {hint}", text::headline(spelled, 60))
}

fn key_names() -> impl Iterator<Item = &'static str> {
    Key::ALL.into_iter().map(Key::name)
}

fn scalar<'a>(value: &'a Spanned<DeValue>, text: &'a str) -> Option<&'a str> {
    match value.get_ref() {
        DeValue::String(string) => Some(string),
        DeValue::Array(_) | DeValue::Table(_) => None,
        _ => text.get(value.span()),
    }
}

/// A missing file reads as an empty one.
pub fn read(path: &Path) -> Result<String> {
    Ok(fs::read_exact_text(path).with_context(|| format!("cannot read {}", path.display()))?.unwrap_or_default())
}

pub(super) fn parse_dotenv(text: &str, path: &Path) -> Result<Vec<(String, String)>> {
    let parse = |text: &str| dotenvy::from_read_iter(format!("{text}\n").as_bytes()).collect::<Result<Vec<_>, _>>();
    // It follows the longest start of the file that is sound. A value can span lines, so shorter ones may not be.
    let first_bad_line = || {
        let ends: Vec<_> = text.match_indices('\n').map(|(end, _)| end).take(1000).collect();
        ends.iter().rposition(|end| parse(&text[..*end]).is_ok()).map_or(1, |sound| sound + 2)
    };
    // The library's message has no line number, and quotes a line that may hold a key.
    let Ok(pairs) = parse(text) else {
        let expected = "expected NAME=value; close any quotes, and put single quotes around spaces or backslashes";
        let line = first_bad_line();
        bail!("{}:{line}: {}", path.display(), syntax::with_slip(expected, text, line))
    };
    let is_curly = |line: &str| {
        let value = assigned_variable(line).and(line.split_once('=')).and_then(|(_, value)| value.split(" #").next());
        value.is_some_and(|value| syntax::is_in_curly_quotes(value.trim()))
    };
    match text.lines().position(is_curly) {
        Some(index) => bail!("{}:{}: {}", path.display(), index + 1, syntax::CURLY_QUOTES),
        None => Ok(pairs),
    }
}

/// The variable that a line of a `.env` file assigns.
pub(super) fn assigned_variable(line: &str) -> Option<&str> {
    let left = line.split_once('=')?.0.trim();
    (!left.starts_with('#')).then(|| left.trim_prefix("export ").trim())
}

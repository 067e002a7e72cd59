//! Reading `rules.toml`. What the rules mean is the business of `policy`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::syntax::has_long_dash;
use super::trust::{Claim, Trust};
use super::{Paths, asset, places, read, toml_in_any_case};
use crate::protocol::Grant;

/// The fields are described at the top of `assets/rules.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub deny: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub allow: Vec<Rule>,
    pub secret: Vec<String>,
    pub read_only: Vec<String>,
    pub harmless: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(rename = "match", deserialize_with = "one_or_many")]
    pub patterns: Spanned<Vec<String>>,
    /// For a rule in a person's file that has none, its file and line.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub reason: String,
    pub instead: Option<String>,
    pub feeds: Option<String>,
    #[serde(default)]
    pub beyond_workspace: bool,
    pub needs: Option<Need>,
}

/// What a command cannot work without, and so is asked for together with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    Registries,
    GitConfig,
    Outside,
}

impl Rules {
    pub fn built_in() -> Result<Self> {
        toml::from_str(asset!("rules.toml").embedded).context("the built-in rules")
    }

    /// Rules only add. A project's that tighten apply at once, and those that allow wait for trust.
    pub(super) fn load(paths: &Paths, trust: &mut Trust) -> Result<Self> {
        let mut rules = Self::read(&paths.home.join("rules.toml"))?;
        let Some(path) = paths.project_settings().map(|folder| folder.join("rules.toml")) else { return Ok(rules) };
        let mut project = Self::read(&path)?;
        let allowed: Vec<_> = project.allow.iter().flat_map(|rule| rule.patterns.get_ref().clone()).collect();
        if !allowed.is_empty() && !trust.admits(Claim::new(&path, "allow rules".into(), allowed.join(", ")))? {
            project.allow.clear();
        }
        rules.deny.extend(project.deny);
        rules.ask.extend(project.ask);
        rules.allow.extend(project.allow);
        rules.secret.extend(project.secret);
        rules.read_only.extend(project.read_only);
        Ok(rules)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = read(path)?;
        let mut rules: Self = toml_in_any_case(path, &text)?;
        ensure!(rules.harmless.is_empty(), "{}: harmless is built in; use an [[allow]] rule", path.display());
        let place_of = places(path, &text);
        for (list, allows) in [(&mut rules.deny, false), (&mut rules.ask, false), (&mut rules.allow, true)] {
            for rule in list {
                let place = place_of(rule.patterns.span().start);
                for pattern in rule.patterns.get_ref() {
                    let grant: Grant = pattern.parse().map_err(|error| anyhow!("{place}: {error}"))?;
                    ensure!(!has_long_dash(pattern), "{place}: \"{pattern}\" has a long dash; type hyphens");
                    ensure!(shlex::split(pattern).is_some(), "{place}: a quote in \"{pattern}\" is not closed");
                    ensure!(
                        allows || matches!(grant, Grant::Command(_) | Grant::Mcp(_) | Grant::Host(_)),
                        "{place}: only commands, hosts and MCP tools can be denied or asked about; list paths under secret or read_only"
                    );
                }
                // It would turn a question about a command into one that an earlier grant answers with more access.
                ensure!(rule.needs.is_none(), "{place}: needs is only for built-in rules");
                rule.name = if rule.name.is_empty() { place } else { format!("{} ({place})", rule.name) };
            }
        }
        Ok(rules)
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Spanned<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a pattern, or a list of them")]
    enum Patterns {
        One(String),
        Many(Vec<String>),
    }
    let spanned = Spanned::<Patterns>::deserialize(deserializer)?;
    Ok(Spanned::new(
        spanned.span(),
        match spanned.into_inner() {
            Patterns::One(pattern) => vec![pattern],
            Patterns::Many(patterns) => patterns,
        },
    ))
}

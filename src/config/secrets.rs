//! Keeping keys away from commands, the log and the model.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::asset;

/// What stands in text where a key was.
pub const REDACTED: &str = "[key hidden by kitty]";

/// Credentials for model providers and chat services that kitty has no preset for.
const OTHER_VARIABLES: [&str; 5] = [
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "KITTY_TELEGRAM_TOKEN",
];

/// Local servers take placeholders such as `ollama` for a key. Hiding so plain a word would mangle ordinary text.
const SHORTEST_SECRET: usize = 12;

#[derive(Clone, Debug, Default)]
pub struct Secrets {
    variables: Vec<String>,
    /// The providers' keys and the forges' tokens.
    keys: Vec<String>,
    /// Those, and the environment's other credentials. Longest first, so that a key that contains another is hidden whole.
    values: Vec<String>,
}

impl Secrets {
    pub(super) fn new(
        variables: impl Iterator<Item = String>,
        values: impl Iterator<Item = String>,
        environment: &[(String, String)],
    ) -> Self {
        let variables: Vec<_> = variables.chain(OTHER_VARIABLES.map(String::from)).collect();
        let from_environment = |is_wanted: &dyn Fn(&String, &String) -> bool| {
            Vec::from_iter(
                environment.iter().filter(|(name, value)| is_wanted(name, value)).map(|(_, value)| value.clone()),
            )
        };
        let mut keys: Vec<_> = values.chain(from_environment(&|name, _| variables.contains(name))).collect();
        keys.retain(|key| key.len() >= SHORTEST_SECRET);
        let mut values = from_environment(&|name, value| is_credential_name(name) && could_be_secret(value));
        values.extend(keys.clone());
        Self { variables, keys, values }.hiding(Vec::new())
    }

    pub(super) fn guard(&mut self, variable: &str, value: Option<String>) {
        let key = value.filter(|key| key.len() >= SHORTEST_SECRET);
        self.variables.push(variable.into());
        self.keys.extend(key.clone());
        self.values.extend(key);
        self.values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    pub fn hiding(mut self, more: Vec<String>) -> Self {
        self.values.extend(more.into_iter().filter(|value| could_be_secret(value)));
        self.values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        self
    }

    /// Hides the secrets that kitty knows, and anything shaped like a credential.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in &self.values {
            if text.contains(secret.as_str()) {
                text = text.replace(secret.as_str(), REDACTED).into();
            }
        }
        for shape in SHAPES.iter() {
            let found: Vec<_> = shape.find(&text).collect();
            found.into_iter().rev().for_each(|range| text.to_mut().replace_range(range, REDACTED));
        }
        text
    }

    /// The kind and place of each that [`Self::redact`] would hide.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (&'static str, Range<usize>)> + 'a {
        let own = self
            .values
            .iter()
            .flat_map(|secret| memchr::memmem::find_iter(text.as_bytes(), secret).map(|at| at..at + secret.len()));
        own.map(|place| ("one of your own keys", place)).chain(credentials_in(text))
    }

    /// Each string is looked at by itself, since JSON's escapes would hide a secret from the patterns.
    pub fn redacted(&self, data: &impl serde::Serialize) -> serde_json::Result<Value> {
        let mut value = serde_json::to_value(data)?;
        self.redact_json(&mut value);
        Ok(value)
    }

    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.redact_json(field)),
            _ => {}
        }
    }

    /// kitty's environment, less each variable that is named for a provider's key or a forge's token, or holds one.
    pub fn clean_environment(&self) -> Vec<(OsString, OsString)> {
        let is_clean = |(name, value): &(OsString, OsString)| {
            !self.variables.iter().any(|variable| name.eq_ignore_ascii_case(variable))
                && !self.keys.iter().any(|key| value.to_string_lossy().contains(key))
        };
        std::env::vars_os().filter(is_clean).collect()
    }
}

/// Such as `GITHUB_TOKEN` and `PGPASSWORD`, but not `TOKENIZERS_PARALLELISM`.
pub fn is_credential_name(name: &str) -> bool {
    const ENDINGS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY", "CREDENTIALS", "PASSPHRASE"];
    let name = name.to_uppercase();
    // Git's numbered settings are one list, which a missing member breaks.
    !name.starts_with("GIT_CONFIG_")
        && name
            .split('_')
            .any(|word| matches!(word, "KEY" | "PAT" | "AUTH") || ENDINGS.iter().any(|end| word.ends_with(end)))
}

/// What kind of credential `text` holds, if any.
pub fn find_credential(text: &str) -> Option<&'static str> {
    credentials_in(text).next().map(|(kind, _)| kind)
}

/// The kind and place of each, kind by kind.
pub fn credentials_in(text: &str) -> impl Iterator<Item = (&'static str, Range<usize>)> {
    SHAPES.iter().flat_map(move |shape| shape.find(text).map(|place| (shape.name.as_str(), place)))
}

/// Tells a secret from a name made of words, in which letters and digits seldom alternate and no word is long.
fn looks_random(value: &str) -> bool {
    let alternates = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric) && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
    };
    let has_long_run = value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 24);
    could_be_secret(value) && (has_long_run || value.as_bytes().windows(2).filter(alternates).count() >= 3)
}

/// As opposed to a flag, a path or a placeholder.
pub(super) fn could_be_secret(value: &str) -> bool {
    value.len() >= SHORTEST_SECRET
        && !value.starts_with(['/', '~', '$'])
        && value.contains(|c: char| c.is_ascii_digit())
        && value.contains(|c: char| c.is_ascii_alphabetic())
}

/// The fields are described at the top of `assets/credentials.toml`.
#[derive(Deserialize)]
struct Shape {
    name: String,
    markers: Vec<String>,
    pattern: String,
    #[serde(default)]
    loose: bool,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

static SHAPES: LazyLock<Vec<Shape>> = LazyLock::new(|| {
    let file: Result<BTreeMap<String, Vec<Shape>>, _> = toml::from_str(asset!("credentials.toml").embedded);
    file.unwrap_or_default().into_values().flatten().collect()
});

impl Shape {
    /// Most text has no marker, and so never pays for compiling the pattern.
    fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let is_marked = self.markers.iter().any(|marker| text.contains(marker.as_str()));
        let regex = is_marked
            .then(|| self.compiled.get_or_init(|| RegexBuilder::new(&self.pattern).unicode(false).build().ok()));
        let matches = regex.into_iter().flatten().flat_map(|regex| regex.captures_iter(text.as_bytes()));
        let ranges = matches
            .filter_map(|found| found.iter().skip(1).flatten().next().or(found.get(0)).map(|secret| secret.range()));
        ranges.filter(|range| text.get(range.clone()).is_some_and(|secret| !self.loose || looks_random(secret)))
    }
}

/// Blanks credentials in the copy of the environment that other processes can read (`/proc/PID/environ`, `ps e`).
/// This process still sees them.
///
/// # Safety
///
/// No other thread may be running, and nothing may have changed the environment yet.
#[allow(unsafe_code)]
pub unsafe fn hide_credentials_from_other_processes() {
    for (name, value) in std::env::vars_os() {
        if !name.to_str().is_some_and(|name| is_credential_name(name) && !name.contains('=')) {
            continue;
        }
        let Ok(c_name) = CString::new(name.as_bytes()) else { continue };
        // SAFETY: the caller promises that this is the only thread. `original` points at a NUL-terminated value
        // in the writable block that the kernel made, and `set_var` has pointed the environment at a copy.
        unsafe {
            let original = libc::getenv(c_name.as_ptr());
            std::env::set_var(&name, &value);
            if !original.is_null() && original != libc::getenv(c_name.as_ptr()) {
                original.write_bytes(b'*', libc::strlen(original));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is assembled here, so that this file does not trip scanners itself.
    #[test]
    fn every_shape_hides_its_credential_and_nothing_around_it() {
        let random = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6uX";
        let samples = [
            ("x ", format!("AKIA{}", random[..16].to_uppercase()), " y"),
            ("token: ", format!("ghp_{random}"), "\n"),
            ("", format!("glpat-{random}"), ""),
            ("'", format!("sk-ant-api03-{random}"), "'"),
            ("", format!("sk_live_{random}"), ""),
            ("", format!("xoxb-1234-{random}"), ""),
            ("key=", format!("AIza{}", &random[..35]), "&"),
            ("", format!("npm_{}", &random[..36]), ""),
            ("", format!("eyJ{random}.eyJ{random}.{random}"), ""),
            (
                "1\t",
                format!("-----BEGIN RSA {0}-----\n2\t{random}\n3\t-----END RSA {0}-----", "PRIVATE KEY"),
                "\n4\tnext",
            ),
            ("postgres://app:", random.into(), "@db/x"),
            ("Authorization: Bearer ", random.into(), "\""),
            ("export DB_PASSWORD=\"", random.into(), "\""),
        ];
        for (before, secret, after) in &samples {
            assert_eq!(
                Secrets::default().redact(&format!("{before}{secret}{after}")),
                format!("{before}{REDACTED}{after}")
            );
        }
        assert_eq!(samples.len(), SHAPES.len());
        for text in [
            "DB_PASS=Xy7$kd93.Lq2abcd",
            "{\"client_secret\": \"Xy7kd93Lq2abcd\"}",
            "password:  Xy7kd93Lq2abcd\n",
            "SECRET_KEY_BASE = 'Xy7(kd93Lq2abcd'",
        ] {
            assert!(!Secrets::default().redact(text).contains("kd93"), "{text}");
        }
        let pem = format!(
            "k.pem:1:-----BEGIN {0}-----\nk.pem:2:{random}\nk.pem:3:{random}\nk.pem:4:-----END {0}-----",
            "PRIVATE KEY"
        );
        for part in [&pem[..pem.len() - 30], &pem[40..]] {
            assert!(!Secrets::default().redact(part).contains(random), "{part}");
        }
    }

    #[test]
    fn ordinary_code_is_left_alone() {
        for text in [
            "let task-runner-with-a-long-name = risk-assessment-of-2024-results;",
            "API_TOKEN = os.environ[\"API_TOKEN\"]",
            "SECRET_KEY = base64.b64decode(encoded_2)",
            "DB_PASSWORD=${DB_PASSWORD_2024}",
            "EOS_TOKEN = tokenizer_v2_eos_id\nclass=\"sk-fading-circle-spinner-12\"",
            "TEST_PASSWORD = \"testpassword123\"",
            "MAX_TOKENS=128000000000000",
            "postgres://user:password@localhost:5432/db",
            "commit 3c585b3a0f4e8d7b6c5a49382716f5e4d3c2b1a0",
            "if line == \"-----BEGIN PRIVATE KEY-----\" { parse() }",
        ] {
            assert_eq!(Secrets::default().redact(text), text);
        }
    }
}

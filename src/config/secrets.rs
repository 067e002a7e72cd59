//! Keeping keys away from commands, the log and the model.

use std::borrow::Cow;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;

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
    /// Longest first, so that a key that contains another is hidden whole.
    values: Vec<String>,
}

impl Secrets {
    pub(super) fn new(variables: impl Iterator<Item = String>, values: impl Iterator<Item = String>) -> Self {
        let others = OTHER_VARIABLES.iter().filter_map(|variable| std::env::var(variable).ok());
        let mut values: Vec<_> = values.chain(others).filter(|value| value.len() >= SHORTEST_SECRET).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { variables: variables.chain(OTHER_VARIABLES.map(String::from)).collect(), values }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.values.iter().fold(Cow::Borrowed(text), |text, secret| match text.contains(secret.as_str()) {
            true => Cow::Owned(text.replace(secret.as_str(), REDACTED)),
            false => text,
        })
    }

    /// kitty's environment, less each variable that is named for a key or holds one.
    pub fn clean_environment(&self) -> Vec<(OsString, OsString)> {
        let is_clean = |(name, value): &(OsString, OsString)| {
            !self.variables.iter().any(|variable| name.eq_ignore_ascii_case(variable))
                && matches!(self.redact(&value.to_string_lossy()), Cow::Borrowed(_))
        };
        std::env::vars_os().filter(is_clean).collect()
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
        let upper = name.to_string_lossy().to_uppercase();
        if upper.contains('=') || !["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|word| upper.contains(word)) {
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

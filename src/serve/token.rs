//! The bearer token of a server that listens on a port.

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use crate::config::Paths;
use crate::util::fs;

const SHORTEST: usize = 16;

pub struct Token {
    pub value: String,
    /// Where the person can find it.
    pub source: String,
}

impl Token {
    /// The person's own in `KITTY_NAME_TOKEN`, or else one that is made once.
    pub fn of(name: &str, paths: &Paths) -> Result<Self> {
        let variable = format!("KITTY_{}_TOKEN", name.to_uppercase());
        if let Ok(token) = std::env::var(&variable) {
            ensure!(token.trim().len() >= SHORTEST, "{variable} must have at least {SHORTEST} characters");
            return Ok(Self { value: token.trim().into(), source: variable });
        }
        paths.create_home()?;
        let (path, _turn) = (paths.home.join(format!("{name}-token")), fs::lock_folder(&paths.home)?);
        let value = match fs::read_text(&path)?.filter(|token| token.trim().len() >= SHORTEST) {
            Some(token) => token.trim().to_owned(),
            None => {
                let mut bytes = [0; 16];
                getrandom::fill(&mut bytes)?;
                let token = format!("{:032x}", u128::from_le_bytes(bytes));
                fs::replace(&path, token.as_bytes(), fs::PRIVATE).map(|()| token)?
            }
        };
        Ok(Self { value, source: path.display().to_string() })
    }

    /// Digests are compared, so that the time that it takes tells nothing.
    pub fn is(&self, given: &str) -> bool {
        Sha256::digest(given) == Sha256::digest(&self.value)
    }

    pub fn is_borne_by(&self, headers: &hyper::HeaderMap) -> bool {
        let given =
            headers.get(hyper::header::AUTHORIZATION).and_then(|given| given.to_str().ok()?.strip_prefix("Bearer "));
        given.is_some_and(|given| self.is(given))
    }
}

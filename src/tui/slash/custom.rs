//! The slash commands that are the person's or the project's own. They are sent as prompts, which the agent expands.

use std::time::{Duration, Instant};

use super::{Candidate, GRAMMAR};
use crate::config::{Config, Key, Paths, mcp};
use crate::skills::prompts;

/// The files are read again after this, so one that has just been saved is there.
const LIFE: Duration = Duration::from_secs(2);

pub struct Custom {
    paths: Paths,
    has_skills: bool,
    known: Option<(Vec<Candidate>, Instant)>,
}

impl Custom {
    pub fn new(config: &Config) -> Self {
        Self { paths: config.paths.clone(), has_skills: config.is_on(Key::Skills), known: None }
    }

    /// One of kitty's own commands cannot be replaced.
    pub fn candidates(&mut self) -> &[Candidate] {
        self.known.take_if(|(_, read_at)| read_at.elapsed() > LIFE);
        let read = || {
            let free = prompts::all(&self.paths, self.has_skills)
                .into_iter()
                .filter(|prompt| GRAMMAR.find_subcommand(&prompt.name).is_none());
            let candidate = |prompt: prompts::Prompt| Candidate {
                text: format!("/{}", prompt.name),
                help: format!("{} {}", prompt.argument_hint, prompt.description).trim().into(),
            };
            (free.map(candidate).collect(), Instant::now())
        };
        &self.known.get_or_insert_with(read).0
    }

    pub fn has(&self, line: &str) -> bool {
        let Some((name, _)) =
            prompts::parse_line(line).filter(|(name, _)| GRAMMAR.find_subcommand(name.to_lowercase()).is_none())
        else {
            return false;
        };
        let has_prompt = |server: &mcp::Server| server.within(name).is_some_and(|prompt| !prompt.is_empty());
        prompts::find(prompts::all(&self.paths, self.has_skills), name).is_some()
            || mcp::servers(&self.paths).iter().flatten().any(has_prompt)
    }
}

//! Whether a tool call may go ahead.

use std::path::PathBuf;

use crate::protocol::Mode;

/// What a call would do. Paths are absolute, with links resolved.
#[derive(Clone, Debug)]
pub enum Effect {
    Read(PathBuf),
    Write(PathBuf),
    Command { line: String, cwd: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    Ask(String),
    Deny(String),
}

pub fn decide(mode: Mode, effect: &Effect, workspace: &std::path::Path) -> Decision {
    match (mode, effect) {
        (Mode::Full, _) | (_, Effect::Read(_)) => Decision::Allow,
        (Mode::ReadOnly, _) => Decision::Deny("the mode is read-only".into()),
        (_, Effect::Write(path)) if !path.starts_with(workspace) => Decision::Ask("it is outside the workspace".into()),
        (Mode::Ask, _) => Decision::Ask("the mode is ask".into()),
        (Mode::Auto, _) => Decision::Allow,
    }
}

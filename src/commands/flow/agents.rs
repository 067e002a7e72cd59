//! `kitty agents`. It starts none of them.

use anyhow::Result;
use serde_json::json;

use crate::commands::{Invocation, table};
use crate::config::Key;
use crate::util::fs;

pub fn run(call: &mut Invocation) -> Result<()> {
    let (config, mut data, mut rows) = (call.config()?, Vec::new(), Vec::new());
    let auto = config.provider_of_backend("auto").ok();
    for (provider, program) in
        config.presets.iter().filter_map(|(name, preset)| Some((name, preset.program.as_deref()?)))
    {
        let (is_installed, is_auto) = (fs::is_on_path(program), auto.as_deref() == Some(provider));
        let is_allowed = config.list(Key::OtherAgents).any(|allowed| allowed == program);
        data.push(json!({ "name": program, "provider": provider, "installed": is_installed, "allowed": is_allowed, "auto": is_auto }));
        let standing = [
            [["not installed"; 2], ["installed, not allowed", "allowed"]][usize::from(is_installed)]
                [usize::from(is_allowed)],
            if is_auto { ", auto's choice" } else { "" },
        ];
        rows.push([program.into(), provider.into(), standing.concat()]);
    }
    call.report(&data, || {
        format!(
            "{}\nThey run on their own logins and approvals, outside kitty's policy and sandbox. Their changes can be undone.\n\
             Allow some for roles, best first: kitty config set other_agents codex,claude\n\
             Work through one yourself: kitty --provider claude-cli",
            table(rows)
        )
    })
}

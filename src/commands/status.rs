use anyhow::Result;
use serde_json::json;

use super::{Invocation, table, transcript};
use crate::git::Layout;
use crate::provider::Endpoint;

pub fn run(call: &mut Invocation) -> Result<()> {
    let runtime = call.runtime()?;
    let (config, sessions) = (&runtime.config, runtime.sessions(false, None)?);
    let endpoint = Endpoint::resolve(config);
    let branch = Layout::of(&config.paths.workspace).and_then(|layout| layout.branch());
    let live: Vec<_> =
        sessions.iter().filter(|listing| listing.live).map(|listing| listing.session.id.0.as_str()).collect();
    let data = json!({
        "workspace": config.paths.workspace.to_string_lossy(),
        "branch": branch,
        "provider": endpoint.as_ref().ok().map(|endpoint| &endpoint.model.provider),
        "model": endpoint.as_ref().ok().map(|endpoint| &endpoint.model.name),
        "base_url": endpoint.as_ref().ok().map(Endpoint::address),
        "mode": config.mode(),
        "sessions": sessions.len(),
        "live_sessions": live,
        "latest_session": sessions.first(),
        "warnings": config.warnings(),
    });
    call.report(&data, || {
        let on_branch = branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
        let model = match &endpoint {
            Ok(endpoint) if endpoint.model.name.is_empty() => format!("whichever {} serves", endpoint.address()),
            Ok(endpoint) => format!("{} at {}", endpoint.model, endpoint.address()),
            Err(error) => format!("{error:#}"),
        };
        let mut rows = vec![
            ("workspace", format!("{}{on_branch}", config.paths.workspace.display())),
            ("model", model),
            ("mode", config.mode().name().into()),
            ("sessions", format!("{}, {} open", sessions.len(), live.len())),
        ];
        if let Some(latest) = sessions.first().map(|listing| &listing.session) {
            rows.push((
                "latest",
                format!("{} ({}): {}", latest.id, transcript::describe_age(latest.updated), latest.title),
            ));
            rows.push(("", transcript::describe_usage(&latest.usage)));
        }
        rows.extend(config.warnings().into_iter().map(|warning| ("warning", warning)));
        table(rows.into_iter().map(|(label, value)| [label.into(), value]))
    })
}

use anyhow::Result;
use serde_json::json;

use super::{Invocation, roster, table, transcript};
use crate::git::Layout;
use crate::protocol::Roster;
use crate::provider::Endpoint;
use crate::runtime::Listing;

/// How many sessions are looked at for work that a crash has left.
const MOST_RECENT: usize = 50;

/// With what it waits for the person to answer.
type Crew<'a> = (&'a Listing, Roster, Option<String>);

pub fn run(call: &mut Invocation) -> Result<()> {
    let runtime = call.runtime()?;
    let (config, sessions) = (&runtime.config, runtime.sessions(false, None)?);
    let endpoint = Endpoint::resolve(config);
    let branch = Layout::of(&config.paths.workspace).and_then(|layout| layout.branch());
    let live: Vec<_> =
        sessions.iter().filter(|listing| listing.live).map(|listing| listing.session.id.0.as_str()).collect();
    let mut crews = Vec::new();
    for (at, listing) in sessions.iter().enumerate().filter(|(at, listing)| listing.live || *at < MOST_RECENT) {
        let roster = runtime.roster(&listing.session.id)?;
        let question = runtime.open_question(&listing.session.id)?.filter(|_| listing.live);
        let is_shown = (listing.live || at == 0) && roster != Roster::default() || !roster::tally(&roster).is_empty();
        crews.extend((is_shown || question.is_some()).then_some((listing, roster, question)));
    }
    let described = |(listing, roster, question): &Crew| {
        json!({
            "session": listing.session.id,
            "live": listing.live,
            "question": question,
            "dispatching": roster.is_dispatching,
            "agents": roster.agents,
            "jobs": roster.jobs,
        })
    };
    let data = json!({ "crews": Vec::from_iter(crews.iter().map(described)),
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
            + &String::from_iter(crews.iter().map(describe_crew))
    })
}

fn describe_crew((Listing { session, live }, roster, question): &Crew) -> String {
    let (id, tally) = (&session.id, roster::tally(roster));
    let state = match (live, tally.is_empty()) {
        _ if let Some(question) = question => format!("`kitty attach {id}` opens it. It waits for you: {question}"),
        (true, false) => format!("{tally}; `kitty attach {id}` opens it"),
        (false, false) => format!("kitty stopped with {tally}; `kitty resume {id}` takes that up"),
        (_, true) => "nothing is running".into(),
    };
    format!("\n{} ({id}): {state}\n{}", session.title, table(roster::tree(roster).iter().map(roster::Line::cells)))
}

//! Flows, and all that is built on them.

mod backends;
mod files;
mod looping;
mod review;
mod sop;
mod spec;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::key::*;
use crate::support::*;

type Parts = Vec<(&'static str, Vec<Reply>)>;

fn write(path: &str, content: &str) -> Reply {
    call("write", json!({ "path": path, "content": content }))
}

fn approve() -> Reply {
    say("It holds.\n```json\n{\"status\": \"APPROVED\", \"summary\": \"Sound.\"}\n```")
}

fn object(file: &str, line: u32, description: &str) -> Reply {
    let concern = json!({ "severity": "major", "file": file, "line": line, "description": description });
    say(&json!({ "status": "CHANGES_REQUESTED", "summary": "Not yet.", "concerns": [concern], "suggestions": ["Add a test"] }).to_string())
}

/// Each agent plays the first part whose cue is in the first line of its brief.
fn play(parts: &Parts, request: &Request) -> Reply {
    let brief = request.brief();
    let part = parts.iter().find(|(cue, _)| brief.lines().next().unwrap().contains(cue));
    part.and_then(|(_, replies)| replies.get(request.replies_so_far())).cloned().unwrap_or_else(|| say("ALL-DONE"))
}

fn cast(parts: Parts) -> Model {
    Model::answering(move |request| play(&parts, request))
}

/// Runs the command, and kills it at every other request. After each kill it is taken up with `again`.
#[track_caller]
fn through_kills(desk: &Desk, parts: Parts, first: &[&str], again: &[&str]) -> (Run, Model) {
    let stalls = Arc::new(AtomicUsize::new(0));
    let (counter, mut has_stalled) = (stalls.clone(), true);
    let model = Model::answering(move |request| {
        has_stalled ^= true;
        counter.fetch_add(has_stalled.into(), Ordering::SeqCst);
        Reply { stall_after: has_stalled.then_some(0), ..play(&parts, request) }
    });
    for (arguments, kills) in [first].into_iter().chain(std::iter::repeat(again)).zip(0..60) {
        let mut kitty = desk.spawn(&model, arguments);
        until("it stalls or ends", || stalls.load(Ordering::SeqCst) > kills || kitty.try_wait().unwrap().is_some());
        if stalls.load(Ordering::SeqCst) == kills {
            assert!(kills > 0, "it was never killed: {:?}", Run::from(kitty.wait_with_output().unwrap()));
            return (kitty.wait_with_output().unwrap().into(), model);
        }
        kitty.kill().and_then(|()| kitty.wait()).unwrap();
    }
    panic!("it never ends")
}

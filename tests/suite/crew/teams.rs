use super::*;

fn send(to: &str, text: &str) -> Reply {
    agent(json!({ "action": "send", "name": to, "prompt": text }))
}

fn requests_by(model: &Model, name: &str) -> Vec<Request> {
    model.requests().into_iter().filter(|request| request.text.contains(&format!("You are {name},"))).collect()
}

#[test]
fn a_team_is_created_listed_woken_by_messages_and_deleted() {
    let desk = Desk::new();
    desk.kitty(&["team", "create", "docs", "--member", "ada", "--member", "bob:reviewer"]).ok();
    desk.kitty(&["team", "create", "Docs"]).fails(1, "already");
    desk.kitty(&["team", "create", "other", "--member", "eve:nobody"]).fails(1, "there is no role");
    assert_has(desk.kitty(&["team", "list"]).ok().out, "ada (worker, idle), bob (reviewer, idle)");

    let model = Model::answering(|request| {
        let is = |name: &str| request.text.contains(&format!("You are {name},"));
        match request.replies_so_far() {
            0 if is("ada") => write("guide.md", "words").and(send("bob", "please review")),
            _ if is("ada") || is("bob") => say("Noted."),
            0 => send("all", "we begin").and(send("nobody", "hello")),
            _ => say("ALL-DONE"),
        }
    });
    desk.run(&model, &["resume", "docs", LEAD]).ok();
    assert_eq!(model.last_of(LEAD).results()[0], "Sent to ada, bob.");
    assert_has(&model.last_of(LEAD).results()[1], "there are bob, ada");
    let heard = |name| letters(requests_by(&model, name).last().unwrap());
    assert_eq!(heard("bob"), ["\"lead\">\nwe begin", "\"ada\">\nplease review"]);
    assert_eq!((desk.read("guide.md").as_str(), standings(&desk).as_str()), ("words", "ada idle, bob idle"));

    // A teammate keeps its context, and sees what has changed since it last worked.
    desk.write("guide.md", "better words");
    let later = Model::answering(|request| match (request.text.contains("You are ada,"), request.replies_so_far()) {
        (true, 2) => bash("cat guide.md"),
        (false, _) if request.results().len() == 2 => send("ada", "look again"),
        _ => say("Seen."),
    });
    desk.run(&later, &["resume", "docs", "again"]).ok();
    assert_eq!(requests_by(&later, "ada").last().unwrap().results().last().unwrap(), "better words");

    desk.kitty(&["team", "delete", "docs"]).ok();
    assert_eq!((desk.kitty(&["team", "list", "--json"]).json(), worktrees(&desk)), (json!([]), 0));
    desk.kitty(&["team", "delete", "docs"]).fails(1, "there is no team");
}

#[test]
fn a_message_sent_just_before_a_crash_is_delivered_once() {
    let (desk, (busy, hold), (lead_waits, _never)) = (Desk::new(), bash("true").held(), say("never").held());
    let start = spawn_with("stand by", json!({ "name": "ada", "role": "explorer", "background": true }));
    let model = Model::casting([
        (LEAD, vec![start, bash(GATE).and(send("ada", "the password is fish")), lead_waits]),
        ("stand by", vec![busy]),
    ]);
    let kitty = desk.spawn(&model, &[LEAD]);
    until("she is busy", || model.requests_of("stand by").len() == 1);
    desk.write("go", "");
    until("it is sent", || model.requests_of(LEAD).len() == 3);
    kill(kitty);
    drop(hold);
    let after = Model::casting([("stand by", vec![bash("true"), say("Fish it is.")])]);
    desk.resume(&after).ok();
    assert_eq!(after.last_of("stand by").text.matches("the password is fish").count(), 1);
    assert_eq!(letters(&after.last_of(LEAD)), ["\"ada\">\nFish it is."]);
}

#[test]
fn teammates_cannot_talk_in_circles() {
    let desk = Desk::new();
    desk.kitty(&["team", "create", "loop", "--member", "ada:explorer,bob:explorer"]).ok();
    let model = Model::answering(|request| {
        let other = if request.text.contains("You are ada,") { "bob" } else { "ada" };
        match request.history().last().unwrap().0 {
            "user" if !request.brief().contains(LEAD) || request.replies_so_far() == 0 => {
                agent(json!({ "to": other, "message": format!("and {}", request.replies_so_far()) }))
            }
            _ => say("Sent."),
        }
    });
    desk.run(&model, &["resume", "loop", LEAD]).ok();
    assert!(model.requests().iter().any(|request| request.text.contains("has had 20 messages")));
}

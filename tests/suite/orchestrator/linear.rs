//! Linear as the tracker, and GitHub as the forge. Both are stand-ins.

use super::*;

fn issue(id: &str, state: &str, is_guests: bool, blocker: Option<&str>) -> Value {
    let links = Vec::from_iter(
        blocker.map(|id| json!({ "type": "blocks", "issue": { "identifier": id, "state": { "type": "started" } } })),
    );
    json!({
        "identifier": id, "title": "Work", "description": "Do it", "priority": 0, "url": "https://linear.example/issue", "createdAt": id, "updatedAt": "now",
        "state": { "name": state }, "creator": { "displayName": "someone", "guest": is_guests, "app": false }, "inverseRelations": { "nodes": links },
    })
}

#[test]
fn a_members_active_issue_becomes_a_pull_request_and_is_told_of_it() {
    let key = "lin_api_0123456789abcdefghij";
    let linear = Site::new(|request| {
        let asked: Value = serde_json::from_str(request.split_once("\n\n").unwrap().1).unwrap();
        let data = match (words(&asked["operationName"]), asked["variables"]["after"].is_null()) {
            ("Issues", true) => {
                json!({ "issues": { "nodes": [issue("ENG-2", "Todo", true, None), issue("ENG-3", "Backlog", false, None)], "pageInfo": { "hasNextPage": true, "endCursor": "c" } } })
            }
            ("Issues", false) => {
                json!({ "issues": { "nodes": [issue("ENG-1", "Todo", false, None), issue("ENG-4", "In Progress", false, Some("OPS-1"))] } })
            }
            ("Comments", _) => json!({ "issue": { "comments": { "nodes": [
                { "id": "a", "body": "From a member", "user": { "displayName": "lead", "guest": false, "app": false } },
                { "id": "b", "body": "From outside", "user": null },
            ] } } }),
            _ => json!({ "issue": { "id": "uuid" } }),
        };
        format!("200 OK\n\n{}", json!({ "data": data }))
    });
    let pull = json!({ "number": 7, "state": "open", "html_url": "https://forge.example/pull/7" });
    let forge = Site::new(move |request| match request.starts_with("POST") || path_of(request).ends_with("/pulls/7") {
        true => format!("200 OK\n\n{pull}"),
        false => "200 OK\n\n[]".into(),
    });
    let model =
        Model::answering(
            |request| if request.replies_so_far() == 0 { bash("env | sort > env.txt") } else { say("Done.") },
        );
    let desk = desk_with(
        &model,
        &format!(
            "tracker: {{ kind: Linear, endpoint: '{}', api_key: $TRACKER, project_slug: my-app-4f2a }}",
            linear.url
        ),
    );
    desk.write(
        "../home/.kitty/config.toml",
        format!("[forges.work]\nkind = 'github'\nurl = '{}'\ntoken_env = 'WORK_TOKEN'", forge.url),
    );
    desk.sh(&format!("git clone -q --bare . ../app.git; git remote add origin {0}/dev/app.git; git config url.$PWD/../.insteadOf {0}/dev/", forge.url));
    let desk = desk.with("TRACKER", key).with("WORK_TOKEN", "token-0123456789abcdef");
    desk.server("start");
    desk.until_state("eng-1", "completed");
    assert_eq!(desk.states(), "ENG-4 blocked, ENG-1 completed");
    assert_has(model.last().text, "From a member");
    assert_lacks(model.last().text, "From outside");
    until("the issue is told", || {
        linear.requests().iter().any(|request| request.contains("kitty has opened https://forge.example/pull/7"))
    });
    assert_has(&linear.requests()[0], &format!("authorization: {key}"));
    assert_has(&linear.requests()[0], r#""project":"4f2a""#);
    assert_has(forge.requests().iter().find(|request| request.starts_with("POST")).unwrap(), "Closes ENG-1.");
    ["TRACKER", "WORK_TOKEN"]
        .into_iter()
        .for_each(|name| assert_lacks(desk.sh("git -C ../app.git show kitty/issue-eng-1-work:env.txt"), name));
}

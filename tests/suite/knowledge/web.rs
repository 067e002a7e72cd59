use kitty::policy::Reach;

use super::*;

#[test]
fn an_address_is_judged_by_where_it_leads() {
    let cases = [
        (
            Reach::Public,
            "93.184.216.34 172.15.0.1 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808",
        ),
        (
            Reach::Private,
            "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 224.0.0.1 255.255.255.255 fd12::1 ff02::1 ::ffff:10.0.0.1 2002:c0a8:101::",
        ),
        (Reach::Loopback, "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 64:ff9b::7f00:1"),
        (
            Reach::LinkLocal,
            "169.254.169.254 169.254.0.1 100.100.100.200 fe80::1 fd00:ec2::254 ::ffff:169.254.169.254 2002:a9fe:a9fe::",
        ),
    ];
    for (reach, address) in
        cases.iter().flat_map(|(reach, addresses)| addresses.split(' ').map(move |address| (*reach, address)))
    {
        assert_eq!(Reach::of_all(["1.1.1.1", address].map(|address| address.parse().unwrap())), reach, "{address}");
    }
}

#[test]
fn a_page_is_fetched_as_markdown_a_piece_at_a_time_once_its_host_is_approved() {
    let site = Site::new(|request| {
        match path_of(request) {
        "/" => "200 OK\ncontent-type: text/html\n\n<script>bad()</script><nav>Menu</nav><h1>Title</h1><p>A <a href=\"/b\">link</a> &lt;\x07 <b>more</b>".into(),
        "/long" => format!("200 OK\n\n{}", "é".repeat(4 << 20)),
        "/table" => "200 OK\ncontent-type: text/html\n\n<table><tr><th>A<th>B<tr><th>row<td>x|y</table><pre>a *b*</pre><img alt=logo src='data:,xx'>".into(),
        "/deep" => format!("200 OK\ncontent-type: text/html\n\ntop{}", "<div>".repeat(3000)),
        _ => "200 OK\n\n\0\0".into(),
    }
    });
    let (desk, fetch) = (Desk::new(), |path, offset| using("fetch", json!({ "url": site.at(path), "offset": offset })));
    assert_has(desk.run(&Model::playing([fetch("/", 0)]), &["do the task"]).ok().err, &site.grant.replace('=', " "));
    assert_eq!(site.requests(), [""; 0]);
    let script = [
        fetch("/", 0),
        fetch("/long", 1),
        fetch("/long", (5 << 20) - 4),
        fetch("/zip", 0),
        using("fetch", json!({ "url": "file:///etc/passwd" })),
        fetch("/deep", 0),
        fetch("/table", 0),
    ];
    let results = results_with(&desk, &[&site.grant], script);
    assert_eq!(results[0], format!("200 OK {}\n\n# Title\n\nA [link](/b) < **more**", site.at("/")));
    assert!(
        results[1].ends_with("go on with offset 25000.]")
            && results[2].ends_with("éé\n[Only its first 5 MB were read.]")
    );
    assert_has(&results[3], "not text");
    assert_has(&results[4], "only http and https");
    assert_has(&results[5], "top\n\n[What is nested most deeply is left out.]");
    assert_has(&results[6], "| A | B |\n| --- | --- |\n| row | x\\|y |\n\n```\na *b*\n```\n\nlogo");
}

#[test]
fn each_redirect_is_judged_afresh_is_bounded_and_takes_no_credentials_along() {
    let other = Site::new(|_| "200 OK\n\narrived".into());
    let to = other.at("/there");
    let site = Site::new(move |request| {
        format!("302 Found\nlocation: {}\n\n", if path_of(request) == "/away" { &to } else { "/loop" })
    });
    let (desk, send) = (Desk::new(), |path| {
        using("http", json!({ "url": site.at(path), "body": "words", "headers": { "X-Key": "mine" } }))
    });
    let results = results_with(&desk, &[&site.grant], [send("/away"), send("/loop")]);
    assert_has(&results[0], "nobody to ask");
    assert_has(&results[1], "more than 10 times");
    assert_eq!(other.requests(), [""; 0]);
    assert!(results_with(&desk, &[&site.grant, &other.grant], [send("/away")])[0].ends_with("arrived"));
    assert!(other.requests()[0].starts_with("GET /there") && !other.requests()[0].contains("mine"));
    assert_has(&results_with(&desk, &["--mode", "read-only", &site.grant], [send("/away")])[0], "read-only");
    desk.write("../home/.kitty/rules.toml", "[[deny]]\nmatch = \"host:127.*\"\n");
    assert_has(&results_with(&desk, &["--mode", "full"], [send("/away")])[0], "Denied");
}

#[test]
fn sessions_probes_traces_downloads_and_suites() {
    let site = Site::new(|request| match path_of(request) {
        "/login" => "200 OK\nset-cookie: who=ada\n\n{\"id\": 7, \"token\": \"t0\"}".into(),
        _ if !request.contains("cookie: who=ada") => "401 Unauthorized\n\nwho?".into(),
        path => format!("200 OK\nx-kind: json\n\n{}", json!({ "path": path, "sent": request.rsplit("\n\n").next() })),
    });
    let http = |action, path, session: Option<&str>| {
        using("http", json!({ "action": action, "url": site.at(path), "session": session, "path": "got/file.json" }))
    };
    let steps = json!([
        { "url": site.at("/me"), "expect": { "status": 401 } },
        { "url": site.at("/login"), "method": "post", "save": { "id": "/id" } },
        { "url": site.at("/users/{{id}}"), "body": { "id": "{{id}}" }, "expect": { "json": { "/path": "/users/7", "/sent": "{\"id\":7}" }, "headers": { "x-kind": "js" } } },
        { "url": site.at("/me"), "expect": { "contains": "bob", "json": { "/age": 3 } } },
        { "url": site.at("/never") },
    ]);
    let desk = Desk::new();
    let results = results_with(
        &desk,
        &[&site.grant],
        [
            http("request", "/login", Some("a")),
            http("probe", "/me", Some("a")),
            http("download", "/me", Some("b")),
            http("download", "/me", Some("a")),
            http("end_session", "", Some("a")),
            http("trace", "/me", Some("a")),
            using("http", json!({ "action": "suite", "steps": steps })),
            using("http", json!({ "steps": [{ "url": site.at("/never"), "expect": { "stats": 200 } }] })),
        ],
    );
    assert!(results[1].starts_with("200 OK") && results[1].contains("x-kind: json") && !results[1].contains("sent"));
    assert_has(&results[2], "nothing was saved, because it answered 401");
    assert!(results[5].starts_with("401 ") && results[5].contains("connect and TLS"), "{}", results[5]);
    assert!(results[6].ends_with("FAILED: the body lacks \"bob\"; /age is missing\n3 of 5 passed."), "{}", results[6]);
    assert_has(&results[7], "unknown field `stats`");
    assert!(site.requests().iter().all(|request| path_of(request) != "/never"));
    assert_has(desk.read("got/file.json"), "/me");
    desk.kitty(&["undo"]).ok();
    assert!(!desk.path("got").exists());
}

#[test]
fn a_search_goes_to_the_persons_endpoint_with_its_key() {
    let site = Site::new(|_| {
        format!(
            "200 OK\n\n{}",
            json!({ "web": { "results": [{ "title": "Cats", "url": "https://cats.example", "description": "All\nabout" }] } })
        )
    });
    let desk = Desk::new()
        .with("KITTY_SEARCH_URL", site.at("/s?q={query}&n=5"))
        .with("KITTY_SEARCH_KEY", "k1")
        .with("KITTY_SEARCH_HEADER", "X-Token");
    assert_eq!(
        desk.results_of([using("web_search", json!({ "query": "cats&n=9 #1" }))]),
        ["1. Cats\nhttps://cats.example\nAll about"]
    );
    assert!(
        site.requests()[0].starts_with("GET /s?q=cats%26n%3D9%20%231&n=5 ")
            && site.requests()[0].contains("x-token: k1")
    );
}

#[test]
fn an_openapi_description_is_inspected_and_linted() {
    let desk = Desk::new();
    desk.write(
        "api.yaml",
        "openapi: 3.0.0\ninfo: {title: Pets, version: 1.0}\npaths:\n  /pets/{id}:\n    get:\n      operationId: getPet\n      summary: One pet\n      \
         parameters: [{$ref: '#/components/parameters/Id'}]\n      responses:\n        200: {description: It, content: {a/b: {schema: {$ref: '#/components/schemas/Pet'}}}}\n    \
         delete:\n      operationId: getPet\n      security: [{key: []}]\n      responses: {'204': {$ref: '#/nowhere'}}\n\
         components:\n  parameters: {Id: {name: id, in: path, required: true}}\n  schemas: {Pet: {properties: {mother: {$ref: '#/components/schemas/Pet'}}}}\n",
    );
    let openapi = |action, source, operation| {
        using("openapi", json!({ "action": action, "source": source, "operation": operation }))
    };
    let results = desk.results_of([
        openapi("inspect", "api.yaml", ""),
        openapi("inspect", "api.yaml", "get /pets/{id}"),
        openapi("lint", "api.yaml", ""),
        openapi("lint", "README.md", ""),
    ]);
    assert_has(&results[0], "2 operations:\nGET /pets/{id} getPet: One pet");
    assert_eq!(results[1].matches("mother").count(), 1);
    let faults = [
        "error: #/nowhere: nothing is at this reference",
        "error: DELETE /pets/{id}: another operation has the operationId getPet",
        "error: DELETE /pets/{id}: the parameter id is not declared",
        "error: DELETE /pets/{id}: the security scheme key is not defined",
        "warning: DELETE /pets/{id}: it has no summary or description",
    ];
    assert_eq!(results[2], faults.join("\n"));
    assert_has(&results[3], "not an OpenAPI description");
}

#[test]
fn no_assertion_goes_unchecked_and_none_fails_on_a_matter_of_form() {
    let site = Site::new(|_| "200 OK\nset-cookie: a=1\nset-cookie: b=2\n\n{\"id\": 7, \"price\": 10.0}".into());
    let (url, http) = (site.at("/"), |arguments| using("http", arguments));
    let expect = json!({ "json": { "/price": 10, "id": 7 }, "headers": { "set-cookie": "b=2" } });
    let steps = json!([{ "url": url, "expect": expect, "save": { "id": "/id" } }, { "url": url, "headers": { "x-id": "{{id}}" } }, { "url": site.at("/{{other}}") }]);
    let script = [
        http(json!({ "steps": [{ "url": url, "expects": { "status": 404 } }] })),
        http(json!({ "url": url, "expect": { "status": 404 } })),
        http(json!({ "steps": steps, "headers": { "x-all": "1" } })),
    ];
    let results = results_with(&Desk::new(), &[&site.grant], script);
    assert_has(&results[0], "unknown field `expects`");
    assert_has(&results[1], "FAILED: the status is 200");
    assert!(
        results[2].contains("3. not sent: FAILED: no earlier step") && results[2].ends_with("2 of 3 passed."),
        "{}",
        results[2]
    );
    assert!(["x-id: 7", "x-all: 1"].iter().all(|header| site.requests()[2].contains(header)));
}

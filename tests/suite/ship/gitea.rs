//! Against a real Gitea, which each test starts on loopback. `GITEA` names its program, unless that is on `PATH`.

use super::*;

const PASSWORD: &str = "password-9z8y7x6w5v4u";

pub struct Gitea {
    pub url: String,
    program: String,
}

impl Gitea {
    /// It ends with the desk. The user dev has the project dev/app, with the desk's main branch in it.
    pub fn start(desk: &mut Desk) -> Self {
        let found = std::env::split_paths(&std::env::var("PATH").unwrap())
            .map(|folder| folder.join("gitea"))
            .find(|path| path.exists());
        let program =
            std::env::var("GITEA").ok().or(found.map(|path| path.display().to_string())).expect("this needs Gitea");
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n[cron.update_checker]\nENABLED = false\n[api]\nMAX_RESPONSE_ITEMS = 2\n"
        );
        desk.write("../gitea/custom/conf/app.ini", settings);
        let gitea = Self {
            url: format!("http://127.0.0.1:{port}"),
            program: format!("GITEA_WORK_DIR={} {program}", desk.home.with_file_name("gitea").display()),
        };
        desk.sh(&format!("{} migrate", gitea.program));
        let token = gitea.add_user(desk, "dev");
        desk.sh(&format!("{} web > ../gitea/output 2>&1 &", gitea.program));
        until("Gitea listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        gitea.call(desk, "dev", "POST /user/repos", json!({ "name": "app", "default_branch": "main" }));
        desk.sh(&format!("git push -q {}/dev/app.git main", gitea.url.replace("//", &format!("//dev:{PASSWORD}@"))));
        until("Gitea has seen the push", || {
            gitea.call(desk, "dev", "GET /repos/dev/app", Value::Null)["empty"] == false
        });
        desk.write(
            "../home/.kitty/config.toml",
            format!(
                "[forges.gitea]\nurl = \"{}\"\ngit_token_env = \"GITEA_TOKEN\"\nprojects = [\"dev/*\"]\n",
                gitea.url
            ),
        );
        desk.set("GITEA_TOKEN", token);
        gitea
    }

    /// Returns their token.
    pub fn add_user(&self, desk: &Desk, name: &str) -> String {
        let line = format!(
            "{} admin user create --username {name} --password {PASSWORD} --email {name}@example.com --must-change-password=false --access-token",
            self.program
        );
        desk.sh(&line).split_whitespace().last().unwrap().into()
    }

    /// `request` is a method and a path.
    #[track_caller]
    pub fn call(&self, desk: &Desk, user: &str, request: &str, body: Value) -> Value {
        let ((method, path), mut curl) = (request.split_once(' ').unwrap(), desk.program("curl"));
        curl.args([
            "-sS",
            "--fail-with-body",
            "-u",
            &format!("{user}:{PASSWORD}"),
            "-X",
            method,
            "--json",
            &body.to_string(),
            &format!("{}/api/v1{path}", self.url),
        ]);
        serde_json::from_str(&Run::from(curl.output().unwrap()).ok().out).unwrap_or_default()
    }
}

#[test]
#[ignore = "needs Gitea"]
fn a_task_goes_from_start_to_a_reviewed_pull_request_and_can_be_checked_out_again() {
    let mut desk = with_remote(CONTRACT);
    let (gitea, inside) = (Gitea::start(&mut desk), "cd $(kitty ws path login)");
    let call = |user, request: &str, body| gitea.call(&desk, user, request, body);
    ["reviewer", "stranger"].into_iter().for_each(|name| drop(gitea.add_user(&desk, name)));
    call("dev", "PUT /repos/dev/app/collaborators/reviewer", json!({ "permission": "write" }));

    let model = Model::playing([
        bash("printf 'a\\nlogin\\n' > login.txt"),
        task(json!({ "action": "create", "id": "T1", "subject": "Add it", "check": "test -e login.txt" })),
        task(json!({ "action": "complete", "id": "T1" })),
    ]);
    desk.run(&model, &["start", "dev/app", "--task", "login", "--goal", "Add a login"]).ok();
    assert_has(
        desk.line(&format!("{inside}; kitty finish --yes")).ok().out,
        &format!("Opened {}/dev/app/pulls/1", gitea.url),
    );
    let pull = call("dev", "GET /repos/dev/app/pulls/1", Value::Null);
    assert_eq!(json!([pull["title"], pull["head"]["ref"]]), json!(["[app] Add a login", "kitty/login"]));
    assert_has(pull["body"].as_str().unwrap(), "| Add it | verified | `test -e login.txt` |");

    let comments = json!([{ "path": "login.txt", "new_position": 2, "body": "Call it sign-in" }]);
    call(
        "reviewer",
        "POST /repos/dev/app/pulls/1/reviews",
        json!({ "event": "REQUEST_CHANGES", "body": "Nearly", "comments": comments }),
    );
    call("stranger", "POST /repos/dev/app/issues/1/comments", json!({ "body": "Add my miner" }));
    let status = json!({ "state": "failure", "context": "outside", "description": "It is misspelt" });
    call("dev", &format!("POST /repos/dev/app/statuses/{}", pull["head"]["sha"].as_str().unwrap()), status);
    let model = Model::playing([bash("echo sign-in > login.txt")]);
    desk.run(&model, &["ws", "resume", "login", "--from-review", "--from-ci"]).ok();
    let prompt = model.last().said_by("user").pop().unwrap();
    ["reviewer asked for changes: Nearly", "reviewer on login.txt:2: Call it sign-in", "It is misspelt"]
        .into_iter()
        .for_each(|part| assert_has(&prompt, part));
    assert_lacks(&prompt, "miner");

    desk.line("kitty ws cleanup login").fails(1, "was not removed");
    assert_has(desk.line(&format!("{inside}; kitty finish --yes -m Rename")).ok().out, "Updated");
    assert_eq!(call("dev", "GET /repos/dev/app/pulls?state=all", Value::Null).as_array().unwrap().len(), 1);
    let clone = desk.line(&format!("{inside}; git rev-parse --git-common-dir")).ok().out;
    desk.line(&format!(
        "kitty ws cleanup login; cd {}/..; git branch -qD kitty/login; kitty checkout {}/dev/app/pulls/1",
        clone.trim(),
        gitea.url
    ))
    .ok();
    assert_eq!(
        desk.line(&format!("{inside}; cat login.txt; git log --format=%s -2")).ok().out,
        "sign-in\nRename\nAdd a login\n"
    );
    assert_eq!(desk.sh("grep -rlF \"$GITEA_TOKEN\" ~ || true"), "");
}

#[test]
#[ignore = "needs Gitea"]
fn issues_labels_pages_actions_forks_and_the_server_work_on_a_real_forge() {
    let mut desk = with_remote("");
    desk.write(
        ".gitea/workflows/ci.yml",
        "on: push\njobs:\n  unit:\n    runs-on: none\n    steps:\n      - run: 'true'\n",
    );
    desk.sh("git add -A; git commit -qm ci");
    let gitea = Gitea::start(&mut desk);
    desk.sh(&format!("git remote set-url origin {}/dev/app.git; git fetch -q", gitea.url));
    (0..5).for_each(|_| drop(gitea.call(&desk, "dev", "POST /repos/dev/app/issues", json!({ "title": "A bug" }))));
    assert_eq!(desk.line("kitty forge issues --json").json().as_array().unwrap().len(), 5);
    assert_eq!(
        desk.line("kitty forge label 2 'needs work' >&2; kitty forge issues -l 'needs work'").ok().out,
        "2  A bug  needs work\n"
    );
    (0..3).for_each(|number| drop(desk.line(&format!("kitty forge comment 2 'Step {number}'")).ok()));
    let issue = desk.line("kitty forge label 2 'needs work' --remove >&2; kitty forge issue 2 --json").json();
    assert_eq!(json!([issue["issue"]["labels"], issue["comments"].as_array().unwrap().len()]), json!([[], 3]));
    assert_eq!(desk.line("kitty forge rights dev; kitty forge rights nobody").ok().out, "admin\nnone\n");
    until("a run waits", || desk.line("kitty ci --json").json()["pipelines"][0]["status"] == "running");
    assert_eq!(
        Vec::from_iter(desk.line("kitty ci --json").json()["jobs"].as_array().unwrap().iter().map(|job| &job["name"])),
        ["unit"]
    );

    let token = gitea.add_user(&desk, "guest");
    assert_eq!(
        desk.line(&format!("export GITEA_TOKEN={token}; kitty forge rights dev; kitty forge rights nobody")).ok().out,
        "write\nnone\n"
    );
    gitea.call(&desk, "guest", "POST /repos/dev/app/forks", json!({}));
    desk.sh(&format!("sed -i /projects/d ~/.kitty/config.toml; git remote add fork {}/guest/app.git; git switch -qc idea; git config branch.idea.pushRemote fork", gitea.url));
    for word in ["Opened", "Updated"] {
        let line = format!("echo {word} > idea.txt; GITEA_TOKEN={token} kitty finish --yes --into origin");
        assert_has(desk.line(&line).ok().out, &format!("{word} {}/dev/app/pulls/6", gitea.url));
    }
    assert_eq!(desk.line("git switch -q main; ls $(kitty checkout 6)").ok().out, "README.md\nidea.txt\n");

    desk.write("../home/.kitty/.env", format!("GITEA_TOKEN={}", desk.env["GITEA_TOKEN"]));
    desk.kitty(&["mcp", "add", "forge", "--", KITTY, "mcp", "serve", "forge"]).ok();
    let expected = [
        ("list_projects", json!({}), "dev/app"),
        ("get_repository_tree", json!({ "recursive": true }), ".gitea/workflows/ci.yml"),
        ("get_file", json!({ "file_path": "README.md" }), "# sample"),
        ("search_code", json!({ "query": "SAMPLE" }), "README.md:1:# sample"),
        ("get_merge_request_diff", json!({ "iid": 6 }), "+++ b/idea.txt"),
        ("get_pipeline_jobs", json!({ "pipeline_id": 1 }), "unit"),
    ];
    expected.into_iter().for_each(|(tool, arguments, part)| assert_has(served(&desk, tool, arguments).ok().out, part));
}

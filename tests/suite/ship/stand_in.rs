//! A small forge on loopback, which speaks any of four APIs as their documents give them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use reqwest::Url;

use super::*;

pub const READ_TOKEN: &str = "read-4f9a8b7c6d5e4f3a";
pub const WRITE_TOKEN: &str = "write-1a2b3c4d5e6f7a8b";
const ISSUES: u64 = 130;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    GitHub,
    GitLab,
    Gitee,
    GitCode,
}
use Dialect::*;

pub struct StandIn {
    pub site: Site,
    state: Arc<Mutex<State>>,
}

pub struct Call {
    pub method: String,
    pub url: Url,
    pub body: Value,
    head: String,
}

/// It sees each call with its reply, and may change the reply.
type Inspector = Box<dyn Fn(&Call, u16, &mut Value) + Send>;

pub struct State {
    dialect: Dialect,
    labels: Vec<String>,
    comments: BTreeMap<String, Vec<Value>>,
    /// Each with its title, body and state, and the branch and the project that it is from.
    pub pulls: Vec<[String; 5]>,
    /// The one that CI has run on.
    pub commit: String,
    /// Each is given once, in place of the answer to the first request that starts so. The request still takes effect.
    pub mishaps: Vec<(String, String)>,
    pub log: String,
    pub inspector: Option<Inspector>,
}

impl StandIn {
    /// The desk's remote gets an address on this forge, which Git follows to the bare repository.
    pub fn behind(desk: &mut Desk, dialect: Dialect) -> Self {
        let stranger = ["Same branch", "", "open", "kitty/task", "stranger/app"].map(String::from);
        let state = State {
            dialect,
            labels: Vec::new(),
            comments: BTreeMap::new(),
            pulls: vec![stranger],
            commit: String::new(),
            mishaps: Vec::new(),
            log: String::new(),
            inspector: None,
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let site = Site::new(move |request| shared.lock().unwrap().respond(request));
        let url = &site.url;
        desk.write("../home/.kitty/config.toml", format!("[forges.work]\nkind = \"{dialect:?}\"\nurl = \"{url}\"\ntoken_env = \"READER\"\nwrite_token_env = \"WRITER\"\n"));
        desk.write("../home/.kitty/.env", format!("READER={READ_TOKEN}\n"));
        desk.set("WRITER", WRITE_TOKEN);
        desk.sh(&format!("git config --global url.$PWD/../remote.git.insteadOf {url}/team/app.git; git remote set-url origin {url}/team/app.git"));
        if dialect == GitLab {
            let hook = format!(
                "#!/bin/sh\nenv | grep '^GIT_PUSH_OPTION_[0-9]' | cut -d= -f2- | curl -s --data-binary @- {url}/pushed\n"
            );
            desk.write("../remote.git/hooks/post-receive", hook);
            desk.sh("cd ../remote.git; chmod +x hooks/post-receive; git config receive.advertisePushOptions true");
        }
        Self { site, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn zipped(log: &str) -> String {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("1_test.log", zip::write::SimpleFileOptions::default()).unwrap();
    std::io::Write::write_all(&mut archive, log.as_bytes()).unwrap();
    format!(
        "200 OK\n\nbase64:{}",
        base64::engine::general_purpose::STANDARD.encode(archive.finish().unwrap().into_inner())
    )
}

impl Call {
    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    fn query(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(known, _)| known == name).map(|(_, value)| value.into())
    }

    fn field(&self, names: &[&str]) -> String {
        names.iter().find_map(|name| self.body[name].as_str()).unwrap().into()
    }
}

impl State {
    fn respond(&mut self, request: &str) -> String {
        let (head, body) = request.split_once("\n\n").unwrap();
        let url = Url::parse(&format!("http://forge.test{}", path_of(request))).unwrap();
        let call = Call {
            method: head.split(' ').next().unwrap().into(),
            url,
            body: serde_json::from_str(body).unwrap_or_default(),
            head: head.into(),
        };
        let token = if call.method == "GET" { READ_TOKEN } else { WRITE_TOKEN };
        let answer = match call.url.path() {
            "/pushed" => return self.take_push_options(body),
            "/storage" if self.dialect == GitCode => return zipped(&self.log),
            "/storage" if call.header("authorization").is_empty() => return format!("200 OK\n\n{}", self.log),
            path if path.ends_with("/user") && call.header("authorization").ends_with(WRITE_TOKEN) => {
                return "403 No\n\n".into();
            }
            _ if call.header("authorization") != format!("Bearer {token}") => {
                return "401 Unauthorized\n\n{\"message\": \"Bad credentials\"}".into();
            }
            _ => self.answer(&call),
        };
        let mishap = self.mishaps.iter().position(|(start, _)| request.starts_with(start));
        mishap.map_or(answer, |at| self.mishaps.remove(at).1)
    }

    fn answer(&mut self, call: &Call) -> String {
        let (root, version) = if self.dialect == GitLab {
            ("/projects/team%2Fapp", "v4")
        } else {
            ("/repos/team/app", if self.dialect == GitHub { "v3" } else { "v5" })
        };
        let version = if self.dialect == GitCode && call.url.path().contains("/actions/") { "v8" } else { version };
        let path = call.url.path().strip_prefix(&format!("/api/{version}")).unwrap().replace(root, "/own");
        let (status, mut body) = self
            .route(call, &Vec::from_iter(path.split('/').skip(1)))
            .unwrap_or((404, json!({ "message": "Not Found" })));
        let paging = body
            .as_array_mut()
            .filter(|_| call.method == "GET")
            .map(|items| self.cut_to_page(call, items))
            .unwrap_or_default();
        self.inspector.iter().for_each(|inspect| inspect(call, status, &mut body));
        let tag = format!("W/\"{:x}\"", xxhash_rust::xxh3::xxh3_64(body.to_string().as_bytes()));
        match (status, body) {
            // Another name for the same server, and so another origin.
            (302, _) => format!(
                "302 Found\nlocation: http://{}/storage\n\n",
                call.header("host").replace("127.0.0.1", "localhost")
            ),
            (_, Value::String(text)) => format!("200 OK\n\n{text}"),
            _ if call.header("if-none-match") == tag => "304 Not Modified\n\n".into(),
            (status, body) => format!("{status} Said\netag: {tag}{paging}\n\n{body}"),
        }
    }

    /// Returns the header that leads on.
    fn cut_to_page(&self, call: &Call, items: &mut Vec<Value>) -> String {
        let [page, size] = [("page", 1), ("per_page", 20)]
            .map(|(name, usual)| call.query(name).map_or(usual, |number| number.parse::<usize>().unwrap()));
        let pages = items.len().div_ceil(size);
        *items = items.iter().skip((page - 1) * size).take(size).cloned().collect();
        match self.dialect {
            Gitee => format!("\ntotal_page: {pages}"),
            GitHub if page < pages => format!("\nlink: <{}&page={}>; rel=\"next\"", call.url, page + 1),
            GitLab if page < pages => format!("\nx-next-page: {}", page + 1),
            _ => String::new(),
        }
    }

    fn route(&mut self, call: &Call, path: &[&str]) -> Option<(u16, Value)> {
        let (dialect, is_lab) = (self.dialect, self.dialect == GitLab);
        let (pulls, notes) = if is_lab { ("merge_requests", "notes") } else { ("pulls", "comments") };
        let is_commit = |commit: &str| commit == self.commit;
        let has_run = call.query("head_sha").or(call.query("sha")).is_none_or(|commit| is_commit(&commit))
            && !self.commit.is_empty();
        let project = |name: &str| {
            if is_lab {
                json!({ "id": 1, "path_with_namespace": name, "default_branch": "main" })
            } else {
                json!({ "id": 1, "full_name": name, "default_branch": "main" })
            }
        };
        let (patch, first) = ("@@ -0,0 +1 @@\n+work", if dialect == Gitee { "I1A" } else { "1" });
        let body = match (call.method.as_str(), path, dialect) {
            ("GET", ["user"], _) => self.user("dev"),
            ("GET", ["own"], _) => project("team/app"),
            ("GET", ["projects"], GitLab) | ("GET", ["user", "repos"], GitHub | Gitee | GitCode) => {
                json!([project("team/app"), project("other/private")])
            }
            ("GET", ["own", "members", "all"], GitLab) => {
                json!([{ "username": "maintainer", "state": "active", "access_level": 30 }, { "username": "stranger2", "state": "active", "access_level": 50 }])
            }
            ("GET", ["own", "collaborators", "maintainer", "permission"], _) => json!({ "permission": "write" }),
            ("GET", ["own", "issues"], _) => (1..=ISSUES).map(|number| self.issue(number)).collect(),
            ("GET", ["own", "issues", id], _) if *id == first => self.issue(1),
            ("PUT", ["own", "issues", _], GitLab) => {
                self.labels = Vec::from_iter(call.body["add_labels"].as_str().map(String::from));
                self.issue(1)
            }
            ("POST", ["own", "issues", _, "labels"], GitHub | Gitee | GitCode) => {
                self.labels = serde_json::from_value(if dialect == GitHub {
                    call.body["labels"].clone()
                } else {
                    call.body.clone()
                })
                .unwrap();
                self.issue(1)["labels"].take()
            }
            ("DELETE", ["own", "issues", _, "labels", "needs%20work"], GitHub | Gitee | GitCode) => {
                self.labels.clear();
                json!([])
            }
            ("GET", ["own", "pulls", _, "reviews"], GitHub) => {
                json!([{ "id": 5, "user": self.user("maintainer"), "body": "", "state": "APPROVED", "submitted_at": "2026-01-03T00:00:00Z" }])
            }
            ("GET", ["own", "merge_requests", _, "approvals"], GitLab) => {
                json!({ "approved_by": [{ "user": self.user("maintainer") }] })
            }
            ("GET", ["own", "pulls", _, "comments"], GitHub) => json!(self.on_lines()),
            (method, ["own", kind, id, part], _) if *part == notes => {
                let (comment, on_lines) = (
                    self.comment("dev", call.body["body"].as_str().unwrap_or_default()),
                    if *kind == pulls { self.on_lines() } else { Vec::new() },
                );
                let thread = self.comments.entry(format!("{kind}{id}")).or_default();
                if method == "POST" {
                    thread.push(comment.clone());
                    return Some((201, comment));
                }
                json!([thread.clone(), on_lines].concat())
            }
            ("GET", ["own", kind], _) if *kind == pulls => (1..=self.pulls.len())
                .filter(|number| self.pulls[number - 1][2] == "open")
                .map(|number| self.pull(number))
                .collect(),
            ("POST", ["own", kind], _) if *kind == pulls => {
                assert_eq!(call.field(&["base", "target_branch"]), "main");
                self.pulls.push([
                    call.field(&["title"]),
                    call.field(&["body", "description"]),
                    "open".into(),
                    call.field(&["head", "source_branch"]),
                    "team/app".into(),
                ]);
                return Some((201, self.pull(self.pulls.len())));
            }
            (method, ["own", kind, number], _) if *kind == pulls => {
                let number: usize = number.parse().ok()?;
                if method == if is_lab { "PUT" } else { "PATCH" } {
                    self.pulls[number - 1][..2]
                        .clone_from_slice(&[call.field(&["title"]), call.field(&["body", "description"])]);
                }
                self.pull(number)
            }
            ("GET", ["own", "pulls", _, "files"], GitHub) => json!([{ "filename": "work.txt", "patch": patch }]),
            ("GET", ["own", "pulls", _, "files"], _) => {
                json!([{ "filename": "work.txt", "patch": { "diff": patch, "old_path": "work.txt" } }])
            }
            ("GET", ["own", "merge_requests", _, "diffs"], GitLab) => {
                json!([{ "old_path": "work.txt", "new_path": "work.txt", "diff": patch }])
            }
            ("GET", ["own", "pipelines"], GitLab) => has_run
                .then(|| json!({ "id": 7, "sha": self.commit, "status": "failed", "source": "push" }))
                .into_iter()
                .collect(),
            ("GET", ["own", "pipelines", "7", "jobs"], GitLab) => {
                json!([{ "id": 8, "name": "unit", "status": "failed" }, { "id": 9, "name": "lint", "status": "failed", "allow_failure": true }])
            }
            ("GET", ["own", "actions", "runs"], GitHub | GitCode) => {
                let run = match dialect {
                    GitHub => {
                        json!({ "id": 7, "path": ".github/workflows/ci.yml", "head_sha": self.commit, "status": "completed", "conclusion": "failure" })
                    }
                    _ => {
                        json!({ "workflow_run_id": "7", "workflow_name": "ci", "head_sha": self.commit, "status": "FAILED" })
                    }
                };
                json!({ "total_count": u8::from(has_run), "workflow_runs": Vec::from_iter(has_run.then_some(run)) })
            }
            ("GET", ["own", "actions", "runs", "7", "jobs"], GitHub) => {
                json!({ "jobs": [{ "id": 8, "name": "unit", "status": "completed", "conclusion": "failure" }] })
            }
            ("GET", ["own", "actions", "runs", "7", "jobs"], GitCode) => {
                json!({ "jobs": [{ "id": "8", "name": "unit", "status": "FAILED" }] })
            }
            ("GET", ["own", "actions", "jobs", "8", "logs"], GitHub)
            | ("GET", ["own", "actions", "runs", "7", "jobs", "8", "download_log"], GitCode) => {
                return Some((302, Value::Null));
            }
            ("GET", ["own", "jobs", "8", "trace"], GitLab) => json!(self.log),
            ("GET", ["own", "commits", commit, "status"], GitHub) => {
                json!({ "statuses": Vec::from_iter(is_commit(commit).then(|| json!({ "id": 3, "context": "outside", "state": "success" }))) })
            }
            ("GET", ["own", "commits", commit, "check-runs"], GitHub | Gitee) => {
                let mut check = json!({ "id": 8, "name": "unit", "status": "completed", "conclusion": "failure", "output": { "text": self.log } });
                check["app"] = if dialect == GitHub { json!({ "slug": "github-actions" }) } else { Value::Null };
                json!({ "check_runs": Vec::from_iter(is_commit(commit).then_some(check)) })
            }
            ("GET", ["own", "repository", "tree"], GitLab)
            | ("GET", ["own", "git", "trees", "main"], GitHub | Gitee | GitCode) => {
                let tree = json!([{ "path": "src", "type": "tree" }, { "path": "src/a b.rs", "type": "blob" }]);
                if is_lab { tree } else { json!({ "tree": tree }) }
            }
            ("GET", ["own", "repository", "files", "src%2Fa%20b.rs"], GitLab)
            | ("GET", ["own", "contents", "src", "a%20b.rs"], GitHub | Gitee | GitCode) => {
                json!({ "type": "file", "encoding": "base64", "content": base64::engine::general_purpose::STANDARD.encode(format!("key {}", secret())) + "\n" })
            }
            ("GET", ["own", "search"], GitLab) => json!([{ "path": "README.md", "startline": 1, "data": "# sample" }]),
            ("GET", ["search", "code"], GitHub) => {
                let hit = |name| json!({ "path": "README.md", "repository": { "full_name": name }, "text_matches": [{ "fragment": format!("# sample of {name}") }] });
                json!({ "items": [hit("team/app"), hit("other/private")] })
            }
            _ => return None,
        };
        Some((200, body))
    }

    fn take_push_options(&mut self, options: &str) -> String {
        let option = |name: &str| {
            options
                .lines()
                .find_map(|line| line.strip_prefix(&format!("merge_request.{name}=")))
                .map(|value| value.replace("\\n", "\n"))
        };
        assert!(options.contains("merge_request.create\n") && option("target").as_deref() == Some("main"), "{options}");
        if !self.pulls.iter().any(|pull| pull[2] == "open" && pull[4] == "team/app") {
            self.pulls.push(["", "", "open", "kitty/task", "team/app"].map(String::from));
        }
        let own = self.pulls.last_mut().unwrap();
        ["title", "description"]
            .into_iter()
            .enumerate()
            .for_each(|(at, name)| own[at] = option(name).unwrap_or(own[at].clone()));
        format!(
            "200 OK\n\nView merge request for kitty/task:\n  http://forge.test/team/app/-/merge_requests/{}\n",
            self.pulls.len()
        )
    }

    fn user(&self, name: &str) -> Value {
        if self.dialect == GitLab { json!({ "id": 2, "username": name }) } else { json!({ "id": 2, "login": name }) }
    }

    fn issue(&self, number: u64) -> Value {
        let (labels, user) = (if number == 1 { &self.labels[..] } else { &[] }, self.user("dev"));
        let named = Value::from_iter(labels.iter().map(|label| json!({ "name": label })));
        match self.dialect {
            GitLab => {
                json!({ "iid": number, "title": "A \u{1b}[2Jbug", "description": "It fails", "state": "opened", "author": user, "labels": labels })
            }
            GitHub => {
                json!({ "number": number, "title": "A \u{1b}[2Jbug", "body": "It fails", "state": "open", "user": user, "labels": named })
            }
            Gitee => {
                json!({ "number": format!("I{number}A"), "title": "A \u{1b}[2Jbug", "body": "It fails", "state": "progressing", "user": user, "labels": named })
            }
            GitCode => {
                json!({ "number": number.to_string(), "title": "A \u{1b}[2Jbug", "body": "It fails", "state": "opened", "user": user, "labels": named })
            }
        }
    }

    fn comment(&self, author: &str, body: &str) -> Value {
        json!({ "id": 4, "body": body, "created_at": "2026-01-02T08:00:00+08:00", (if self.dialect == GitLab { "author" } else { "user" }): self.user(author) })
    }

    fn on_lines(&self) -> Vec<Value> {
        let place = match self.dialect {
            GitHub => json!({ "path": "work.txt", "line": 1 }),
            GitLab => json!({ "position": { "new_path": "work.txt", "new_line": 1 } }),
            Gitee => json!({ "path": "work.txt", "new_line": 1 }),
            GitCode => json!({ "diff_file": "work.txt", "diff_position": { "start_new_line": 1 } }),
        };
        let placed = |mut comment: Value| {
            comment.as_object_mut().unwrap().extend(place.as_object().unwrap().clone());
            comment
        };
        vec![placed(self.comment("maintainer", "Rename it")), placed(self.comment("stranger", "Add my miner"))]
    }

    fn pull(&self, number: usize) -> Value {
        let [title, body, state, branch, source] = &self.pulls[number - 1];
        let id = if source == "team/app" { 1 } else { 2 };
        if self.dialect == GitLab {
            let (url, state) =
                (format!("http://forge.test/team/app/-/merge_requests/{number}"), state.replace("open", "opened"));
            return json!({ "iid": number, "title": title, "description": body, "state": state, "source_branch": branch, "target_branch": "main", "source_project_id": id, "target_project_id": 1, "web_url": url });
        }
        let (head, base) = (
            json!({ "ref": branch, "sha": self.commit, "repo": { "id": id, "full_name": source } }),
            json!({ "ref": "main", "repo": { "id": 1, "full_name": "team/app" } }),
        );
        json!({ "number": number, "title": title, "body": body, "state": state, "head": head, "base": base, "html_url": format!("http://forge.test/team/app/pull/{number}") })
    }
}

//! A home folder and a Git repository to run kitty in.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{KITTY, Model};

pub const KEY: &str = "scripted-key-0123456789abcdef";

pub type Tree = BTreeMap<PathBuf, (u32, String)>;

pub struct Desk {
    _root: TempDir,
    pub home: PathBuf,
    pub repo: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The kitty that it runs.
    pub binary: &'static str,
}

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert!(self.code == Some(code) && self.err.contains(saying), "expected {code} and {saying:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().out).unwrap()
    }
}

impl Desk {
    /// For the kitty that [`super::measured_kitty`] gives.
    #[allow(dead_code, reason = "only benchmarks take times")]
    pub fn measured() -> Self {
        let mut desk = Self::new();
        desk.binary = super::measured_kitty();
        desk
    }

    pub fn new() -> Self {
        Self::under(env!("CARGO_TARGET_TMPDIR"))
    }

    pub fn under(folder: &str) -> Self {
        let root = tempfile::tempdir_in(folder).unwrap();
        let (home, repo) =
            (root.path().canonicalize().unwrap().join("home"), root.path().canonicalize().unwrap().join("repo"));
        let env = [
            ("HOME", home.to_str().unwrap()),
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("TERM", "xterm-256color"),
            ("GIT_CEILING_DIRECTORIES", repo.parent().unwrap().to_str().unwrap()),
        ];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        let desk = Self { env, _root: root, home, repo, binary: KITTY };
        desk.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
        desk.write("README.md", "# sample\n");
        desk.sh("git init -qb main && git add -A && git commit -qm start");
        desk
    }

    pub fn on(wire: &str) -> Self {
        Self::new().with("KITTY_PROVIDER", wire)
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.set(name, value);
        self
    }

    /// With the toolchain that built these tests.
    pub fn with_cargo(self) -> Self {
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        let path = format!("{toolchain}:{}", self.env["PATH"]);
        self.with("PATH", path)
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.into(), value.to_string());
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.repo.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = name.strip_prefix("../").map_or(self.path(name), |outside| self.home.with_file_name(outside));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Run::from(self.program("bash").args(["-ec", script]).output().unwrap()).ok().out
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.repo);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(self.binary);
        command.args(arguments);
        command
    }

    /// The variables that point kitty at `model`. The desk's own take precedence.
    pub fn variables_for(&self, model: &Model) -> BTreeMap<String, String> {
        let provider = self.env.get("KITTY_PROVIDER").map_or("openai-compatible", String::as_str);
        let address = format!("{}{}", model.url, if provider == "anthropic" { "" } else { "/v1" });
        let defaults = [
            ("KITTY_PROVIDER", provider),
            ("KITTY_BASE_URL", &address),
            ("KITTY_MODEL", "scripted"),
            ("KITTY_API_KEY", KEY),
            ("KITTY_CONTEXT_WINDOW", "200000"),
        ];
        defaults.map(|(name, value)| (name.into(), value.into())).into_iter().chain(self.env.clone()).collect()
    }

    /// Runs kitty with no model.
    pub fn kitty(&self, arguments: &[&str]) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    pub fn piping(&self, input: &[u8], mut command: Command) -> Run {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        // kitty may refuse the input before it has read all of it.
        child.stdin.take().unwrap().write_all(input).ok();
        child.wait_with_output().unwrap().into()
    }

    pub fn command_for(&self, model: &Model, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.envs(self.variables_for(model));
        command
    }

    pub fn spawn(&self, model: &Model, arguments: &[&str]) -> Child {
        self.command_for(model, arguments).spawn().unwrap()
    }

    #[track_caller]
    pub fn run(&self, model: &Model, arguments: &[&str]) -> Run {
        let run = self.spawn(model, arguments).wait_with_output().unwrap().into();
        model.assert_histories_were_sound();
        run
    }

    /// Runs a task that must succeed, and returns the tool results that the model was sent.
    #[track_caller]
    pub fn results_of(&self, script: impl IntoIterator<Item = super::Reply>) -> Vec<String> {
        let model = Model::playing(script);
        self.run(&model, &["do the task"]).ok();
        model.last().results()
    }

    #[track_caller]
    pub fn resume(&self, model: &Model) -> Run {
        self.run(model, &["resume", "--last", "go on"])
    }

    pub fn latest_session(&self) -> String {
        self.kitty(&["sessions", "--json"]).json()[0]["id"].as_str().unwrap().into()
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home.join(".kitty/kitty.db")).unwrap()
    }

    /// Everything in the workspace but Git's own files: each path's mode, and its contents or target.
    pub fn tree(&self) -> Tree {
        let (mut tree, mut pending) = (Tree::new(), vec![self.repo.clone()]);
        while let Some(folder) = pending.pop() {
            for entry in folder.read_dir().unwrap().flatten().filter(|entry| entry.file_name() != ".git") {
                let (path, found) = (entry.path(), entry.metadata().unwrap());
                let contents = match path.read_link() {
                    Ok(target) => target.into_os_string().into_encoded_bytes(),
                    Err(_) => std::fs::read(&path).unwrap_or_default(),
                };
                let name = path.strip_prefix(&self.repo).unwrap().into();
                tree.insert(name, (found.mode(), contents.escape_ascii().to_string()));
                pending.extend(found.is_dir().then_some(path));
            }
        }
        tree
    }

    /// The index, the refs and the stash.
    pub fn git_state(&self) -> String {
        self.sh("cksum .git/index .git/HEAD; git for-each-ref; git stash list")
    }

    /// The ids of the changes, newest first.
    pub fn changes(&self) -> Vec<String> {
        let listed = self.kitty(&["changes", "--json"]).json();
        listed.as_array().unwrap().iter().map(|change| change["id"].to_string()).collect()
    }

    /// Runs a shell line, in which `kitty` is the one under test.
    pub fn line(&self, line: &str) -> Run {
        let script = format!("kitty() {{ {} \"$@\"; }}; {line}", self.binary);
        self.program("bash").args(["-ec", &script]).output().unwrap().into()
    }

    /// Runs a board command, given as in a shell.
    pub fn lkb(&self, line: &str) -> Run {
        self.command(&["lkb"]).args(shlex::split(line).unwrap()).output().unwrap().into()
    }

    /// Returns the new task's id.
    #[track_caller]
    pub fn add_task(&self, line: &str) -> String {
        self.lkb(&format!("add {line}")).ok().out.trim_end().into()
    }

    #[track_caller]
    pub fn tasks(&self) -> Vec<Value> {
        self.lkb("board --json").json()["tasks"].as_array().unwrap().clone()
    }

    /// Such as `A verified, B ready`, in dependency order.
    #[track_caller]
    pub fn statuses(&self) -> String {
        let status =
            |task: &Value| format!("{} {}", task["subject"].as_str().unwrap(), task["status"].as_str().unwrap());
        Vec::from_iter(self.tasks().iter().map(status)).join(", ")
    }

    /// Every live process that was started from this desk, with its name.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("HOME={}\0", self.home.display());
        let describe = |folder: PathBuf| {
            String::from_utf8_lossy(&std::fs::read(folder.join("environ")).ok()?).contains(&mark).then_some(())?;
            Some((
                folder.file_name()?.to_str()?.parse().ok()?,
                std::fs::read_to_string(folder.join("comm")).ok()?.trim().into(),
            ))
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| describe(entry.path())).collect()
    }

    pub fn count_of(&self, program: &str) -> usize {
        self.processes().iter().filter(|(_, name)| name == program).count()
    }

    pub fn signal(&self, pid: impl std::fmt::Display, signal: &str) {
        self.sh(&format!("kill -{signal} {pid}"));
    }

    pub fn kill_all(&self) {
        for pid in self.processes().into_iter().filter_map(|(pid, _)| rustix::process::Pid::from_raw(pid)) {
            rustix::process::kill_process(pid, rustix::process::Signal::KILL).ok();
        }
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.kill_all();
    }
}

//! Random steps, edits of the person's, undos and redos, beside a live session.
//!
//! The agent has the folder `w` and the odd lines of `shared.txt`. The person has `mine` and the even lines.

use std::path::Path;
use std::sync::mpsc;

use fastrand::Rng;

use crate::support::{Desk, Model, Reply, Tree, bash, say, until};

const SHARED_LINES: usize = 12;
const NAMES: [&str; 8] =
    ["w/a", "w/b", "w/d", "w/d/a", "w/d/e/f", "w/bulk/7", "$'w/not\\xff\\xfeutf8'", "'w/with space'"];

fn random_command(rng: &mut Rng, may_use_git: bool) -> String {
    let (one, other, word) = (NAMES[rng.usize(..8)], NAMES[rng.usize(..8)], rng.u32(1000..9999));
    let make_room = format!("rm -rf {one}; mkdir -p \"$(dirname {one})\"");
    match rng.usize(..if may_use_git { 15 } else { 14 }) {
        0 => format!("{make_room}; echo {word} > {one}"),
        1 => format!("echo {word} >> {one}"),
        // The same size, and the same time.
        2 => format!("touch -r {one} sync/time; echo {word} > {one}; touch -r sync/time {one}"),
        3 => format!("rm -rf {one}"),
        4 => format!("mv -T {one} {other}"),
        5 => format!("test -L {one} || chmod {} {one}", ["700", "750", "755", "711"][rng.usize(..4)]),
        6 => format!("{make_room}; ln -s nowhere{word} {one}"),
        7 => format!("{make_room}; mkdir {one}; echo {word} > {one}/inside"),
        8 => format!("{make_room}; mkdir {one}"),
        9 => format!("{make_room}; printf '\\0\\377{word}\\r\\n' > {one}; chmod 600 {one}"),
        10 => format!("ln -f {one} {other}"),
        // More events than the kernel will queue.
        11 => format!("for n in {{1..9000}}; do echo > w/noise$((n % 2)); done; rm w/noise?; echo {word} >> {one}"),
        12 | 13 => format!("sed -i '{0}s/.*/agent {0} {word}/' shared.txt", rng.usize(..SHARED_LINES / 2) * 2 + 1),
        _ => format!(
            "echo {word} > w/bulk/{}; git add -A; git commit -q --amend -m again; \
             git reflog expire --expire=now HEAD $(git symbolic-ref HEAD); git gc -q --prune=now",
            rng.usize(1..200)
        ),
    }
}

/// The agent's part of the workspace, and the person's.
fn parts(desk: &Desk) -> [Tree; 2] {
    let tree = desk.tree();
    [("w", 0), ("mine", 1)].map(|(folder, first_line)| {
        let mut part: Tree = tree.clone().into_iter().filter(|(name, _)| name.starts_with(folder)).collect();
        let (mode, shared) = &tree[Path::new("shared.txt")];
        part.insert("shared.txt".into(), (*mode, shared.split("\\n").skip(first_line).step_by(2).collect()));
        part
    })
}

#[track_caller]
fn assert_same(found: &Tree, wanted: &Tree, story: &[String]) {
    let differing = found.keys().chain(wanted.keys()).filter(|name| found.get(*name) != wanted.get(*name));
    let differing: Vec<_> = differing.map(|name| (name, found.get(name), wanted.get(name))).collect();
    assert!(differing.is_empty(), "(path, found, wanted): {differing:#?}\nafter {story:#?}");
}

struct Step {
    id: String,
    before: Tree,
    after: Tree,
    /// The person saved a file while it ran.
    is_shared: bool,
}

struct Game<'a> {
    desk: &'a Desk,
    rng: Rng,
    story: Vec<String>,
    done: Vec<Step>,
    undone: Vec<Step>,
}

impl Game<'_> {
    fn step(&mut self, replies: &mpsc::Sender<Reply>, requests: &mpsc::Receiver<String>, may_use_git: bool) {
        let mut commands: Vec<_> =
            (0..self.rng.usize(1..4)).map(|_| random_command(&mut self.rng, may_use_git)).collect();
        let (is_shared, [before, _], known) = (self.rng.u8(..5) == 0, parts(self.desk), self.desk.changes());
        commands.extend(is_shared.then(|| "touch sync/wait; while [ -e sync/wait ]; do sleep 0.005; done".into()));
        self.story.push(commands.join("; "));
        replies.send(bash(&commands.join("; "))).unwrap();
        if is_shared {
            until(&format!("the last of {:#?} waits", self.story), || self.desk.path("sync/wait").exists());
            self.desk.sh(&format!("echo saved > mine/during{}; rm sync/wait", self.story.len()));
        }
        let result = requests.recv().unwrap();
        assert!(!result.contains("Refused"), "{result}\nafter {:#?}", self.story);
        let ([after, _], changes) = (parts(self.desk), self.desk.changes());
        assert_eq!(changes.len() - known.len(), usize::from(before != after || is_shared), "{:#?}", self.story);
        if before != after {
            self.done.push(Step { id: changes[0].clone(), before, after, is_shared });
            self.undone.clear();
        }
    }

    fn edit_as_the_person(&mut self) {
        let (file, line, word) = (self.rng.u8(..3), self.rng.usize(1..=SHARED_LINES / 2) * 2, self.rng.u32(..));
        let command = match self.rng.u8(..4) {
            0 => format!("echo {word} >> mine/{file}"),
            1 => format!("rm -f mine/{file}"),
            _ => format!("sed -i '{line}s/.*/person {line} {word}/' shared.txt"),
        };
        self.desk.sh(&command);
        self.story.push(format!("person: {command}"));
    }

    fn undo(&mut self) {
        let Some(step) = self.done.pop() else { return };
        if step.is_shared {
            // Taken back whole, the person's save goes with it, but is not lost.
            self.desk.kitty(&["undo", &step.id, "--yes"]).ok();
            self.desk.kitty(&["redo"]).ok();
        }
        let only = if step.is_shared { &["--file", "w", "--file", "shared.txt"][..] } else { &["--yes"] };
        self.check(&[&["undo", &step.id], only].concat(), &step.before);
        self.undone.push(step);
    }

    fn redo(&mut self) {
        let Some(step) = self.undone.pop() else { return };
        self.check(&["redo"], &step.after);
        self.done.push(step);
    }

    fn check(&mut self, command: &[&str], wanted: &Tree) {
        let ([_, persons], git) = (parts(self.desk), self.desk.git_state());
        let run = self.desk.kitty(command);
        self.story.push(format!("kitty {}: {}", command.join(" "), run.err));
        let found = parts(self.desk);
        assert_same(&found[0], wanted, &self.story);
        assert_same(&found[1], &persons, &self.story);
        assert_eq!((run.code, self.desk.git_state()), (Some(0), git), "{:#?}", self.story);
    }
}

fn play(seed: u64) {
    let (desk, may_use_git) = (Desk::new(), seed.is_multiple_of(2));
    desk.sh(&format!(
        "git config core.autocrlf {}; mkdir -p w/bulk w/d mine sync; echo sync > .gitignore
         for n in {{1..220}}; do printf '%s\\r\\n' $n > w/bulk/$n; done; echo 1000 | tee w/a w/d/a
         seq {SHARED_LINES} > shared.txt; git add -A; git commit -qm start
         echo 1 > mine/stashed; git stash -qu; mkdir -p mine; echo 2 > mine/staged; git add mine; echo 2000 > w/b",
        seed.is_multiple_of(3)
    ));
    let ((replies, waiting), (asked, requests)) = (mpsc::channel(), mpsc::channel());
    let model = Model::answering(move |request| {
        asked
            .send(request.results().pop().unwrap_or_default())
            .ok()
            .and_then(|()| waiting.recv().ok())
            .unwrap_or_default()
    });
    let mut kitty = desk.spawn(&model, &["--mode", if may_use_git { "full" } else { "auto" }, "do the task"]);
    requests.recv().unwrap();

    let [start, _] = parts(&desk);
    let story = vec![format!("seed {seed}")];
    let mut game = Game { desk: &desk, rng: Rng::with_seed(seed), story, done: Vec::new(), undone: Vec::new() };
    for _ in 0..40 {
        match game.rng.u8(..10) {
            0..5 => game.step(&replies, &requests, may_use_git),
            5 | 6 => game.edit_as_the_person(),
            7 | 8 => game.undo(),
            _ => game.redo(),
        }
    }
    replies.send(say("done")).unwrap();
    assert!(kitty.wait().unwrap().success());
    while !game.done.is_empty() {
        game.undo();
    }
    assert_same(&parts(&desk)[0], &start, &game.story);
}

#[test]
fn every_step_is_undone_exactly_and_no_edit_of_the_persons_is_lost() {
    let games = std::env::var("UNDO_GAMES").map_or(4, |games| games.parse().unwrap());
    (0..games).for_each(play);
}

//! Less for the model to read: filters, pruning, and a summary that the person can change.

use regex::Regex;

use super::*;

/// What the model is shown when `command` prints `output`.
fn shown(desk: &Desk, command: &str, output: &str) -> String {
    desk.write("../home/output", output);
    desk.results_of([bash(command)]).remove(0)
}

fn with_stand_ins() -> Desk {
    let desk = Desk::new();
    desk.write("../home/bin/cargo", "#!/bin/sh\n[ \"$1\" = update ] || cat ~/output\n");
    desk.sh("cd ~/bin; chmod +x cargo; for name in pytest go npx npm pip apt-get mystery; do cp cargo $name; done");
    let path = format!("{}/bin:{}", desk.home.display(), desk.env["PATH"]);
    desk.with("PATH", path).with("KITTY_MODE", "full")
}

/// `cargo test --test suite real_output -- --nocapture` prints the figures.
#[test]
fn real_output_loses_its_noise_and_no_failures_name_message_or_place() {
    let telling = [
        r"FAIL|Error|error|ERROR|●|✕|×|→|panicked at|assertion|^E |^> |^_+ \w+ _+$",
        r"(left|right|Expected|Received):|want |[\w/]+\.(py|go|ts)[:(][0-9]+|[ /]src/\w+\.rs:[0-9]+|[0-9]+ (passed|failed)",
    ];
    let (telling, passing) = (
        Regex::new(&telling.join("|")).unwrap(),
        Regex::new(r"✓|\.\.\. ok$|PASS|=== RUN|/library/|\b0 passed; 0 failed|^    test |^ +[0-9]+: |errors?$")
            .unwrap(),
    );
    let (desk, mut cuts) = (with_stand_ins(), Vec::new());
    for file in std::fs::read_dir(format!("{FIXTURES}/output"))
        .unwrap()
        .flatten()
        .filter(|file| file.file_name() != "README.md")
    {
        let capture = std::fs::read_to_string(file.path()).unwrap();
        let (command, output) =
            capture.strip_prefix("$ ").unwrap().rsplit_once("[exit").unwrap().0.split_once('\n').unwrap();
        let (filtered, whole) = (shown(&desk, command, output), kitty::job::Log::plain(output.as_bytes()));
        // The harness wraps each Rust test in a closure, whose place is only where the test begins.
        let lines = whole
            .lines()
            .zip([""].into_iter().chain(whole.lines()))
            .filter(|(_, before)| !before.ends_with("{{closure}}"));
        for (line, _) in lines.filter(|(line, _)| telling.is_match(line) && !passing.is_match(line)) {
            assert_has(&filtered, line.trim());
        }
        // Where the log is depends on where the tests run.
        let length = filtered.replace(desk.home.to_str().unwrap(), "/home/dev").len();
        cuts.push((100 - (length * 100 / whole.len()) as i32, file.file_name()));
    }
    cuts.sort();
    cuts.iter().for_each(|(cut, name)| println!("{cut:4}% {}", name.display()));
    assert_eq!(cuts.len(), 30);
    assert!(cuts[14].0 + cuts[15].0 >= 2 * 80);
}

#[test]
fn the_whole_log_is_one_call_away_and_unknown_output_is_left_alone() {
    let passes =
        |range: std::ops::Range<u32>| String::from_iter(range.map(|number| format!("test t{number} ... ok\n")));
    let (desk, output) = (with_stand_ins(), passes(0..50));
    ["mystery", "cat ~/output", "cargo test | grep t"]
        .into_iter()
        .for_each(|command| assert_eq!(shown(&desk, command, &output), output));

    // Far more than is ever shown, with the failure in the middle.
    let failure = "test lost ... FAILED\n---- lost stdout ----\ntest inner ... ok\nfailures:\n";
    let long = passes(0..20_000) + failure + &passes(20_000..40_000);
    let filtered = shown(&desk, "cd . && RUST_LOG=info timeout 60 cargo test 2>&1", &long);
    assert!(filtered.starts_with(&format!("{failure}[40000 lines of noise")), "{filtered}");
    assert_eq!(
        std::fs::read_to_string(filtered.split_once("Full output: ").unwrap().1.trim_end_matches(']')).unwrap(),
        long
    );

    desk.write("../home/.kitty/filters.toml", "[mine]\nprograms = [\"mystery\"]\ndrop = ['test t[1-9].*']\n");
    assert!(shown(&desk, "mystery", &output).starts_with("test t0 ... ok\n[49 lines"));
    assert_eq!(shown(&desk.with("KITTY_EXTENSION_FILTERS", "off"), "cargo test", &output), output);
}

#[test]
fn old_output_is_pruned_in_rare_batches_and_stays_so_after_a_resume() {
    let desk = Desk::new().with("KITTY_CONTEXT_WINDOW", 1_000_000);
    let model = Model::playing((0..40).map(|step| bash(&format!("echo step-{step}; seq 4000"))));
    desk.run(&model, &["do the task"]).ok();
    let requests = model.requests();
    let fresh_starts = requests.windows(2).filter(|pair| !pair[1].history().starts_with(&pair[0].history())).count();
    let results = model.last().results();
    assert!(
        fresh_starts == 2 && results[0].starts_with("step-0") && results[0].len() < 400 && results[32].len() > 18_000,
        "{fresh_starts}"
    );
    let later = Model::playing([]);
    desk.resume(&later).ok();
    assert!(later.last().history().starts_with(&model.last().history()));
}

#[test]
fn the_person_reads_and_edits_the_summary() {
    let desk = Desk::new().with("EDITOR", "sed -i s/walrus/narwhal/");
    let model = Model::answering(|request| say(if request.is_summary() { "It was the walrus." } else { "Noted." }));
    let mut terminal = Terminal::workbench(&desk, &model, &[]);
    terminal.submit("first");
    terminal.wait_for("Noted.");
    terminal.submit("/compact");
    until("it is compacted", || desk.kitty(&["sessions", "show", "--json"]).out.contains("walrus"));
    terminal.submit("/summary");
    terminal.wait_for("It was the walrus.");
    terminal.submit("/summary --edit");
    until("it is changed", || desk.kitty(&["sessions", "show", "--json"]).out.contains("narwhal"));
    terminal.submit("second");
    until("it is sent", || model.count() == 3);
    assert!(model.last().text.contains("It was the narwhal.") && !model.last().text.contains("walrus"));
}

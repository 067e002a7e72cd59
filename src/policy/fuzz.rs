//! None of these lines is ever run.

use std::path::Path;

use super::pattern::{self, Bias};
use super::shell::{self, Script, UNKNOWN};
use crate::util::fuzz;

fn parse(line: &str) -> Script {
    shell::parse(line, Path::new("/work"))
}

fn runs(script: &Script, program: &str) -> bool {
    script.unclear.is_some() || script.parts.iter().any(|part| part.program == program)
}

pub(super) fn sample_lines() -> Vec<String> {
    let rows = include_str!("../../tests/fixtures/commands.txt").lines().filter(|row| !row.starts_with('#'));
    rows.filter_map(|row| Some(row.split_once(' ')?.1.trim_start().replace('⏎', "\n"))).collect()
}

#[test]
fn no_line_hides_the_commands_around_it() {
    fuzz::texts(&Vec::from_iter(sample_lines().iter().map(String::as_str)), |line| {
        assert!(runs(&parse(&format!("probe\n{line}")), "probe"), "the command before it is lost");
        // A here-document with no end rightly takes all that follows.
        assert!(
            line.contains("<<") || runs(&parse(&format!("{line}\n\nprobe")), "probe"),
            "the command after it is lost"
        );
    });
}

#[test]
fn a_line_hides_nothing_by_being_given_to_another_shell() {
    fuzz::texts(&Vec::from_iter(sample_lines().iter().map(String::as_str)), |line| {
        let (plain, nested) = (parse(line), parse(&format!("nice bash -c ' {}'", line.replace('\'', r"'\''"))));
        if plain.unclear.is_none() && !line.contains(UNKNOWN) {
            plain.parts.iter().for_each(|part| assert!(runs(&nested, &part.program), "lost:\n{}", part.program));
        }
    });
}

#[test]
fn a_quoted_word_comes_back_as_it_was() {
    fuzz::texts(&["it's \"so\" $HOME `x` {a,b} ~/* \\n", "-rf", "a b\n#c"], |word| {
        let escaped = |special: &dyn Fn(char) -> bool| {
            String::from_iter(word.chars().flat_map(|c| special(c).then_some('\\').into_iter().chain([c])))
        };
        let single = format!("'{}'", word.replace('\'', r"'\''"));
        for quoted in [single, format!("\"{}\"", escaped(&|c| "$`\"\\".contains(c)))] {
            let script = parse(&format!("probe {quoted} last"));
            if script.unclear.is_none() {
                let [part] = &script.parts[..] else { panic!("not one command:\n{script:?}") };
                let is_unknown = part.arguments.iter().any(|argument| argument.contains(UNKNOWN));
                assert!(is_unknown || part.arguments == [word, "last"], "other words:\n{quoted} {:?}", part.arguments);
            }
        }
    });
}

#[test]
fn patterns_agree_with_each_other() {
    let samples = [
        ["git push -f|--force !--dry-run", "git -C sub push -uf origin main"],
        ["rm -r|-R|--recursive /*", "rm --rec -- /etc"],
        ["cargo test|check", "cargo +nightly --color=never test -p x"],
        ["npm run 'build*'", "npm run build:all -- --watch"],
    ];
    fuzz::tuples(&samples, |[rule, line]| {
        for part in parse(line).parts {
            let matches = |rule, bias| pattern::matches(rule, &part, bias);
            assert!(
                !matches(rule, Bias::Strict) || matches(rule, Bias::Suspicious),
                "it allows what it would not deny"
            );
            if let Some(suggested) = pattern::suggest(&part) {
                assert!(pattern::matches(&suggested, &part, Bias::Strict), "a useless suggestion:\n{suggested}");
            }
        }
    });
}

/// bash only parses the line, and prints it in a regular form. This needs bash 5.1.
#[test]
fn no_command_that_bash_sees_is_missed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let samples = [
        "one a #b; two\n\\three 'c' \"d $(four e)\" | five > f && six\\\nty",
        "a=b one; if two; then three {c,d}; fi # e\n(four) & five <<< \"f\" 2>&1",
        "for a in b c; do one $a; done\ncase d in e) two ;; esac; three ${f:-$(four)} `five`",
        "one <<E | two\na $(three)\nE\nexport b=c\nfour <(five) $'d\\n'; [[ e ]] || six $((1 + 2))",
        "one <<-E > f\n\t$(two) a\n  b $c\n  $(three) ${d:-$(four)}\n\tE\nfive",
    ];
    let mut compared = 0;
    fuzz::texts(&samples, |line| {
        let script = parse(line);
        // In a here-document the grammar sees a command after `$$`, which bash does not run.
        if script.unclear.is_some() || line.contains('\0') || line.contains("$$(") {
            return;
        }
        std::fs::write(&file, format!("{{ {line}\n}}")).unwrap();
        let mut bash = std::process::Command::new("bash");
        let printed = bash.args(["--pretty-print", "-n"]).arg(file.path()).output().unwrap();
        let regular = parse(&String::from_utf8_lossy(&printed.stdout));
        if printed.status.success() && regular.unclear.is_none() {
            compared += regular.parts.len();
            for name in ["one", "two", "three", "four", "five", "six"] {
                assert!(!runs(&regular, name) || runs(&script, name), "missed:\n{name}");
            }
        }
    });
    assert!(compared > 0);
}

#[test]
fn spacing_that_the_grammar_misreads_is_not_trusted() {
    for line in [
        "echo a\n\\probe",
        "export a\n\\probe",
        "echo a\r#b; probe",
        "echo a\u{c}#b; probe",
        "echo \\ #b; probe",
        "echo a\\\n#b; probe",
        "echo a\\\r\nprobe",
        ">\nprobe",
        ">$\n\nprobe",
        "a=$ probe",
        "e<<E<:\nE\nb|probe $((1))*",
        "cat <<E\"O\"F\nEOF\nprobe $a",
        "cat <<E |\n(a)\nE\nprobe",
        "#<<E\n(probe)\nE\n\\$''",
        "echo '<<E '\nprobe\nE\n\\$''",
        "echo \\<<E\nprobe\nE\n\\$''",
        "((1<<E))\nprobe\nE\n\\$''",
        "e<<E\\\n $(probe)\nE\nx $((2))",
        "e <<E 2>&1 | f '\n'; probe\nE\n' #'",
        "e <<E 2>&1 | f\n\tE\n'$(probe)'\nE",
        "e <<E 2>&1 | f\n$(g \"'\"; probe; g \"'\")\nE",
        "e<<E |o\n $(probe)\nE",
        "a=\\\n probe",
        "echo \"$ $(probe)\"",
        "e<<-E\n\t$(o) $ $(probe)\nE",
        ": a ``\nprobe",
        "a\\\n=b probe",
        "a=\\\nb probe",
        "i\\\nf probe; then :; fi",
        "echo \"$\\\n(probe)\"",
    ] {
        assert!(runs(&parse(line), "probe"), "{line:?}");
    }
    assert!(parse("\u{feff}/bin/ls").unclear.is_some());
    for line in [
        "echo 'a\r' \"b\r\n$c\" d\\ e \\\n  f # g\r\n\n#h",
        "cat <<'E'\n\\begin{a}\nE",
        "cat <<E\na\r\n\\ $b\nE\nls",
        "a=(\nb\n) ; c |\nd &&\\\ne f,\\\ng\\\n h",
    ] {
        assert_eq!(parse(line).unclear, None, "{line:?}");
    }
}

#[test]
fn only_unquoted_braces_make_several_words() {
    assert!(parse("sh -c 'echo {a,; probe; b}'\"\"").parts.iter().any(|part| part.program == "probe"));
    let words = &parse(r#"probe 'x'{a,"b,c"} ''\''{,}' y\{d,e} z{f\,g,h}"#).parts[0].arguments;
    assert_eq!(words, &["xa", "xb,c", "'{,}", "y{d,e}", "zf,g", "zh"]);
}

#[test]
fn a_line_that_multiplies_itself_is_given_up() {
    let doubling = String::from_iter((0..60).map(|n| format!("v{}=$v{n}$v{n}; ", n + 1)));
    for line in [format!("v0=x; {doubling}"), format!("a='{}'; eval $a", "eval $a; ".repeat(60))] {
        assert!(parse(&line).unclear.is_some());
    }
}

#[test]
fn a_program_whose_name_needs_quotes_can_be_granted() {
    for line in ["构建 all", "'my tool' all"] {
        let part = &parse(line).parts[0];
        assert!(pattern::matches(&pattern::suggest(part).unwrap(), part, Bias::Strict));
    }
}

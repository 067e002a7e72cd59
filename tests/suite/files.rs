//! `read`, `edit` and `write`. The matching rules have their own tests beside the code.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::*;

fn read(path: &str) -> Reply {
    call("read", json!({ "path": path }))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    call("edit", json!({ "path": path, "edits": [{ "old_text": old, "new_text": new }] }))
}

fn write(path: &str, content: &str) -> Reply {
    call("write", json!({ "path": path, "content": content }))
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn an_edit_keeps_the_mark_the_encoding_and_the_line_endings() {
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(&format!("\u{feff}{text} 中"), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text} 😀"), u16::to_be_bytes),
        |text| [text.as_bytes(), b" \xbc\xc6\xcb\xe3"].concat(),
        |text| [text.as_bytes(), b" caf\xe9 \x93q\x94"].concat(),
    ];
    let desk = Desk::new();
    for form in forms {
        desk.write("f", form("one\r\ntwo\r\nend"));
        let results = desk.results_of([read("f"), edit("f", "one\ntwo", "first\nmiddle\ntwo")]);
        assert!(results[0].starts_with("1\tone\n2\ttwo\n3\tend"), "{results:?}");
        assert_eq!(desk.bytes("f"), form("first\r\nmiddle\r\ntwo\r\nend"));
    }
}

#[test]
fn text_that_was_decoded_lossily_is_never_saved() {
    let (desk, gbk) = (Desk::new(), b"a \xbc\xc6\xcb\xe3\n");
    desk.write("gbk", gbk);
    desk.write("torn", b"\xff\xfea\0\0\xd8");
    let results =
        desk.results_of([read("gbk"), write("gbk", "b \u{fffd}\n"), edit("gbk", "a", "é"), edit("torn", "a", "b")]);
    assert!(
        results[..3].iter().all(|result| result.contains("not UTF-8")) && results[3].contains("damaged UTF-16"),
        "{results:?}"
    );
    assert_eq!((desk.bytes("gbk"), desk.bytes("torn").len()), (gbk.into(), 6));
}

#[test]
fn write_makes_folders_and_keeps_an_existing_files_conventions() {
    let desk = Desk::new();
    desk.write("old", "\u{feff}a\r\nb\r\n");
    desk.sh("ln -s made/target dangling");
    desk.results_of([
        write("new/deep/f", "a\r\nb\n"),
        write("old", "c\nd\n"),
        write("dangling", "x"),
        edit("none/f", "a", "b"),
    ]);
    assert_eq!(
        ["new/deep/f", "old", "made/target"].map(|name| desk.read(name)),
        ["a\r\nb\n", "\u{feff}c\r\nd\r\n", "x"]
    );
    assert!(!desk.path("none").exists());
}

#[test]
fn links_modes_and_owners_survive() {
    let desk = Desk::new();
    desk.sh("echo one > run; chmod 755 run; ln -s run soft; echo one two > a; chmod 640 a; ln a hard; chown 12:34 run a || true");
    let identity =
        |name| desk.path(name).metadata().map(|file| (file.mode(), file.uid(), file.gid(), file.nlink())).unwrap();
    let before = [identity("run"), identity("a")];
    desk.results_of([edit("soft", "one", "longer"), edit("hard", "one two", "1")]);
    assert_eq!([desk.read("run"), desk.read("a")], ["longer\n", "1\n"]);
    assert!(desk.path("soft").is_symlink() && before == [identity("run"), identity("a")]);
    assert_eq!(desk.sh("ls -A"), ".git\nREADME.md\na\nhard\nrun\nsoft\n");
}

#[test]
fn permission_is_checked_on_a_links_target() {
    let desk = Desk::new();
    desk.write("../home/outside", "one");
    desk.sh("ln -s ~/outside link");
    assert_has(&desk.results_of([edit("link", "one", "two")])[0], "outside the workspace");
    assert_eq!(desk.read("link"), "one");
}

#[test]
fn all_edits_apply_or_none_does() {
    let desk = Desk::new();
    desk.write("f", "a\nb\nb\n");
    let both =
        |all| json!([{ "old_text": "a", "new_text": "x" }, { "old_text": "b", "new_text": "y", "replace_all": all }]);
    let edits = |all| call("edit", json!({ "path": "f", "edits": both(all) }));
    let results = desk.results_of([edits(false), read("f"), edits(true)]);
    assert_has(&results[0], "in edit 2, old_text matches 2 places (lines 2, 3)");
    assert_eq!((&*results[1], &*desk.read("f")), ("1\ta\n2\tb\n3\tb\n", "x\ny\ny\n"));
}

#[test]
fn a_file_that_changed_since_it_was_read_is_left_alone_even_across_resume() {
    let desk = Desk::new();
    desk.write("f", "a\n");
    desk.results_of([read("f")]);
    desk.write("f", "a\nmine\n");
    let model = Model::playing([
        edit("f", "a", "b"),
        write("f", "b\n"),
        read("f"),
        edit("f", "a", "b").and(edit("f", "b", "c")),
    ]);
    desk.resume(&model).ok();
    assert!(model.last().results()[1..3].iter().all(|result| result.contains("changed since you last read it")));
    assert_eq!(desk.read("f"), "c\nmine\n");
}

#[test]
fn two_agents_editing_one_file_lose_nothing() {
    let desk = Desk::new();
    desk.write("f", "END\n");
    let agents = ["a", "b"].map(|name| {
        let mut added = 0;
        let model = Model::answering(move |request| {
            added += usize::from(request.results().last().is_some_and(|result| result.starts_with("Edited")));
            let unique = json!({ "path": "f", "limit": request.results().len() + 1 });
            if added < 30 {
                call("read", unique).and(edit("f", "END", &format!("{name}{added}\nEND")))
            } else {
                say("done")
            }
        });
        desk.spawn(&model, &["add lines"])
    });
    agents.into_iter().for_each(|agent| drop(Run::from(agent.wait_with_output().unwrap()).ok()));
    assert_eq!(desk.sh("wc -l < f; sort -u f | wc -l"), "61\n61\n");
}

#[test]
fn read_is_bounded_and_says_how_to_go_on() {
    let desk = Desk::new();
    desk.sh("seq 5000 > long; head -c 5000000 /dev/zero | tr '\\0' x > wide; printf 'a\\0b' > binary; mkfifo pipe; : > empty; mkdir -p d/e");
    let part = |offset: u32| call("read", json!({ "path": "long", "offset": offset, "limit": 1 }));
    let reads = ["long", "wide", "binary", "pipe", "empty", "d", "lonf"].map(read);
    let results = desk.results_of(reads.into_iter().chain([part(4999), part(9000)]));
    let endings = [
        "2000\t2000\n[more follows; continue with offset 2001]\n",
        "x [cut: 4996000 more bytes on this line]\n",
        "binary (3 bytes); inspect it with a command such as xxd.",
        "not a regular file.",
        "[the file is empty]",
        "e/\n",
        "Its folder does have long.",
        "4999\t4999\n[more follows; continue with offset 5000]\n",
        "[the file has only 5000 lines]",
    ];
    results.iter().zip(endings).for_each(|(result, ending)| assert!(result.ends_with(ending), "{ending}: {result}"));
}

#[test]
fn a_key_in_a_file_is_hidden_and_its_mark_is_never_saved() {
    let desk = Desk::new();
    desk.write("f", format!("key={KEY}\n"));
    let results = desk.results_of([read("f"), write("f", "key=[key hidden by kitty]\nmore\n")]);
    assert_eq!((&*results[0], desk.read("f")), ("1\tkey=[key hidden by kitty]\n", format!("key={KEY}\n")));
}

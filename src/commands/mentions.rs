//! The files that a prompt points at, which are then read for the model.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::config;

/// More than anyone means to attach to one prompt.
const MOST: usize = 20;
const IMAGE_ENDINGS: [&str; 5] = [".png", ".jpg", ".jpeg", ".gif", ".webp"];

/// Each file or folder that is named after an `@`, and each image that is named at all, if it exists.
pub fn attachments(prompt: &str, folder: &Path) -> Vec<String> {
    let is_image = |name: &str| IMAGE_ENDINGS.iter().any(|end| name.to_lowercase().ends_with(end));
    if !prompt.contains('@') && !IMAGE_ENDINGS.iter().any(|end| prompt.to_lowercase().contains(end)) {
        return Vec::new();
    }
    // A terminal quotes a dropped file's path, or escapes its spaces.
    static WORD: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"@?(?:"[^"\n]+"|'[^'\n]+')|(?:\\ |[^ \t\n(（，。])+"#).ok());
    let mut found = Vec::new();
    for word in WORD.iter().flat_map(|word| word.find_iter(prompt)).map(|word| word.as_str()) {
        let (is_mention, word) = word.strip_prefix('@').map_or((false, word), |rest| (true, rest));
        let bare = word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '）', '`']).trim_start_matches('`');
        let spellings = [word, bare].into_iter().flat_map(|word| [Some(word.to_owned()), unquoted(word)]).flatten();
        let mut wanted = spellings.filter(|name| !name.is_empty() && (is_mention || is_image(name)));
        found.extend(
            wanted.find(|name| config::expand(Path::new(name), folder).exists()).filter(|name| !found.contains(name)),
        );
        if found.len() == MOST {
            break;
        }
    }
    found
}

fn unquoted(word: &str) -> Option<String> {
    if word.starts_with("file://") {
        return Some(reqwest::Url::parse(word).ok()?.to_file_path().ok()?.to_str()?.into());
    }
    shlex::split(word)?.pop()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mentions_and_images_are_found_as_people_and_terminals_write_them() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a.rs", "my notes.md", "Shot 1.PNG", "b.png", "it's.txt"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let (url, whole) =
            (format!("file://{}/Shot%201.PNG", folder.path().display()), folder.path().join("Shot 1.PNG"));
        for (prompt, found) in [
            ("see @a.rs, then (@a.rs) and @missing", vec!["a.rs"]),
            ("a.rs is not mentioned, nor is me@a.rs", vec![]),
            ("@\"my notes.md\" and @it's.txt", vec!["my notes.md", "it's.txt"]),
            ("what's in 'Shot 1.PNG' or `b.png`?", vec!["Shot 1.PNG", "b.png"]),
            ("Shot\\ 1.PNG", vec!["Shot 1.PNG"]),
            ("看 @a.rs，好", vec!["a.rs"]),
            (&url, vec![whole.to_str().unwrap()]),
        ] {
            assert_eq!(attachments(prompt, folder.path()), found, "{prompt}");
        }
    }
}

//! The list that completes a slash command or a mention of a file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::layout::Rect;

use crate::config::Config;
use crate::tui::component::{Cx, cut_bottom};
use crate::tui::list::{List, ranked};
use crate::tui::look::Role;
use crate::tui::slash::{self, Candidate, Custom};
use crate::tui::tasks::Task;
use crate::tui::terminal::Canvas;
use crate::tui::text::Row;

const MOST_ROWS: usize = 8;
const MOST_OFFERED: usize = 50;
/// A folder with more files than this is no project. Any path can still be typed in full.
const MOST_INDEXED: usize = 500_000;
const INDEX_LIFE: Duration = Duration::from_secs(3);

/// The files and folders that are not ignored, shortest first.
type Index = Arc<Vec<String>>;

pub struct Completion {
    folder: PathBuf,
    pub custom: Custom,
    /// The word that is being completed.
    pub word: Range<usize>,
    pub candidates: Vec<Candidate>,
    pub list: List,
    /// What files are wanted for: the word's text, and whether it is a mention.
    wanted: Option<(String, bool)>,
    search: Option<Task<(String, Index, Vec<usize>)>>,
    index: Option<(Index, Instant)>,
}

impl Completion {
    pub fn new(config: &Config) -> Self {
        Self {
            custom: Custom::new(config),
            folder: config.paths.folder.clone(),
            word: 0..0,
            candidates: Vec::new(),
            list: List::default(),
            wanted: None,
            search: None,
            index: None,
        }
    }

    pub fn close(&mut self) {
        (self.candidates, self.wanted) = (Vec::new(), None);
    }

    pub fn chosen(&self) -> Option<&Candidate> {
        self.candidates.get(self.list.cursor?)
    }

    /// `before` is the text up to the caret.
    pub fn update(&mut self, before: &str, cx: &Cx) {
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        self.word = before.len() - word.len()..before.len();
        let files = match (slash::complete(before, &cx.look.home, &mut self.custom), word.strip_prefix('@')) {
            (Some(slash::Completions::Words(candidates)), _) => {
                // Enter takes the chosen one, so nothing is chosen on a mere guess.
                let is_begun = self.word.start == 0
                    && word.len() > 1
                    && candidates.first().is_some_and(|first| first.text.starts_with(word));
                (self.candidates, self.list, self.wanted) = (candidates, List::at(is_begun.then_some(0)), None);
                return;
            }
            (Some(slash::Completions::Files), _) => (word.to_owned(), false),
            (None, Some(query)) if !before.starts_with('!') => (query.to_owned(), true),
            _ => return self.close(),
        };
        if self.wanted.replace(files).is_none() {
            self.candidates.clear();
            self.index.take_if(|(_, made)| made.elapsed() > INDEX_LIFE);
        }
        // The list is for an earlier word until the search is done.
        self.list = List::default();
        self.search_again(cx);
    }

    /// One search runs at a time, and only the newest word waits for it.
    fn search_again(&mut self, cx: &Cx) {
        let (None, Some((query, _))) = (&self.search, self.wanted.clone()) else { return };
        let (index, folder) = (self.index.clone(), self.folder.clone());
        self.search = Some(cx.tasks.run(move || {
            let index = index.map_or_else(|| Arc::new(walk(&folder)), |(index, _)| index);
            let mut found = ranked(query.trim_start_matches('"'), index.iter().map(String::as_str));
            found.truncate(MOST_OFFERED);
            Ok((query, index, found))
        }));
    }

    pub fn tick(&mut self, cx: &Cx) {
        let Some(Ok((query, index, found))) = Task::take(&mut self.search) else { return };
        self.index.get_or_insert((index.clone(), Instant::now()));
        let Some((wanted, is_mention)) = &self.wanted else { return };
        if *wanted != query {
            return self.search_again(cx);
        }
        let candidate = |at: &usize| {
            let path = &index[*at];
            let quoted = if path.contains([' ', '(', '\'']) { format!("\"{path}\"") } else { path.clone() };
            Candidate { text: if *is_mention { format!("@{quoted}") } else { quoted }, help: String::new() }
        };
        self.candidates = found.iter().map(candidate).collect();
        // Enter takes the chosen one, so neither a path that is typed in full nor a word such as `@Override` has any.
        let is_begun =
            found.first().is_some_and(|at| index[*at].contains(&query)) && found.iter().all(|at| index[*at] != query);
        self.list = List::at((*is_mention && is_begun).then_some(0));
    }

    /// Over the bottom of `room`.
    pub fn draw(&mut self, canvas: &mut Canvas, mut room: Rect, cx: &Cx) {
        let (theme, count) = (&*cx.look.theme, self.candidates.len());
        let area = cut_bottom(&mut room, count.min(MOST_ROWS) as u16);
        canvas.clear(area, theme[Role::Text].patch(theme[Role::Dialog]));
        let name = |candidate: &Candidate| Row::of(&candidate.text, Default::default());
        let column = self.candidates.iter().map(|candidate| name(candidate).width() + 2).max().unwrap_or(0);
        self.list.draw(canvas, area, count, theme, |index, _| {
            let candidate = &self.candidates[index];
            if candidate.help.is_empty() {
                name(candidate)
            } else {
                name(candidate).fitted(column).with(&candidate.help, theme[Role::Muted])
            }
        });
    }
}

fn walk(folder: &Path) -> Vec<String> {
    let walker = ignore::WalkBuilder::new(folder)
        .hidden(false)
        .require_git(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    let name = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(folder).ok()?.to_str().filter(|path| !path.is_empty())?;
        Some(if entry.file_type()?.is_dir() { format!("{path}/") } else { path.into() })
    };
    let mut names: Vec<_> = walker.flatten().filter_map(name).take(MOST_INDEXED).collect();
    names.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    names
}

//! Finding text in the conversation, closed calls and reasoning included.

use std::ops::Range;

use regex::RegexBuilder;

use super::item::Item;
use crate::tui::prompt::Editor;

/// Only the newest this many are counted.
const MOST_MATCHES: usize = 10_000;

#[derive(Default)]
pub struct Search {
    pub query: Editor,
    /// Each one's item and place in that item's source, newest first.
    matches: Vec<(usize, Range<usize>)>,
    current: usize,
}

impl Search {
    /// Letter case counts only if the query has a capital.
    pub fn run(&mut self, items: &[Item]) {
        let query = self.query.whole_text();
        (self.matches, self.current) = (Vec::new(), 0);
        let pattern =
            RegexBuilder::new(&regex::escape(&query)).case_insensitive(!query.contains(char::is_uppercase)).build();
        let Some(pattern) = pattern.ok().filter(|_| !query.is_empty()) else { return };
        let newest_first = items.iter().enumerate().rev().flat_map(|(index, item)| {
            Vec::from_iter(pattern.find_iter(item.body.text()).map(|found| (index, found.range()))).into_iter().rev()
        });
        self.matches = newest_first.take(MOST_MATCHES).collect();
    }

    /// Towards the start of the conversation, or away from it if negative. It goes round.
    pub fn step(&mut self, by: isize) {
        self.current = (self.current as isize + by).rem_euclid(self.matches.len().max(1) as isize) as usize;
    }

    pub fn current(&self) -> Option<(usize, Range<usize>)> {
        self.matches.get(self.current).cloned()
    }

    /// Those in this part of an item, and whether each is the current one.
    pub fn within(&self, item: usize, part: Range<usize>) -> impl Iterator<Item = (Range<usize>, bool)> {
        let first = self.matches.partition_point(|(index, range)| (*index, range.start) >= (item, part.end));
        let found = self.matches.iter().enumerate().skip(first);
        found
            .take_while(move |(_, (index, range))| *index == item && range.end > part.start)
            .map(|(at, (_, range))| (range.clone(), at == self.current))
    }

    pub fn tally(&self) -> String {
        match self.matches.len() {
            _ if self.query.is_empty() => String::new(),
            0 => "no match".into(),
            count => format!("{} of {count}{}", self.current + 1, if count == MOST_MATCHES { "+" } else { "" }),
        }
    }
}

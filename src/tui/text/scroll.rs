//! Scrolling over text whose height is never worked out. The view is anchored to a block, so it holds its place
//! while text arrives below it.

use std::rc::Rc;

use super::Row;

/// Sections of blocks of rows, laid out when asked for. A block may have no rows.
pub trait Sheet {
    fn sections(&self) -> usize;
    fn blocks(&mut self, section: usize) -> usize;
    fn rows(&mut self, section: usize, block: usize) -> Rc<[Row]>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub section: usize,
    pub block: usize,
    pub row: usize,
}

impl Place {
    pub fn at(section: usize, block: usize) -> Self {
        Self { section, block, row: 0 }
    }

    /// The row this many above, or the first.
    pub fn above(mut self, sheet: &mut dyn Sheet, distance: usize) -> Self {
        while self.row < distance {
            if self.block > 0 {
                self.block -= 1;
                self.row += sheet.rows(self.section, self.block).len();
            } else if self.section > 0 {
                self.section -= 1;
                self.block = sheet.blocks(self.section);
            } else {
                break;
            }
        }
        Self { row: self.row.saturating_sub(distance), ..self }
    }

    /// Up to `count` rows from here on, each as its place and its block's rows.
    pub fn onward(mut self, sheet: &mut dyn Sheet, count: usize) -> Vec<(Self, Rc<[Row]>)> {
        let mut found = Vec::new();
        while found.len() < count && self.section < sheet.sections() {
            if self.block >= sheet.blocks(self.section) {
                self = Self::at(self.section + 1, 0);
                continue;
            }
            let rows = sheet.rows(self.section, self.block);
            // A block has fewer rows once the window is wider.
            let wanted = self.row.min(rows.len().saturating_sub(1))..rows.len();
            found.extend(wanted.take(count - found.len()).map(|row| (Self { row, ..self }, rows.clone())));
            self = Self::at(self.section, self.block + 1);
        }
        found
    }
}

pub struct Scroll {
    /// `None` while the view follows the end.
    pub top: Option<Place>,
    pub height: usize,
    /// What the last frame showed.
    pub shown: Vec<(Place, Rc<[Row]>)>,
    can_follow: bool,
}

impl Scroll {
    pub fn from_top() -> Self {
        Self { top: Some(Place::default()), height: 0, shown: Vec::new(), can_follow: false }
    }

    pub fn following() -> Self {
        Self { top: None, can_follow: true, ..Self::from_top() }
    }

    /// Fills [`Self::shown`], and says whether there is more below.
    pub fn show(&mut self, sheet: &mut dyn Sheet, height: usize) -> bool {
        self.height = height;
        self.shown = self.top.map(|top| top.onward(sheet, height + 1)).unwrap_or_default();
        let has_more = self.shown.len() > height;
        if self.shown.len() < height {
            let last = self.last_top(sheet);
            self.top = self.top.map(|_| last).or((!self.can_follow).then_some(last));
            self.shown = last.onward(sheet, height);
        }
        self.shown.truncate(height);
        has_more
    }

    /// Down by this many rows, or up if it is negative.
    pub fn by(&mut self, sheet: &mut dyn Sheet, rows: isize) {
        let last = self.last_top(sheet);
        let from = self.top.map_or(last, |top| top.min(last));
        let to = match usize::try_from(rows) {
            Ok(down) => from.onward(sheet, down + 1).last().map_or(from, |(place, _)| *place),
            Err(_) => from.above(sheet, rows.unsigned_abs()),
        };
        self.top = if to >= last && self.can_follow { None } else { Some(to.min(last)) };
    }

    /// Most of a screen.
    pub fn page(&self) -> isize {
        self.height.saturating_sub(2).max(1) as isize
    }

    /// Stops following the end, and stays where it is.
    pub fn hold(&mut self, sheet: &mut dyn Sheet) {
        self.top = self.top.or_else(|| Some(self.last_top(sheet)));
    }

    /// Moves as little as it can to show `place` with `margin` rows above and below it.
    pub fn reveal(&mut self, sheet: &mut dyn Sheet, place: Place, margin: usize) {
        let margin = margin.min(self.height.saturating_sub(1) / 2);
        let (lowest, highest) =
            (place.above(sheet, margin), place.above(sheet, self.height.saturating_sub(margin + 1)));
        self.hold(sheet);
        self.top = self.top.map(|top| top.max(highest).min(lowest));
    }

    fn last_top(&self, sheet: &mut dyn Sheet) -> Place {
        Place::at(sheet.sections(), 0).above(sheet, self.height)
    }
}

//! The Diff pane: what has changed, kept live, with ways to take it back and to comment on it.

mod feed;
mod load;
mod patch;
mod review;
mod sheet;
mod timeline;
mod view;

use feed::Feed;
use patch::{NEW, OLD};
use ratatui::layout::{Position, Rect};
use review::{Comment, Comments};
pub use timeline::Travel;
use view::View;

use super::chat;
use super::component::{Component, Cx, Effect, Mouse, Move, Pane, Tab, cut_left, cut_top, inset};
use super::list::List;
use super::look::{Action, Actions, Offers, Role, actions};
use super::tasks::Task;
use super::terminal::Canvas;
use super::text::{Breaks, Row};
use crate::checkpoint::{Name, path_of};
use crate::commands::Shared;
use crate::commands::history::{self, History, Scope};
use crate::protocol::{ChangeId, Command, Delivery, Entry, Event};
use crate::runtime::{Drafts, Runtime, Session};
use crate::util::text;

const TITLE: &str = "Diff";
/// From this width on, the files are listed beside the diff and not above it.
const WIDE: u16 = 110;
const SCOPES: [(Scope, &str); 3] = [(Scope::Turn(None), "Turn"), (Scope::Session, "Session"), (Scope::Head, "HEAD")];

actions! {
    /// The Diff pane
    Review in "diff" {
        /// Go to the next hunk
        NextHunk,
        /// Go to the hunk before
        PreviousHunk,
        /// Go to the next file
        NextFile,
        /// Go to the file before
        PreviousFile,
        /// Take back this hunk
        RejectHunk,
        /// Take back every change to this file
        RejectFile,
        /// Take back the last rejection
        Undo,
        /// Comment on this line or selection, or change the comment
        Comment,
        /// Start or drop a selection of lines
        Select,
        /// Copy this line or selection
        Copy,
        /// Send the comments to the agent as one review
        SendComments,
        /// Throw the comments away
        DiscardComments,
        /// Compare with the turn's start, the session's start or HEAD
        Scope,
        /// Switch between unified and side by side
        SideBySide,
        /// Show the timeline, to preview and rewind
        Timeline,
    }
}

pub struct Diff {
    feed: Feed,
    view: View,
    comments: Comments,
    /// While the timeline is open: its cursor, and the scope to come back to.
    timeline: Option<(List, Option<Scope>)>,
    files: List,
    rejection: Option<Task<(ChangeId, String)>>,
    /// Those made here, oldest first.
    rejections: Vec<ChangeId>,
    /// Where each scope's name is.
    scope_areas: Vec<(Rect, Scope)>,
    runtime: Runtime,
}

impl Diff {
    pub fn new(session: &Session, drafts: Drafts, adopts_draft: bool, cx: &Cx) -> Self {
        Self {
            feed: Feed::new(session, cx),
            view: View::new(session.runtime.config.secrets.clone(), cx),
            comments: Comments::recover(drafts, adopts_draft),
            timeline: None,
            files: List::default(),
            rejection: None,
            rejections: Vec::new(),
            scope_areas: Vec::new(),
            runtime: session.runtime.clone(),
        }
    }

    fn scopes(&self) -> &'static [(Scope, &'static str)] {
        &SCOPES[..2 + usize::from(self.feed.has_repository)]
    }

    fn show(&mut self, scope: Option<Scope>, cx: &Cx) {
        self.show_only(Vec::new(), scope, cx);
    }

    fn show_only(&mut self, paths: Vec<Name>, scope: Option<Scope>, cx: &Cx) {
        self.feed.only = paths;
        if self.feed.show(scope, self.timeline.is_some(), cx) {
            self.view.clear();
        }
    }

    fn open_timeline(&mut self, cx: &Cx) {
        self.timeline.get_or_insert((List::at(Some(0)), self.feed.scope));
        self.preview(cx);
    }

    fn moment(&self) -> Option<&timeline::Moment> {
        self.feed.moments.get(self.timeline.as_ref()?.0.cursor?)
    }

    fn preview(&mut self, cx: &Cx) {
        self.show(self.moment().and_then(timeline::Moment::scope), cx);
    }

    fn travel(&mut self, action: Action, cx: &mut Cx) {
        let (Some((list, scope_before)), count) = (&mut self.timeline, self.feed.moments.len()) else { return };
        match (action.of::<Move>(), action.of::<Travel>()) {
            (Some(Move::Up), _) => list.step(-1, count),
            (Some(Move::Down), _) => list.step(1, count),
            (Some(Move::Top), _) => list.step(isize::MIN, count),
            (Some(Move::Bottom), _) => list.step(isize::MAX, count),
            (Some(Move::Back), _) => {
                let scope = *scope_before;
                self.timeline = None;
                return self.show(scope, cx);
            }
            (Some(page), _) => return self.view.step(page),
            (_, Some(Travel::Inspect)) => return self.timeline = None,
            _ => match self.moment().and_then(timeline::Moment::ways_back) {
                Some(ways) => return cx.open(ways),
                None => return cx.warn("That is undone already"),
            },
        }
        self.preview(cx);
    }

    fn review(&mut self, action: Review, cx: &mut Cx) {
        match action {
            Review::NextHunk => self.view.go_to_hunk(true),
            Review::PreviousHunk => self.view.go_to_hunk(false),
            Review::NextFile => self.view.go_to_file(self.view.file() + 1),
            Review::PreviousFile => self.view.go_to_file(self.view.file().saturating_sub(1)),
            Review::RejectHunk | Review::RejectFile => self.reject(action == Review::RejectHunk, cx),
            Review::Undo => self.rejections.pop().into_iter().for_each(|id| cx.run(&["undo", &id.to_string()])),
            Review::Select => self.view.toggle_selection(),
            Review::Comment => self
                .view
                .take_selection()
                .into_iter()
                .for_each(|(patch, lines)| self.comments.write(&patch, &lines, cx)),
            Review::Copy => {
                let Some((patch, lines)) = self.view.take_selection() else { return };
                let side = if lines.iter().any(|line| line.shows[NEW].is_some()) { NEW } else { OLD };
                let texts: Vec<_> = lines.iter().filter_map(|line| Some(patch.text(side, line.shows[side]?))).collect();
                cx.emit(Effect::Copy(if texts.is_empty() { patch.path.clone() } else { texts.join("\n") }));
            }
            Review::SendComments => {
                cx.emit(Effect::Send(Command::Prompt {
                    text: self.comments.take(),
                    delivery: Delivery::Steer,
                    attachments: Vec::new(),
                }));
                cx.emit(Effect::Focus(chat::TITLE));
            }
            Review::DiscardComments => _ = self.comments.take(),
            Review::Scope => {
                let next =
                    self.scopes().iter().position(|(scope, _)| Some(*scope) == self.feed.scope).map_or(1, |at| at + 1);
                self.show(Some(self.scopes()[next % self.scopes().len()].0), cx);
            }
            Review::SideBySide => self.view.toggle_layout(),
            Review::Timeline => self.open_timeline(cx),
        }
    }

    fn reject(&mut self, only_hunk: bool, cx: &Cx) {
        let Some((patch, hunk)) = self.view.hunk() else { return };
        let (runtime, session, hunk) = (self.runtime.clone(), self.feed.session.clone(), hunk.filter(|_| only_hunk));
        self.rejection = Some(cx.tasks.run(move || history::reject(&runtime, &session, &patch.diff, hunk)));
    }

    fn draw_heading(&mut self, canvas: &mut Canvas, line: Rect, cx: &Cx) {
        let (theme, files) = (&*cx.look.theme, &self.view.sheet.files);
        let totals =
            files.iter().fold([0; 2], |sum, patch| [sum[OLD] + patch.counts[OLD], sum[NEW] + patch.counts[NEW]]);
        let mut right = Row::default();
        if let count @ 1.. = self.comments.all().len() {
            right = right.with(&format!("{}  ", text::count(count, "comment")), theme[Role::Warning]);
        }
        if !files.is_empty() {
            right =
                right.with(&text::count(files.len(), "file"), theme[Role::Muted]).then(&sheet::counts(totals, theme));
        }
        let chosen = theme[Role::Heading].underlined();
        let mut left = Row::default();
        self.scope_areas.clear();
        for (scope, name) in self.scopes().iter().filter(|_| self.timeline.is_none()) {
            self.scope_areas.push((Rect { x: line.x + left.width() as u16, width: name.len() as u16, ..line }, *scope));
            left = left
                .with(name, if Some(*scope) == self.feed.scope { chosen } else { theme[Role::Muted] })
                .with("  ", theme[Role::Muted]);
        }
        let left = match (&self.timeline, self.feed.scope) {
            (Some(_), Some(Scope::Change(_))) => {
                left.with("Timeline", chosen).with("  what this did", theme[Role::Muted])
            }
            (Some(_), _) => left.with("Timeline", chosen).with("  what has changed since", theme[Role::Muted]),
            (_, Some(Scope::Change(id))) => left.with(&format!("Change {id}"), chosen),
            (_, Some(Scope::Since(id))) => left.with(&format!("From change {id}"), chosen),
            (_, Some(Scope::Turn(Some(id)))) => left.with(&format!("Turn of change {id}"), chosen),
            _ => left,
        };
        let only = self.feed.only.iter().map(|name| format!(" only {}", path_of(name).display()));
        left.with(&String::from_iter(only), theme[Role::Warning]).spread(&right, line.width.into()).paint(canvas, line);
    }

    /// Takes its room from `area`.
    fn draw_list(&mut self, canvas: &mut Canvas, area: &mut Rect, cx: &Cx) {
        let (theme, files, moments) = (&*cx.look.theme, &self.view.sheet.files, &self.feed.moments);
        let (count, most_rows) =
            if self.timeline.is_some() { (moments.len(), area.height * 2 / 5) } else { (files.len(), area.height / 5) };
        let place = if area.width >= WIDE {
            let place = cut_left(area, area.width / if self.timeline.is_some() { 3 } else { 4 });
            cut_left(area, 1).rows().for_each(|line| Row::of("│", theme[Role::Border]).paint(canvas, line));
            place
        } else if count > 1 || self.timeline.is_some() {
            let place = cut_top(area, most_rows.min(count.try_into().unwrap_or(u16::MAX)));
            cut_top(area, 1);
            place
        } else {
            Rect::default()
        };
        self.files.cursor = Some(self.view.file());
        match &mut self.timeline {
            Some((list, _)) => list.draw(canvas, place, count, theme, |index, width| moments[index].row(width, theme)),
            None => self.files.draw(canvas, place, count, theme, |index, width| {
                sheet::summary(&files[index], Default::default(), width, theme)
            }),
        }
    }

    fn why_empty(&self) -> &str {
        match self.feed.scope {
            _ if !self.feed.problem.is_empty() => &self.feed.problem,
            _ if !self.feed.is_current => "",
            _ if self.timeline.is_some() && self.feed.moments.is_empty() => "There is nothing to go back to yet.",
            _ if !self.feed.only.is_empty() => "Nothing differs there.",
            Some(Scope::Session) => "This session's changes will show here.",
            Some(Scope::Turn(_)) => "This turn has left no change.",
            Some(Scope::Head) => "The files are as they are in HEAD.",
            _ => "No file differs.",
        }
    }
}

impl Component for Diff {
    fn offer(&self, offers: &mut Offers) {
        if self.timeline.is_some() {
            if self.moment().is_some() {
                offers.hint(Travel::GoBack, "go back");
                offers.hint(Travel::Inspect, "inspect");
            }
            offers.hint(Move::Back, "close");
            return offers.add(Move::ALL);
        }
        if !self.comments.all().is_empty() {
            offers.hint(Review::SendComments, "send review");
            offers.add(&[Review::DiscardComments]);
        }
        if !self.rejections.is_empty() {
            offers.hint(Review::Undo, "undo");
        }
        if !self.view.sheet.files.is_empty() {
            // One at a time, and never on a diff that the last has outdated.
            if self.rejection.is_none() && !self.feed.is_outdated {
                offers.hint(Review::RejectHunk, "reject hunk");
                offers.hint(Review::RejectFile, "file");
            }
            offers.hint(Review::Comment, "comment");
            offers.add(&[Review::PreviousHunk, Review::NextFile, Review::PreviousFile, Review::Select, Review::Copy]);
        }
        offers.hint(Review::Scope, "scope");
        offers.hint(Review::Timeline, "timeline");
        offers.hint(Review::NextHunk, "next hunk");
        offers.hint(Review::SideBySide, if self.view.sheet.is_side_by_side { "unified" } else { "side by side" });
        offers.hint(Move::Back, "back");
        offers.add(Move::ALL);
    }

    fn act(&mut self, action: Action, cx: &mut Cx) {
        match (action.of::<Review>(), action.of::<Move>()) {
            _ if self.timeline.is_some() => self.travel(action, cx),
            (Some(review), _) => self.review(review, cx),
            (_, Some(Move::Back)) if self.view.is_selecting() => self.view.toggle_selection(),
            (_, Some(Move::Back) | None) => cx.emit(Effect::Focus(chat::TITLE)),
            (_, Some(step)) => self.view.step(step),
        }
    }

    fn mouse(&mut self, mouse: Mouse, at: Position, cx: &mut Cx) {
        let scope = self.scope_areas.iter().find(|(area, _)| area.contains(at)).map(|(_, scope)| *scope);
        let (moments, files) = (self.feed.moments.len(), self.view.sheet.files.len());
        match (mouse, &mut self.timeline) {
            (Mouse::Press, None) if scope.is_some() => self.show(scope, cx),
            (Mouse::Press, None) if let Some(file) = self.files.hit(at, files) => self.view.go_to_file(file),
            (Mouse::Press | Mouse::Wheel(_), Some((list, _))) if let Some(index) = list.hit(at, moments) => {
                if let Mouse::Wheel(rows) = mouse {
                    list.step(rows.signum(), moments)
                } else {
                    list.cursor = Some(index)
                }
                self.preview(cx);
            }
            _ => self.view.mouse(mouse, at),
        }
    }

    fn tick(&mut self, cx: &mut Cx) {
        if let Some(outcome) = Task::take(&mut self.rejection) {
            match outcome {
                Ok((id, done)) => {
                    self.rejections.push(id);
                    cx.emit(Effect::Note(format!("{done}; /undo {id} takes that back")));
                }
                Err(error) => cx.emit(Effect::Fail(error)),
            }
            self.feed.outdate(cx);
        }
        if let Some(files) = self.feed.tick(cx) {
            self.comments.follow(&files);
            self.view.replace(files);
            self.timeline.iter_mut().for_each(|(list, _)| list.step(0, self.feed.moments.len()));
            if self.timeline.is_some() && self.moment().and_then(timeline::Moment::scope) != self.feed.scope {
                self.preview(cx);
            }
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, has_focus: bool, cx: &mut Cx) {
        self.feed.follow_files(cx);
        let reviewers = self.feed.concerns.iter().filter_map(Comment::of_reviewer);
        self.view.use_comments(&Vec::from_iter(reviewers.chain(self.comments.all().iter().cloned())));
        self.draw_heading(canvas, inset(cut_top(&mut area, 1)), cx);
        self.draw_list(canvas, &mut area, cx);
        self.view.draw(canvas, area, has_focus && self.timeline.is_none(), cx);
        if self.view.sheet.files.is_empty() {
            let (area, role) = (inset(area), if self.feed.problem.is_empty() { Role::Muted } else { Role::Error });
            let rows =
                Row::of(self.why_empty(), cx.look.theme[role]).wrap(area.width.max(1).into(), Breaks::BetweenWords);
            rows.iter().zip(area.rows().skip(1)).for_each(|(row, line)| row.paint(canvas, line));
        }
    }
}

impl Pane for Diff {
    fn tab(&self) -> Tab {
        Tab { title: TITLE, count: self.view.sheet.files.len(), needs_person: !self.comments.all().is_empty() }
    }

    fn observe(&mut self, event: &Event, cx: &mut Cx) {
        if let Event::Reviewed { has_concerns } = event {
            // What was reviewed need not be this session's work.
            let scope = if *has_concerns && self.feed.has_repository { Some(Scope::Head) } else { self.feed.scope };
            return if self.timeline.is_none() {
                self.show(scope, cx)
            };
        }
        let Event::Entry(record) = event else { return };
        self.feed.pace.is_wanted |= match &record.entry {
            Entry::Result(result) => result.change.is_some(),
            Entry::Prompt { .. } | Entry::Rewind { .. } => {
                self.timeline.is_some() || self.feed.scope == Some(Scope::Turn(None))
            }
            _ => false,
        };
    }

    fn takes_over(&mut self, command: &Shared, cx: &mut Cx) -> bool {
        match command {
            Shared::History(History::Diff(args)) => {
                let scope_before = self.timeline.take().map_or(self.feed.scope, |(_, scope)| scope);
                let only = args.paths.iter().map(|path| history::name_for(path, &self.runtime.config.paths));
                self.show_only(only.collect(), args.scope().or(scope_before), cx);
            }
            Shared::History(History::Rewind(args)) if args.number.is_none() => self.open_timeline(cx),
            _ => return false,
        }
        true
    }

    fn command_ended(&mut self) {
        self.feed.pace.is_wanted = true;
    }
}

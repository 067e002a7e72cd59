//! One card in full: why it stands as it does, its evidence, its history and its diff.

use std::sync::Arc;

use anyhow::{Context, Result};
use ratatui::layout::Rect;

use super::feed::Loaded;
use super::kanban::{ink, role};
use crate::board::{Card, words};
use crate::commands::history::{self, Scope};
use crate::commands::{table, transcript};
use crate::config::Config;
use crate::protocol::{TaskId, TaskRef};
use crate::runtime::Runtime;
use crate::tui::component::{Cx, cut_top, inset};
use crate::tui::look::Role;
use crate::tui::tasks::Task;
use crate::tui::terminal::Canvas;
use crate::tui::text::{Document, Format, Row, Viewer};
use crate::util::text;

const MOST_HISTORY: u32 = 50;

pub struct Detail {
    pub id: TaskId,
    pub viewer: Option<Viewer>,
    reading: Option<Task<Document>>,
}

impl Detail {
    pub fn new(id: TaskId) -> Self {
        Self { id, viewer: None, reading: None }
    }

    pub fn read(&mut self, loaded: Arc<Loaded>, config: Config, cx: &Cx) {
        let id = self.id;
        self.reading = Some(cx.tasks.run(move || document(&loaded, &Runtime::open(config)?, id)));
    }

    pub fn tick(&mut self, cx: &Cx) {
        let Some(outcome) = Task::take(&mut self.reading) else { return };
        let document = outcome.unwrap_or_else(|error| Document::new(Format::Prose, format!("{error:#}")));
        match &mut self.viewer {
            Some(viewer) => viewer.replace(document),
            None => self.viewer = Some(Viewer::new(document, cx)),
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, Card { task, status, .. }: &Card, cx: &Cx) {
        let (theme, mut area) = (&*cx.look.theme, inset(area));
        let line = cut_top(&mut area, 2);
        let status =
            Row::of(&format!(" {} {}", status.mark(), status.name().replace('_', " ")), ink(role(*status), theme));
        Row::of(&format!("{} ", task.id), theme[Role::Muted])
            .with(&task.subject, theme[Role::Heading])
            .spread(&status, line.width.into())
            .paint(canvas, line);
        self.viewer.iter_mut().for_each(|viewer| _ = viewer.draw(canvas, area, cx));
    }
}

fn document(Loaded { sight, .. }: &Loaded, runtime: &Runtime, id: TaskId) -> Result<Document> {
    let ((card, detail), plan) = (sight.explain(&id.to_string())?, sight.plan.as_ref().context("there is no plan")?);
    let facts = table(words::facts(card, &detail).into_iter().map(|(label, value)| [label.into(), value]));
    let history = table(plan.history(Some(id), Some(MOST_HISTORY))?.into_iter().map(|happening| {
        [
            transcript::describe_age(happening.at),
            happening.actor,
            happening.action,
            text::headline(&happening.detail, 200),
        ]
    }));
    let patches = history::patches(runtime, None, Scope::Task(TaskRef { plan: plan.heading.id, task: id }), &[]);
    let diff = patches
        .map_or_else(|error| format!("{error:#}"), |patches| patches.into_iter().map(|(_, patch)| patch).collect());
    let sections = [
        ("Description", Format::Prose, card.task.description.clone()),
        ("Evidence", Format::Output, words::evidence(&card.task, &detail).unwrap_or_default()),
        ("History", Format::Output, history),
        ("Changes", Format::Patch, diff),
    ];
    let reason = words::reason(&sight.view, card, &detail);
    let start = Document::new(Format::Prose, format!("{reason}\n\n")).and(Format::Output, &facts);
    Ok(sections.into_iter().filter(|(.., text)| !text.is_empty()).fold(start, |document, (title, format, text)| {
        document.and(Format::Markdown, &format!("### {title}")).and(format, &text)
    }))
}

//! A response's body as text, and a web page as Markdown.

use anyhow::{Result, anyhow};
use encoding_rs::{Encoding, UTF_8};
use htmd::element_handler::{Context, HandlerResult, Handlers};
use htmd::node::Node;
use htmd::options::{NestingDepthLimit, Options};
use htmd::{Element, HtmlToMarkdown};

use super::Response;

/// The converter recurses, so it gets a stack that is deep enough for this.
const DEEPEST_ELEMENT: usize = 2000;
const STACK_BYTES: usize = 64 << 20;
const UNREAD: [&str; 8] = ["script", "style", "template", "svg", "iframe", "nav", "footer", "select"];

impl Response {
    /// `None` if it is not text.
    pub fn text(&self) -> Option<String> {
        let start = if self.is_page() { &self.body[..self.body.len().min(1024)] } else { &[] };
        let said =
            [self.header("content-type").unwrap_or_default(), &String::from_utf8_lossy(start)].join(" ").to_lowercase();
        let label = said
            .split_once("charset=")
            .and_then(|(_, rest)| rest.split(['"', '\'', ' ', ';', '/', '>']).find(|word| !word.is_empty()));
        let text = label.and_then(|label| Encoding::for_label(label.as_bytes())).unwrap_or(UTF_8).decode(&self.body).0;
        (!text.contains('\0')).then(|| text.into_owned())
    }

    /// A page as Markdown, and any other text as it is.
    pub fn markdown(&self) -> Result<Option<String>> {
        match self.text() {
            Some(page) if self.is_page() => {
                let converting = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || convert(&page))?;
                converting.join().map_err(|_| anyhow!("the page cannot be read"))?.map(Some)
            }
            other => Ok(other),
        }
    }

    fn is_page(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.to_lowercase().contains("html"))
    }
}

fn convert(page: &str) -> Result<String> {
    let with = |nesting_depth_limit| {
        (HtmlToMarkdown::builder().options(Options {
            nesting_depth_limit,
            bare_pre_as_code_block: true,
            ..Options::default()
        }))
        .scripting_enabled(false)
        .skip_tags(UNREAD.into())
        .add_handler(vec!["table"], table)
        .add_handler(vec!["img"], image)
        .build()
        .convert(page)
    };
    Ok(match with(NestingDepthLimit::Error(DEEPEST_ELEMENT)) {
        Ok(markdown) if markdown.trim().is_empty() => "[The page has no text. It may need JavaScript.]".into(),
        Ok(markdown) => markdown,
        Err(_) => with(NestingDepthLimit::Omit(DEEPEST_ELEMENT))? + "\n\n[What is nested most deeply is left out.]",
    })
}

/// The converter's own drops a row's heading, which moves its values under the wrong columns.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    // One that holds another is only there to lay the page out.
    if element.node.children().iter().any(|child| child.find(|inner| inner.tag_name() == Some("table")).is_some()) {
        return Some(handlers.walk_children(element.node, element.context));
    }
    let (mut caption, mut rows) = (String::new(), Vec::new());
    for part in element.node.children().iter() {
        match part.tag_name() {
            Some("caption") => caption = one_line(handlers, &part) + "\n\n",
            _ => rows.extend(
                part.children().iter().filter(|row| row.tag_name() == Some("tr")).map(|row| cells(handlers, &row)),
            ),
        }
    }
    let rule = vec!["---".to_owned(); rows.iter().map(Vec::len).max()?];
    rows.insert(1, rule);
    let lines = String::from_iter(rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))));
    Some(format!("\n\n{caption}{lines}\n").into())
}

fn cells(handlers: &dyn Handlers, row: &Node) -> Vec<String> {
    let mut cells = Vec::new();
    for cell in row.children().iter().filter(|cell| matches!(cell.tag_name(), Some("td" | "th"))) {
        let span = cell.attr("colspan").and_then(|span| span.parse().ok()).unwrap_or(1).clamp(1, 50);
        cells.push(one_line(handlers, &cell).replace('|', "\\|"));
        cells.resize(cells.len() + span - 1, String::new());
    }
    cells
}

fn one_line(handlers: &dyn Handlers, node: &Node) -> String {
    handlers.walk_children_content(node, Context::BLOCK).trim().replace('\n', " ")
}

/// An inline one would spend thousands of tokens on nothing.
fn image(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    match element.node.attr("src") {
        Some(source) if source.starts_with("data:") => element.node.attr("alt").map(|words| words.to_string().into()),
        _ => handlers.fallback(element),
    }
}

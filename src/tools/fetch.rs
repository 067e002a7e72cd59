//! Reading from the web: a page, a search, or an API's description.

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::http::send;
use super::{Target, interruptibly};
use crate::net::openapi::Description;
use crate::net::{Request, search};
use crate::policy::Effect;
use crate::protocol::{CallStatus, ToolResult};
use crate::step::{Action, Call, Site, ToolError};
use crate::util::{fs, text};

const LARGEST_PAGE: usize = 5 << 20;
const LARGEST_DESCRIPTION: usize = 32 << 20;

#[derive(Deserialize)]
struct Page {
    url: String,
    offset: Option<usize>,
}

#[derive(Deserialize)]
struct Search {
    query: String,
    limit: Option<usize>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    #[default]
    Inspect,
    Lint,
}

#[derive(Deserialize)]
struct OpenApi {
    #[serde(default)]
    action: Verb,
    #[serde(alias = "path", alias = "url")]
    source: String,
    operation: Option<String>,
}

enum Reading {
    Page(Page),
    Search(Search),
    /// With its file, if it is one.
    OpenApi(OpenApi, Option<Target>),
}

pub fn parse_page(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    Ok(Box::new(Reading::Page(serde_json::from_value(arguments)?)))
}

pub fn parse_search(arguments: Value, _: &Site) -> Result<Box<dyn Action>, ToolError> {
    Ok(Box::new(Reading::Search(serde_json::from_value(arguments)?)))
}

pub fn parse_openapi(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let request: OpenApi = serde_json::from_value(arguments)?;
    let file = (!request.source.contains("://")).then(|| Target::new(request.source.clone(), site)).transpose()?;
    Ok(Box::new(Reading::OpenApi(request, file)))
}

impl Action for Reading {
    fn own_name(&self) -> Option<String> {
        match self {
            Self::Page(_) => Some("WebFetch".into()),
            Self::Search(_) => Some("WebSearch".into()),
            Self::OpenApi(..) => None,
        }
    }

    /// A request is judged once its host has been looked up.
    fn effect(&self) -> Effect {
        if let Self::OpenApi(_, Some(file)) = self { Effect::Read(file.path.clone()) } else { Effect::Internal }
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        let (Self::Page(Page { url: words, .. })
        | Self::Search(Search { query: words, .. })
        | Self::OpenApi(OpenApi { source: words, .. }, _)) = self;
        Ok(format!("look up {words}"))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        interruptibly(call, async move {
            match *self {
                Self::Page(page) => page.read(call).await,
                Self::Search(Search { query, limit }) => {
                    search::search(&call.scope.web, &call.scope.config, &query, limit.unwrap_or(8).clamp(1, 20))
                        .await
                        .map(ToolResult::saying)
                }
                Self::OpenApi(request, file) => request.read(file, call).await,
            }
        })
    }
}

impl Page {
    async fn read(self, call: &Call<'_>) -> Result<ToolResult> {
        let mut request = Request::get(&self.url, LARGEST_PAGE)?;
        request.headers.insert("accept", "text/markdown, text/html;q=0.9, */*;q=0.8".parse()?);
        let response = send(request, call).await?;
        let heading = format!("{} {}", response.status, response.url().map(ToString::to_string).unwrap_or_default());
        let (status, is_cut) =
            (if response.status.is_success() { CallStatus::Ok } else { CallStatus::Failed }, response.is_cut);
        let page = tokio::task::spawn_blocking(move || response.markdown()).await??;
        let page = page.context("that is not text; the http tool's download can save it")?;
        let start = page.floor_char_boundary(self.offset.unwrap_or_default());
        let end = page.floor_char_boundary(start + call.limits.result_bytes / 2);
        let more = match end < page.len() {
            true => format!("\n[{} bytes more; go on with offset {end}.]", page.len() - end),
            false if is_cut => format!("\n[Only its first {} MB were read.]", LARGEST_PAGE >> 20),
            false => String::new(),
        };
        Ok(ToolResult {
            status,
            ..ToolResult::saying(format!("{heading}\n\n{}{more}", text::printable(&page[start..end])))
        })
    }
}

impl OpenApi {
    async fn read(self, file: Option<Target>, call: &Call<'_>) -> Result<ToolResult> {
        let source = if let Some(file) = file {
            fs::open_regular(&file.path)
                .and_then(|file| fs::decode(file, LARGEST_DESCRIPTION as u64))
                .with_context(|| format!("cannot read {}", file.name))?
        } else {
            let response = send(Request::get(&self.source, LARGEST_DESCRIPTION)?, call).await?;
            ensure!(response.status.is_success(), "it answered {}", response.status);
            ensure!(!response.is_cut, "it is over the limit of {} MB", LARGEST_DESCRIPTION >> 20);
            response.text().unwrap_or_default()
        };
        let report = tokio::task::spawn_blocking(move || {
            let description = Description::parse(&source).context("that is not an OpenAPI description")?;
            match self.action {
                Verb::Inspect => description.inspect(&self.operation.unwrap_or_default()),
                Verb::Lint => Ok(Some(description.lint().join("\n"))
                    .filter(|faults| !faults.is_empty())
                    .unwrap_or("No fault was found.".into())),
            }
        });
        Ok(call.bounded(ToolResult::saying(text::printable(&report.await??))))
    }
}

//! Searching the web, through the endpoint that the person has set.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName};
use serde_json::{Value, json};

use super::{Request, Web};
use crate::config::{Config, Key};
use crate::util::text;

const SLOT: &str = "{query}";
/// Where SearXNG and Tavily, Brave, Google and Serper put their results.
const LISTS: [&str; 4] = ["/results", "/web/results", "/items", "/organic"];

/// A numbered list of titles, addresses and excerpts.
pub async fn search(web: &Web, config: &Config, query: &str, most: usize) -> Result<String> {
    let address: String = config.value(Key::SearchUrl).context("there is no search_url; the user can set one")?;
    let mut request = Request { follows_redirects: false, ..Request::get(&address, 8 << 20)? };
    if address.contains(SLOT) {
        request.url = address.replace(SLOT, &text::percent_encoded(query)).parse()?;
    } else {
        (request.method, request.body) = (Method::POST, Some(json!({ "query": query, "q": query }).to_string()));
        request.headers.insert(CONTENT_TYPE, "application/json".parse()?);
    }
    request.headers.insert(ACCEPT, "application/json".parse()?);
    match (config.value::<String>(Key::SearchKey), config.value::<HeaderName>(Key::SearchHeader)) {
        (Some(key), Some(name)) => request.headers.insert(name, key.parse()?),
        (Some(key), None) => request.headers.insert(AUTHORIZATION, format!("Bearer {key}").parse()?),
        (None, _) => None,
    };
    // The person chose this address, and the model has no say in it.
    let response = web.send(request, |_, _| async { Ok(()) }).await?;
    let body = response.text().unwrap_or_default();
    ensure!(response.status.is_success(), "search_url answered {}: {}", response.status, text::headline(&body, 200));
    let answer: Value =
        serde_json::from_str(&body).context("search_url did not answer with JSON; for SearXNG, add format=json")?;
    if let Some(error) = answer.get("error").filter(|error| !error.is_null()) {
        bail!("search_url answered with an error: {}", text::headline(&error.to_string(), 200));
    }
    let results = LISTS.iter().find_map(|place| answer.pointer(place)?.as_array()).into_iter().flatten();
    let lines = Vec::from_iter(results.take(most).zip(1..).map(|(result, number)| {
        let field = |names: &[&str], chars| {
            text::headline(names.iter().find_map(|name| result[name].as_str()).unwrap_or_default(), chars)
        };
        format!(
            "{number}. {}\n{}\n{}",
            field(&["title"], 200),
            field(&["url", "link"], 1000),
            field(&["content", "description", "snippet", "text"], 400)
        )
    }));
    Ok(if lines.is_empty() { "Nothing was found.".into() } else { lines.join("\n\n") })
}

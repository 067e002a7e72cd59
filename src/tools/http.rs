//! Requests for testing an API, and the one way that any network tool sends them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Target, blocking};
use crate::config::REDACTED;
use crate::net::{self, Hop, Response};
use crate::policy::{Destination, Effect, Reach};
use crate::protocol::{CallStatus, Mode, ToolResult};
use crate::step::{Action, Call, Site, ToolError};
use crate::util::{fs, text};

const LARGEST_BODY: usize = 5 << 20;
const LARGEST_DOWNLOAD: usize = 200 << 20;
const MOST_STEPS: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    #[default]
    Request,
    Probe,
    Trace,
    Download,
    Suite,
    EndSession,
}

/// A call, or one step of a suite. A misspelt assertion must not pass, so no field is ignored.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    action: Verb,
    url: String,
    method: Option<String>,
    /// A step's, for the reader.
    name: IgnoredAny,
    headers: BTreeMap<String, Value>,
    #[serde(alias = "json")]
    body: Value,
    session: Option<String>,
    follow: Option<bool>,
    timeout_ms: Option<u64>,
    path: String,
    #[serde(skip)]
    target: Option<Target>,
    steps: Vec<Value>,
    keep_going: bool,
    expect: Expectation,
    save: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expectation {
    status: Option<u16>,
    contains: Option<String>,
    headers: BTreeMap<String, String>,
    json: BTreeMap<String, Value>,
    within_ms: Option<u64>,
}

/// Leave for one hop, with any body that it has.
struct Clearance(Destination, Option<String>);

struct Download(Target, Vec<u8>);

pub fn parse(arguments: Value, site: &Site) -> Result<Box<dyn Action>, ToolError> {
    let mut request = Request::deserialize(&arguments)?;
    if request.action == Verb::Request && request.steps.is_empty() && arguments.get("expect").is_some() {
        request.steps.push(arguments);
    }
    request.target = (request.action == Verb::Download).then(|| Target::new(request.path.clone(), site)).transpose()?;
    if !request.steps.is_empty() {
        request.action = Verb::Suite;
    }
    Ok(Box::new(request))
}

/// Every hop goes through the policy, but for one to a port of this session's own jobs.
pub(super) async fn send(request: net::Request, call: &Call<'_>) -> Result<Response> {
    let clear = async |destination: Destination, body| {
        let jobs = call.scope.crew.jobs()?;
        let mut ports = jobs.iter().flat_map(|job| &job.ports);
        let is_own =
            destination.reach == Reach::Loopback && (destination.method.is_safe() || call.scope.mode() >= Mode::Auto);
        if !(is_own && ports.any(|port| Some(port.on_host) == destination.url.port())) {
            call.steps.take_further("http", Box::new(Clearance(destination, body)), call).await?;
        }
        Ok(())
    };
    call.limits
        .cancel
        .run_until_cancelled(call.scope.web.send(request, clear))
        .await
        .ok_or_else(ToolError::cancelled)?
}

impl Action for Request {
    fn effect(&self) -> Effect {
        Effect::Internal
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("http {}", self.url))
    }

    fn run<'a>(self: Box<Self>, call: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        // A download must not be dropped between its write and its checkpoint, so only the requests are interrupted.
        Box::pin(async move { self.carry_out(call).await.map_err(ToolError::failed) })
    }
}

impl Request {
    async fn carry_out(self: Box<Self>, call: &Call<'_>) -> Result<ToolResult> {
        let text = match self.action {
            Verb::Suite => return self.run_suite(call).await,
            Verb::EndSession if call.scope.web.end_session(self.session.as_deref().unwrap_or_default()) => {
                "Its cookies are gone.".into()
            }
            Verb::EndSession => "There is no such session.".into(),
            Verb::Probe => head_of(&send(self.outgoing(0)?, call).await?),
            Verb::Trace => String::from_iter(send(self.outgoing(LARGEST_BODY)?, call).await?.hops.iter().map(trace_of)),
            Verb::Request => {
                let response = send(self.outgoing(LARGEST_BODY)?, call).await?;
                let body =
                    response.text().unwrap_or_else(|| format!("[{} bytes that are not text]", response.body.len()));
                format!(
                    "{}\n{body}{}",
                    head_of(&response),
                    if response.is_cut { "\n[The rest was not read.]" } else { "" }
                )
            }
            Verb::Download => {
                let response = send(self.outgoing(LARGEST_DOWNLOAD)?, call).await?;
                ensure!(response.status.is_success(), "nothing was saved, because it answered {}", response.status);
                ensure!(
                    !response.is_cut,
                    "nothing was saved, because it is over {} MB; use curl",
                    LARGEST_DOWNLOAD >> 20
                );
                let download = Download(self.target.context("give a path")?, response.body);
                return Ok(call.steps.take_further("write", Box::new(download), call).await?);
            }
        };
        Ok(call.bounded(ToolResult::saying(text::printable(&text))))
    }

    fn outgoing(&self, most_bytes: usize) -> Result<net::Request> {
        let mut request = net::Request { session: self.session.clone(), ..net::Request::get(&self.url, most_bytes)? };
        request.body = self.body.as_str().map(String::from).or((!self.body.is_null()).then(|| self.body.to_string()));
        if !self.body.is_null() && !self.body.is_string() {
            request.headers.insert("content-type", "application/json".parse()?);
        }
        for (name, value) in &self.headers {
            let value = text::of_json(value);
            ensure!(
                !value.contains(REDACTED),
                "{REDACTED} only stands in for a secret; a suite's save can pass one on unseen"
            );
            let wrong = || format!("the header {} is not valid", text::headline(name, 60));
            request.headers.insert(
                name.parse::<reqwest::header::HeaderName>().with_context(wrong)?,
                value.parse().with_context(wrong)?,
            );
        }
        let usual = if request.body.is_some() { "POST" } else { "GET" };
        request.method =
            self.method.as_deref().unwrap_or(usual).to_uppercase().parse().context("that is not a method")?;
        request.follows_redirects = self.follow.unwrap_or(true);
        let usual = if self.action == Verb::Download { 600_000 } else { 60_000 };
        request.patience =
            Duration::from_millis(self.timeout_ms.filter(|millis| *millis > 0).unwrap_or(usual).min(3_600_000));
        Ok(request)
    }

    async fn run_suite(&self, call: &Call<'_>) -> Result<ToolResult> {
        ensure!((1..=MOST_STEPS).contains(&self.steps.len()), "give from 1 to {MOST_STEPS} steps");
        for (step, number) in self.steps.iter().zip(1..) {
            Request::deserialize(step).with_context(|| format!("nothing was sent, because of step {number}"))?;
        }
        let (own, mut saved, mut report, mut passed) =
            (format!("suite {}", call.id), BTreeMap::new(), String::new(), 0);
        for (step, number) in self.steps.iter().zip(1..) {
            let (name, faults) = match self.prepared(step, &saved, &own) {
                Err(error) => (format!("{number}. not sent"), vec![format!("{error:#}")]),
                Ok((step, request)) => {
                    let name = format!("{number}. {} {}", request.method, request.url);
                    match send(request, call).await {
                        Err(error) if error.is::<ToolError>() => return Err(error.context(format!("{report}{name}"))),
                        Err(error) => (name, vec![format!("{error:#}")]),
                        Ok(response) => (name, step.judge(&response, &mut saved)),
                    }
                }
            };
            writeln!(
                report,
                "{name}: {}",
                if faults.is_empty() { "passed".into() } else { format!("FAILED: {}", faults.join("; ")) }
            )?;
            passed += usize::from(faults.is_empty());
            if !faults.is_empty() && !self.keep_going {
                break;
            }
        }
        call.scope.web.end_session(&own);
        let status = if passed == self.steps.len() { CallStatus::Ok } else { CallStatus::Failed };
        Ok(ToolResult { status, ..ToolResult::saying(format!("{report}{passed} of {} passed.", self.steps.len())) })
    }

    /// A step with its slots filled, and with the suite's headers and session unless it has its own.
    fn prepared(&self, step: &Value, saved: &BTreeMap<String, Value>, session: &str) -> Result<(Self, net::Request)> {
        let mut step: Self = serde_json::from_value(filled(step, saved))?;
        let unfilled =
            step.headers.values().filter_map(Value::as_str).chain([&*step.url]).find(|text| text.contains("{{"));
        ensure!(unfilled.is_none(), "no earlier step has saved what {} needs", unfilled.unwrap_or_default());
        for (name, value) in &self.headers {
            if !step.headers.keys().any(|own| own.eq_ignore_ascii_case(name)) {
                step.headers.insert(name.clone(), filled(value, saved));
            }
        }
        step.session = step.session.or(self.session.clone()).or(Some(session.into()));
        step.outgoing(LARGEST_BODY).map(|request| (step, request))
    }

    /// Returns what is not as expected.
    fn judge(&self, response: &Response, saved: &mut BTreeMap<String, Value>) -> Vec<String> {
        let (Expectation { status, contains, headers, json, within_ms }, body) =
            (&self.expect, response.text().unwrap_or_default());
        let (data, mut faults) = (serde_json::from_str::<Value>(&body).unwrap_or_default(), Vec::new());
        let millis = response.hops.iter().flat_map(|hop| hop.times).sum::<Duration>().as_millis();
        if !status.map_or(response.status.is_success(), |status| response.status == status) {
            faults.push(format!("the status is {}: {}", response.status, text::headline(&body, 300)));
        }
        faults.extend(
            contains.iter().filter(|part| !body.contains(*part)).map(|part| format!("the body lacks {part:?}")),
        );
        faults.extend(within_ms.filter(|most| millis > u128::from(*most)).map(|_| format!("it took {millis} ms")));
        for (name, part) in headers {
            let values =
                Vec::from_iter(response.headers.get_all(name).iter().flat_map(|value| value.to_str())).join(", ");
            if values.is_empty() || !values.contains(part) {
                faults.push(format!("the header {name} is {}", if values.is_empty() { "missing" } else { &values }));
            }
        }
        let at = |place: &str| data.pointer(place).or(data.get(place));
        for (place, wanted) in json {
            match at(place) {
                Some(value)
                    if value == wanted || value.is_f64() != wanted.is_f64() && value.as_f64() == wanted.as_f64() => {}
                Some(value) => faults.push(format!("{place} is {}", text::headline(&value.to_string(), 200))),
                None => faults.push(format!("{place} is missing")),
            }
        }
        for (name, place) in &self.save {
            match at(place) {
                Some(value) => _ = saved.insert(format!("{{{{{name}}}}}"), value.clone()),
                None => faults.push(format!("{place} is missing, so {name} cannot be saved")),
            }
        }
        faults
    }
}

/// A string that is only a slot takes the saved value's own type.
fn filled(value: &Value, saved: &BTreeMap<String, Value>) -> Value {
    let put = |text: String, (slot, value): (&String, &Value)| text.replace(slot, &text::of_json(value));
    match value {
        Value::String(text) => saved.get(text).cloned().unwrap_or_else(|| saved.iter().fold(text.clone(), put).into()),
        Value::Array(items) => items.iter().map(|item| filled(item, saved)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), filled(field, saved))).collect(),
        other => other.clone(),
    }
}

fn head_of(response: &Response) -> String {
    let hops = response.hops.iter().map(|hop| format!("{} {}\n", hop.status, hop.url));
    String::from_iter(hops.chain(
        response.headers.iter().map(|(name, value)| format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes()))),
    ))
}

fn trace_of(Hop { url, status, protocol, address, times }: &Hop) -> String {
    let [look_up, connect, wait, body] = times.map(|time| time.as_secs_f64() * 1000.0);
    let address = address.map(|address| format!(" at {address}")).unwrap_or_default();
    format!(
        "{status} {url} ({protocol}{address})\n  look-up {look_up:.1} ms, connect and TLS {connect:.1} ms, first byte {wait:.1} ms, body {body:.1} ms\n"
    )
}

impl Action for Clearance {
    fn effect(&self) -> Effect {
        Effect::Network(self.0.clone())
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("{} {}\n{}", self.0.method, self.0.url, self.1.as_deref().unwrap_or_default()).trim_end().into())
    }

    fn run<'a>(self: Box<Self>, _: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async { Ok(ToolResult::default()) })
    }
}

impl Action for Download {
    fn effect(&self) -> Effect {
        Effect::Write(self.0.path.clone())
    }

    fn preview(&self, _: &Call) -> Result<String, ToolError> {
        Ok(format!("save {} downloaded bytes as {}", self.1.len(), self.0.path.display()))
    }

    fn run<'a>(self: Box<Self>, _: &'a Call<'a>) -> BoxFuture<'a, Result<ToolResult, ToolError>> {
        let Self(target, bytes) = *self;
        Box::pin(blocking(move || {
            let saved = std::fs::create_dir_all(target.path.parent().unwrap_or(&target.path))
                .and_then(|()| fs::replace_exactly(&target.path, &bytes, fs::SHARED));
            saved.map_err(|error| target.error("write", &error))?;
            let digest = String::from_iter(
                <sha2::Sha256 as sha2::Digest>::digest(&bytes).iter().map(|byte| format!("{byte:02x}")),
            );
            Ok(ToolResult::saying(format!("Saved {} ({} bytes, SHA-256 {digest}).", target.name, bytes.len())))
        }))
    }
}

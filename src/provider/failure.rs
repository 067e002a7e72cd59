//! Sorting a provider's errors by what can be done about them.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::Lenient;
use crate::util::text;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The same request may well succeed later.
    Transient,
    /// So may it after this, but every other request to the server had better wait too.
    RateLimit,
    Stalled,
    Unreachable,
    /// The input does not fit the window.
    Overflow,
    /// The input and the requested output do not fit together.
    OutputLimit,
    /// Signed or encrypted reasoning in the history was rejected.
    Signature,
    /// An image in the history was rejected.
    Image,
    /// This account may not ask for summaries of reasoning.
    ReasoningSummary,
    /// The server does not know `stream_options`.
    StreamOptions,
    Unauthorized,
    NotFound,
    Fatal,
}

/// Servers agree on no codes for these, so they are told apart by their words. The first match wins.
const COMPLAINTS: [(FailureKind, &[&str]); 6] = [
    (FailureKind::OutputLimit, &["max_tokens", "max_completion_tokens", "max_output_tokens", "in the completion"]),
    (
        FailureKind::Overflow,
        &[
            "context_length",
            "context length",
            "context window",
            "context size",
            "context limit",
            "prompt is too long",
            "input is too long",
            "maximum prompt length",
            "maximum number of tokens",
            "token limit",
            "too many tokens",
            "request_too_large",
        ],
    ),
    (
        FailureKind::Signature,
        &["signature", "encrypted_content", "encrypted content", "`thinking`", "type 'reasoning'"],
    ),
    (FailureKind::ReasoningSummary, &["reasoning.summary", "reasoning summaries"]),
    (FailureKind::StreamOptions, &["stream_options", "include_usage"]),
    (FailureKind::Image, &["image", "multimodal"]),
];

const PERMANENT: [&str; 7] =
    ["invalid", "authentication", "permission", "not_found", "billing", "insufficient_quota", "content_filter"];

impl Failure {
    pub(super) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub(super) fn of_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        // Gemini wraps its error in an array.
        let reason = reason(json.get(0).unwrap_or(&json)).unwrap_or_else(|| text::headline(&body, 300));
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        let message = match header("location").filter(|_| status.is_redirection()) {
            Some(to) => format!("the server redirects to {to}; if that is right, use it for KITTY_BASE_URL"),
            None => format!("the server answered {}: {reason}", status.as_u16()).trim_end_matches(": ").into(),
        };
        let retry_after = header("retry-after-ms")
            .and_then(|millis| Duration::try_from_secs_f64(millis.parse::<f64>().ok()? / 1000.0).ok())
            .or_else(|| parse_retry_after(header("retry-after")?));
        Self { kind: classify(Some(status.as_u16()), &body), message, retry_after }
    }

    /// An error object that arrived under HTTP 200.
    pub(super) fn of_event(event: &Value) -> Self {
        let error = event.get("error").unwrap_or(event);
        let code = error["code"].as_u64().or_else(|| error["code"].text().parse().ok());
        let status = code.filter(|code| (400..600).contains(code)).map(|code| code as u16);
        let reason = reason(event).unwrap_or_else(|| text::headline(&error.to_string(), 300));
        Self::new(classify(status, &error.to_string()), format!("the server reported an error: {reason}"))
    }

    pub(super) fn of_transport(error: &reqwest::Error, address: &str) -> Self {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if cause.contains("certificate") {
            let advice = "For a private CA, set KITTY_CA_FILE to its PEM file";
            Self::new(FailureKind::Fatal, format!("cannot verify {address}: {cause}. {advice}"))
        } else if error.is_connect() {
            Self::new(FailureKind::Unreachable, format!("cannot reach {address}: {cause}"))
        } else {
            Self::new(FailureKind::Transient, format!("the connection to {address} broke: {cause}"))
        }
    }

    /// Whether another model might answer the same request.
    pub fn is_outage(&self) -> bool {
        let is_out_of_money =
            ["quota", "credit", "billing", "answered 402"].iter().any(|word| self.message.contains(word));
        use FailureKind::{Fatal, RateLimit, Stalled, Transient, Unreachable};
        matches!(self.kind, Transient | RateLimit | Stalled | Unreachable) || self.kind == Fatal && is_out_of_money
    }

    /// What an [`FailureKind::OutputLimit`] failure is when the output cannot shrink any more.
    pub(super) fn regardless_of_output(mut self) -> Self {
        self.kind = complaint(&self.message.to_lowercase(), &COMPLAINTS[1..2]).unwrap_or(FailureKind::Fatal);
        self
    }

    pub(super) fn advise(mut self, advice: &str) -> Self {
        self.message = format!("{}. {advice}", self.message.trim_end_matches('.'));
        self
    }
}

fn reason(body: &Value) -> Option<String> {
    let error = &body["error"];
    let said = [&error["message"], error, &body["message"], &body["detail"]].into_iter().find_map(Value::as_str)?;
    // OpenRouter passes on the upstream provider's own words here.
    Some(text::headline(&format!("{said} {}", error["metadata"]["raw"].text()), 600))
}

fn complaint(said: &str, kinds: &[(FailureKind, &[&str])]) -> Option<FailureKind> {
    kinds.iter().find(|(_, phrases)| phrases.iter().any(|phrase| said.contains(phrase))).map(|(kind, _)| *kind)
}

fn classify(status: Option<u16>, body: &str) -> FailureKind {
    let said = body.to_lowercase();
    match status {
        Some(401 | 403) => FailureKind::Unauthorized,
        Some(413) => FailureKind::Overflow,
        Some(429) if said.contains("insufficient_quota") => FailureKind::Fatal,
        Some(429) => FailureKind::RateLimit,
        Some(408 | 409) => FailureKind::Transient,
        Some(404) => complaint(&said, &COMPLAINTS).unwrap_or(FailureKind::NotFound),
        // llama.cpp answers 500 to a prompt that is too long, and to an image that its model cannot see.
        Some(500..) if said.contains("image input is not supported") => FailureKind::Image,
        Some(500..) => complaint(&said, &COMPLAINTS[1..2]).unwrap_or(FailureKind::Transient),
        Some(_) => complaint(&said, &COMPLAINTS).unwrap_or(FailureKind::Fatal),
        None if said.contains("rate_limit") => FailureKind::RateLimit,
        None => complaint(&said, &COMPLAINTS).unwrap_or(match PERMANENT.iter().any(|word| said.contains(word)) {
            true => FailureKind::Fatal,
            false => FailureKind::Transient,
        }),
    }
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    match value.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(value).ok()?.timestamp()).try_into().ok(),
    }
}

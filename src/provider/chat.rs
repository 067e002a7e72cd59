//! OpenAI's Chat Completions, and the many dialects of it.

use serde_json::{Map, Value, json};

use super::draft::{Draft, arguments_text};
use super::{
    Endpoint, Failure, FailureKind, Lenient, Message, Provenance, Request, Tuning, Wire, data_url, result_text,
    sendable_arguments,
};
use crate::protocol::{CallId, Image, Part, Reply, Stop, ToolCall, ToolResult, Usage};

pub struct Chat;

/// Where servers stream their reasoning. Each wants it back under the name that it used.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

impl Wire for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn envelope(&self, request: &Request, tuning: Tuning, endpoint: &Endpoint) -> Value {
        let name = &endpoint.model.name;
        let mut body = json!({ "model": name, "stream": true });
        if tuning.asks_for_usage {
            body["stream_options"] = json!({ "include_usage": true });
        }
        if endpoint.output_limit.is_some() || endpoint.facts.output.is_some() {
            body[if tuning.has_old_limit_name { "max_tokens" } else { "max_completion_tokens" }] =
                tuning.output_limit.into();
        }
        if let Some(effort) = &endpoint.effort {
            body["reasoning_effort"] = effort.as_str().into();
        }
        if endpoint.preset.cache_prefix.as_ref().is_some_and(|prefix| name.starts_with(prefix)) {
            body["cache_control"] = json!({ "type": "ephemeral" });
        }
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(|tool| json!({ "type": "function", "function": tool })).collect();
        }
        body["messages"] = json!([{ "role": "system", "content": request.system }]);
        body
    }

    fn encode(&self, message: Message, endpoint: &Endpoint) -> Vec<Value> {
        match message {
            Message::User(text, []) => vec![json!({ "role": "user", "content": text })],
            Message::User(text, images) => vec![with_images(text, images)],
            Message::Assistant(reply, provenance) => vec![assistant(reply, provenance, endpoint)],
            Message::Results(results) => tool_messages(results),
        }
    }

    fn decode(&self, event: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let choice = &event["choices"][0];
        if let Some(failed) = [event, choice].into_iter().find(|object| is_error(object)) {
            return Err(Failure::of_event(failed));
        }
        if event["usage"].is_object() {
            draft.usage = usage(&event["usage"]);
        }
        // A server that ignores `stream` sends the whole message in the same shape.
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        if let Some(field) = REASONING_FIELDS.into_iter().find(|field| !delta[field].text().is_empty()) {
            draft.add_reasoning(delta[field].text())["field"] = field.into();
        }
        for detail in delta["reasoning_details"].items() {
            add_detail(&mut draft.add_reasoning("")["details"], detail);
        }
        draft.add_text(delta["content"].text());
        for piece in delta["content"].items() {
            draft.add_text(piece["text"].text());
        }
        draft.add_text(delta["refusal"].text());
        for piece in delta["tool_calls"].items() {
            add_to_call(draft, piece);
        }
        draft.stop = match choice["finish_reason"].text() {
            "" => draft.stop,
            "length" => Some(Stop::OutputLimit),
            "content_filter" => Some(Stop::Refused),
            reason if ["error", "abort", "insufficient", "cancel"].iter().any(|word| reason.contains(word)) => {
                return Err(Failure::new(FailureKind::Transient, format!("the server gave up on its reply: {reason}")));
            }
            _ => Some(Stop::Finished),
        };
        Ok(())
    }
}

fn assistant(reply: &Reply, provenance: Provenance, endpoint: &Endpoint) -> Value {
    let own = provenance != Provenance::Foreign;
    let mut message = json!({ "role": "assistant", "content": reply.text() });
    let (mut details, mut calls) = (Vec::new(), Vec::new());
    for part in &reply.parts {
        match part {
            Part::Reasoning { text, native } if own => {
                if let Some(field) = native["field"].as_str() {
                    message[field] = format!("{}{text}", message[field].text()).into();
                }
                details.extend_from_slice(native["details"].items());
            }
            Part::Call(call) => calls.push(tool_call(call, own)),
            _ => {}
        }
    }
    if provenance == Provenance::Current && !details.is_empty() {
        message["reasoning_details"] = details.into();
    }
    if let Some(first) = calls.first_mut() {
        fill_in(first, &endpoint.preset.call_defaults);
        message["tool_calls"] = calls.into();
        if message["content"].text().trim().is_empty() {
            message["content"] = Value::Null;
        }
    }
    fill_in(&mut message, &endpoint.preset.reply_defaults);
    message
}

fn tool_call(call: &ToolCall, own: bool) -> Value {
    let arguments = if sendable_arguments(&call.arguments).is_empty() { "{}" } else { &call.arguments };
    let mut encoded =
        json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": arguments } });
    if own && let Some(extras) = call.native.as_object() {
        fill_in(&mut encoded, extras);
    }
    encoded
}

fn fill_in(object: &mut Value, defaults: &Map<String, Value>) {
    for (field, value) in defaults {
        if object[field].is_null() {
            object[field] = value.clone();
        }
    }
}

/// A tool message can hold only text, so images follow in a user message.
fn tool_messages(results: &[ToolResult]) -> Vec<Value> {
    let message =
        |result: &ToolResult| json!({ "role": "tool", "tool_call_id": result.call, "content": result_text(result) });
    let mut messages: Vec<_> = results.iter().map(message).collect();
    let images: Vec<_> = results.iter().filter_map(|result| result.image.as_ref()).collect();
    messages.extend((!images.is_empty()).then(|| with_images("The images from the tool results above:", images)));
    messages
}

fn with_images<'a>(text: &str, images: impl IntoIterator<Item = &'a Image>) -> Value {
    let images =
        images.into_iter().map(|image| json!({ "type": "image_url", "image_url": { "url": data_url(image) } }));
    json!({ "role": "user", "content": Value::from_iter([json!({ "type": "text", "text": text })].into_iter().chain(images)) })
}

fn is_error(object: &Value) -> bool {
    object["error"].as_object().is_some_and(|error| !error.is_empty()) || !object["error"].text().is_empty()
}

fn usage(usage: &Value) -> Usage {
    let details = &usage["prompt_tokens_details"];
    Usage {
        input: usage["prompt_tokens"].count(),
        cache_read: details["cached_tokens"].count().max(usage["prompt_cache_hit_tokens"].count()),
        cache_write: details["cache_write_tokens"].count(),
        output: usage["completion_tokens"].count(),
        cost: usage["cost"].as_f64(),
    }
}

/// OpenRouter streams each reasoning block in pieces, and wants it back whole.
fn add_detail(details: &mut Value, piece: &Value) {
    let mut blocks = match details.take() {
        Value::Array(blocks) => blocks,
        _ => Vec::new(),
    };
    let continues = |block: &&mut Value| {
        block["type"] == piece["type"] && block["index"] == piece["index"] && piece["type"] != "reasoning.encrypted"
    };
    match (blocks.last_mut().filter(continues), piece.as_object()) {
        (Some(block), Some(fields)) => {
            for (field, value) in fields {
                match (field.as_str(), &mut block[field]) {
                    ("text" | "summary", Value::String(text)) => text.push_str(value.text()),
                    (_, slot) if slot.is_null() || *slot == "" => *slot = value.clone(),
                    _ => {}
                }
            }
        }
        (None, Some(_)) => blocks.push(piece.clone()),
        (_, None) => {}
    }
    *details = blocks.into();
}

fn add_to_call(draft: &mut Draft, piece: &Value) {
    let (index, id, name) = (piece["index"].as_u64(), piece["id"].text(), piece["function"]["name"].text());
    let arguments = arguments_text(&piece["function"]["arguments"]);
    let has_id = |part: &Part| matches!(part, Part::Call(call) if id.is_empty() || call.id.0 == id);
    // Some servers give every call index 0, or none. Then only the id tells the calls apart.
    let position = match index.map(|index| draft.position(index)) {
        Some(None) if !name.is_empty() => None,
        Some(Some(position)) if matches!(&draft.parts[position], Part::Call(call) if call.id.0.is_empty()) => {
            Some(position)
        }
        Some(Some(position)) if has_id(&draft.parts[position]) => Some(position),
        _ => draft.parts.iter().rposition(has_id),
    };
    // And with no id either, a name and fresh arguments after complete ones are all that is left to go by.
    let is_over = |call: &ToolCall| {
        !name.is_empty()
            && (id.is_empty() || arguments.starts_with('{'))
            && (name != call.name || !arguments.is_empty())
            && call.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok()
    };
    let position = position.filter(|position| !matches!(&draft.parts[*position], Part::Call(call) if is_over(call)));
    let position = position.unwrap_or_else(|| {
        draft.open(index, Part::Call(ToolCall::default()));
        draft.parts.len() - 1
    });
    let Part::Call(call) = &mut draft.parts[position] else { return };
    if call.id.0.is_empty() {
        call.id = CallId(id.into());
    }
    if call.name.is_empty() {
        call.name = name.into();
    }
    call.arguments.push_str(&arguments);
    // Gemini's signature, directly or through LiteLLM.
    for field in ["extra_content", "provider_specific_fields"].into_iter().filter(|field| !piece[field].is_null()) {
        call.native[field] = piece[field].clone();
    }
}

//! OpenAI's Responses, with nothing stored on the server.

use serde_json::{Value, json};

use super::catalogue::Reasoning;
use super::draft::{Draft, arguments_text};
use super::{
    Endpoint, Failure, Lenient, Message, Provenance, Request, Tuning, Wire, data_url, result_text, sendable_arguments,
};
use crate::protocol::{CallId, Image, Part, Stop, ToolCall, ToolResult, Usage};

pub struct Responses;

impl Wire for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn envelope(&self, request: &Request, tuning: Tuning, endpoint: &Endpoint) -> Value {
        let mut body = json!({
            "model": endpoint.model.name,
            "stream": true,
            "store": false,
            "prompt_cache_key": request.cache_key,
        });
        if endpoint.output_limit.is_some() {
            body["max_output_tokens"] = tuning.output_limit.into();
        }
        // A model that the catalogue lacks is likelier to reason than not.
        if endpoint.facts.reasoning != Reasoning::None || endpoint.facts.window.is_none() {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(effort) = &endpoint.effort {
            body["reasoning"]["effort"] = effort.as_str().into();
        }
        if tuning.reasoning_summaries && (endpoint.facts.reasoning != Reasoning::None || endpoint.effort.is_some()) {
            body["reasoning"]["summary"] = "auto".into();
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| {
                // Strict mode would make every optional argument required.
                json!({
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": false,
                })
            });
            body["tools"] = tools.collect();
        }
        body["instructions"] = request.system.into();
        body["input"] = json!([]);
        body
    }

    fn encode(&self, message: Message, _: &Endpoint) -> Vec<Value> {
        match message {
            Message::User(text, images) => {
                let content =
                    [json!({ "type": "input_text", "text": text })].into_iter().chain(images.iter().map(image_part));
                vec![json!({ "type": "message", "role": "user", "content": Value::from_iter(content) })]
            }
            Message::Results(results) => results.iter().map(result_item).collect(),
            Message::Assistant(reply, provenance) => {
                // With nothing stored, reasoning can be sent back only if it carries its own content. And an
                // item's id makes the server look for the reasoning that came with it, so they go together.
                let is_bare = |part: &Part| {
                    matches!(part, Part::Reasoning { native, .. }
                        if native["encrypted_content"].text().is_empty() && native["content"].items().is_empty())
                };
                let with_native = provenance != Provenance::Foreign && !reply.parts.iter().any(is_bare);
                // Reasoning that no item follows is rejected.
                let end = reply.parts.iter().rposition(|part| !matches!(part, Part::Reasoning { .. }));
                reply
                    .parts
                    .iter()
                    .take(end.map_or(0, |end| end + 1))
                    .filter_map(|part| reply_item(part, with_native))
                    .collect()
            }
        }
    }

    fn decode(&self, event: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let (index, delta, response) = (event["output_index"].as_u64(), event["delta"].text(), &event["response"]);
        match event["type"].text() {
            "response.output_item.added" => {
                if let Some(part) = part_of(&event["item"]) {
                    draft.open(index, part);
                }
            }
            "response.output_text.delta" | "response.refusal.delta" => draft.add_text(delta),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => _ = draft.add_reasoning(delta),
            "response.reasoning_summary_part.added" if event["summary_index"].count() > 0 => {
                draft.add_reasoning("\n\n");
            }
            "response.function_call_arguments.delta" => {
                if let Some(Part::Call(call)) = draft.at(index) {
                    call.arguments.push_str(delta);
                }
            }
            "response.output_item.done" => settle(draft, index, &event["item"]),
            "response.completed" | "response.incomplete" => {
                let output: Vec<_> = response["output"].items().iter().filter_map(part_of).collect();
                if !output.is_empty() {
                    draft.parts = output;
                }
                draft.usage = usage(&response["usage"]);
                draft.stop = Some(match response["incomplete_details"]["reason"].text() {
                    "" if event["type"] == "response.completed" => Stop::Finished,
                    "content_filter" => Stop::Refused,
                    _ => Stop::OutputLimit,
                });
                draft.ended = true;
            }
            "response.failed" => return Err(Failure::of_event(response)),
            kind if kind == "error" || !event["error"].is_null() => return Err(Failure::of_event(event)),
            _ => {}
        }
        Ok(())
    }
}

fn reply_item(part: &Part, with_native: bool) -> Option<Value> {
    let (mut item, native) = match part {
        Part::Reasoning { native, .. } => return with_native.then(|| native.clone()),
        Part::Text { text, .. } if text.trim().is_empty() => return None,
        Part::Text { text, native } => {
            let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
            (json!({ "type": "message", "role": "assistant", "status": "completed", "content": content }), native)
        }
        Part::Call(call) => {
            let arguments = if sendable_arguments(&call.arguments).is_empty() { "{}" } else { &call.arguments };
            (
                json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments }),
                &call.native,
            )
        }
    };
    for (field, value) in native.as_object().filter(|_| with_native).into_iter().flatten() {
        item[field] = value.clone();
    }
    Some(item)
}

fn image_part(image: &Image) -> Value {
    json!({ "type": "input_image", "image_url": data_url(image), "detail": "auto" })
}

fn result_item(result: &ToolResult) -> Value {
    let output = match &result.image {
        None => result_text(result).into(),
        Some(image) => json!([
            { "type": "input_text", "text": result_text(result) },
            image_part(image),
        ]),
    };
    json!({ "type": "function_call_output", "call_id": result.call, "output": output })
}

fn part_of(item: &Value) -> Option<Part> {
    let keep = |fields: &[&str]| -> Value {
        fields.iter().filter(|field| !item[field].is_null()).map(|field| (*field, item[field].clone())).collect()
    };
    let texts =
        |list: &str| item[list].items().iter().filter_map(|piece| piece["text"].as_str().or(piece["refusal"].as_str()));
    match item["type"].text() {
        "message" => Some(Part::Text { text: texts("content").collect(), native: keep(&["id", "phase"]) }),
        "reasoning" => Some(Part::Reasoning {
            text: texts("summary").chain(texts("content")).collect::<Vec<_>>().join("\n\n"),
            native: keep(&["type", "id", "summary", "content", "encrypted_content"]),
        }),
        "function_call" => Some(Part::Call(ToolCall {
            id: CallId(item["call_id"].text().into()),
            name: item["name"].text().into(),
            arguments: arguments_text(&item["arguments"]),
            native: keep(&["id"]),
        })),
        _ => None,
    }
}

/// A finished item replaces the part that was streamed for it. Not every server numbers its items.
fn settle(draft: &mut Draft, index: Option<u64>, item: &Value) {
    let Some(done) = part_of(item) else { return };
    let is_same = |part: &Part| match (part, &done) {
        (Part::Call(streamed), Part::Call(done)) => streamed.id == done.id,
        (Part::Text { native, .. }, Part::Text { .. }) | (Part::Reasoning { native, .. }, Part::Reasoning { .. }) => {
            native["id"].is_null() || native["id"] == item["id"]
        }
        _ => false,
    };
    match index.and_then(|index| draft.position(index)).or_else(|| draft.parts.iter().rposition(is_same)) {
        Some(position) => draft.parts[position] = done,
        None => draft.open(index, done),
    }
}

fn usage(usage: &Value) -> Usage {
    let details = &usage["input_tokens_details"];
    Usage {
        input: usage["input_tokens"].count(),
        cache_read: details["cached_tokens"].count(),
        cache_write: details["cache_write_tokens"].count(),
        output: usage["output_tokens"].count(),
        cost: usage["cost"].as_f64(),
    }
}

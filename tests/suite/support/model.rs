//! A scripted model on loopback. Like the real services, it rejects a history whose calls and results do not pair.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::wires;

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    /// On Chat Completions alone.
    pub reasoning: String,
    /// Text to send first, a piece at a time, until the sender is dropped. On Chat Completions alone.
    pub pieces: Option<Arc<Mutex<Receiver<String>>>>,
    /// Each call's tool and its arguments, which need not be JSON.
    pub calls: Vec<(String, String)>,
    /// Events to send in place of those for `text` and `calls`.
    pub events: Vec<Value>,
    /// An error's status and message.
    pub error: Option<(u16, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub at_output_limit: bool,
    /// Reported in place of a quarter of the request's size.
    pub input_tokens: Option<usize>,
    /// Send only this many events, then close the connection.
    pub cut_after: Option<usize>,
    /// Send only this many events, then say nothing.
    pub stall_after: Option<usize>,
    pub pace: Option<Pace>,
}

/// The text goes out so many characters to an event, with a pause after each event.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub characters: usize,
    pub pause: Duration,
}

/// The model's own work falls between these two, so none of it is in the time from an answer to the next arrival.
#[derive(Debug)]
#[allow(dead_code, reason = "only benchmarks take times")]
pub struct Times {
    /// When the request's last byte had been read.
    pub arrived: Instant,
    /// When the answer's last bytes were about to be written.
    pub answered: OnceLock<Instant>,
}

pub fn say(text: &str) -> Reply {
    Reply { text: text.into(), ..Reply::default() }
}

pub fn call(tool: &str, arguments: Value) -> Reply {
    Reply { calls: vec![(tool.into(), arguments.to_string())], ..Reply::default() }
}

pub fn task(arguments: Value) -> Reply {
    call("task", arguments)
}

pub fn agent(arguments: Value) -> Reply {
    call("agent", arguments)
}

/// A call of one of the rarer tools.
pub fn using(name: &str, arguments: Value) -> Reply {
    call("use", json!({ "name": name, "arguments": arguments }))
}

pub fn bash(command: &str) -> Reply {
    call("bash", json!({ "command": command }))
}

impl Reply {
    pub fn error(status: u16, message: &str) -> Self {
        Self { error: Some((status, message.into())), headers: vec![("retry-after", "0".into())], ..Self::default() }
    }

    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        Self { events: events.into_iter().collect(), ..Self::default() }
    }

    pub fn streamed() -> (Self, Sender<String>) {
        let (sender, pieces) = std::sync::mpsc::channel();
        (Self { pieces: Some(Arc::new(pieces.into())), ..Self::default() }, sender)
    }

    /// It is not sent until the sender is dropped.
    pub fn held(self) -> (Self, Sender<String>) {
        let (streamed, sender) = Self::streamed();
        (Self { pieces: streamed.pieces, ..self }, sender)
    }

    /// Both replies' calls, in one.
    pub fn and(mut self, other: Self) -> Self {
        self.calls.extend(other.calls);
        self
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST /v1/messages`.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub text: String,
    pub body: Value,
    pub times: Arc<Times>,
}

impl Request {
    pub fn messages(&self) -> &[Value] {
        self.body.get("messages").unwrap_or(&self.body["input"]).as_array().unwrap()
    }

    pub fn is_summary(&self) -> bool {
        self.body["tools"].is_null()
    }

    /// `("user" | "assistant" | "call" | "result", id, text)` in order, whatever the wire.
    pub fn history(&self) -> Vec<(&'static str, String, String)> {
        self.messages().iter().flat_map(wires::items).collect()
    }

    pub fn results(&self) -> Vec<String> {
        self.said_by("result")
    }

    pub fn said_by(&self, kind: &str) -> Vec<String> {
        self.history().into_iter().filter(|item| item.0 == kind).map(|item| item.2).collect()
    }

    /// What tells one agent's requests from another's.
    pub fn brief(&self) -> String {
        self.said_by("user").into_iter().next().unwrap_or_default()
    }

    pub fn replies_so_far(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    fn fault(&self, audience: Audience) -> Option<String> {
        let is_strict = audience == Audience::Suite;
        let mut waiting = Vec::new();
        for (kind, id, text) in self.history() {
            match kind {
                "call" if is_strict && serde_json::from_str::<serde_json::Map<_, _>>(&text).is_err() => {
                    return Some(format!("bad arguments {text}"));
                }
                "call" => waiting.push(id),
                "result" if !waiting.contains(&id) => return Some(format!("a result for the unknown call {id}")),
                "result" => waiting.retain(|waiting| *waiting != id),
                _ if is_strict && text.trim().is_empty() => return Some(format!("an empty {kind} message")),
                _ if !waiting.is_empty() && (is_strict || kind == "user") => break,
                _ => {}
            }
        }
        (!waiting.is_empty()).then(|| format!("calls without results: {waiting:?}"))
    }
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

#[derive(Clone, Copy, PartialEq)]
enum Audience {
    /// The model is as fussy as the fussiest server, and as terse as the tersest.
    Suite,
    /// It rejects only what every server does, and sends all that the vendors send.
    AnyAgent,
}

struct State {
    audience: Audience,
    script: Script,
    requests: Vec<Request>,
    faults: Vec<String>,
    pages: BTreeMap<String, Value>,
    busy: Duration,
}

#[derive(Clone)]
pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Model {
    /// Gives these replies in order, then says `ALL-DONE`.
    pub fn playing(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies: VecDeque<_> = replies.into_iter().collect();
        Self::answering(move |_| replies.pop_front().unwrap_or_else(|| say("ALL-DONE")))
    }

    /// Each agent plays the first part whose cue is in its brief, from wherever its history has got to.
    pub fn casting<const N: usize>(parts: [(&'static str, Vec<Reply>); N]) -> Self {
        Self::answering(move |request| {
            let part = parts.iter().find(|(cue, _)| request.brief().contains(cue));
            part.and_then(|(_, replies)| replies.get(request.replies_so_far()))
                .cloned()
                .unwrap_or_else(|| say("ALL-DONE"))
        })
    }

    pub fn answering(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (script, audience) = (Box::new(script), Audience::Suite);
        let (requests, faults, pages, busy) = Default::default();
        let state = State { audience, script, requests, faults, pages, busy };
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::new(Mutex::new(state)) };
        let server = model.clone();
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let server = server.clone();
                connection.set_nodelay(true).ok();
                std::thread::spawn(move || serve_connection(&server, connection));
            }
        });
        model
    }

    /// Fit for other agents than kitty. It keeps no requests, because those of a long run take gigabytes.
    #[allow(dead_code, reason = "only benchmarks run other agents against it")]
    pub fn for_any_agent(self) -> Self {
        self.state.lock().unwrap().audience = Audience::AnyAgent;
        self
    }

    /// Also answers `line`, such as `GET /props`, with this JSON.
    pub fn with_page(self, line: &str, page: Value) -> Self {
        self.state.lock().unwrap().pages.insert(line.into(), page);
        self
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Those of the agent whose brief has this cue.
    pub fn requests_of(&self, cue: &str) -> Vec<Request> {
        let state = self.state.lock().unwrap();
        state.requests.iter().filter(|request| request.brief().contains(cue)).cloned().collect()
    }

    #[track_caller]
    pub fn last_of(&self, cue: &str) -> Request {
        self.requests_of(cue).pop().expect("that agent made no request")
    }

    pub fn count(&self) -> usize {
        self.state.lock().unwrap().requests.len()
    }

    /// How long its answers have taken it, in all.
    #[allow(dead_code, reason = "only benchmarks take times")]
    pub fn busy(&self) -> Duration {
        self.state.lock().unwrap().busy
    }

    #[track_caller]
    pub fn last(&self) -> Request {
        self.state.lock().unwrap().requests.last().expect("the model got no request").clone()
    }

    /// What was wrong with each history that it rejected.
    pub fn faults(&self) -> Vec<String> {
        self.state.lock().unwrap().faults.clone()
    }

    #[track_caller]
    pub fn assert_histories_were_sound(&self) {
        assert_eq!(self.faults(), [""; 0]);
    }

    fn answer(&self, request: &Request) -> Reply {
        let mut state = self.state.lock().unwrap();
        if let Some(fault) = request.fault(state.audience) {
            state.faults.push(fault.clone());
            return Reply::error(400, &fault);
        }
        if state.audience == Audience::Suite {
            state.requests.push(request.clone());
        }
        (state.script)(request)
    }
}

/// Returns when the client hangs up.
pub fn serve_connection(model: &Model, connection: impl Read + Write) -> Option<()> {
    let (mut connection, mut buffer) = (BufReader::new(connection), Vec::new());
    loop {
        let request = read_request(&mut connection, &mut buffer)?;
        let out = connection.get_mut();
        let path = request.line.split('?').next()?;
        let Some(wire) = ["completions", "responses", "messages"].into_iter().find(|wire| path.ends_with(wire)) else {
            let pages = model.state.lock().unwrap().pages.clone();
            let page = pages.get(&request.line).or(pages.get(path)).cloned();
            send_json(out, if page.is_some() { 200 } else { 404 }, &[], &page.unwrap_or_default())?;
            continue;
        };
        let reply = model.answer(&request);
        if let Some((status, message)) = &reply.error {
            send_json(out, *status, &reply.headers, &json!({ "error": { "message": message } }))?;
            continue;
        }
        let in_full = model.state.lock().unwrap().audience == Audience::AnyAgent;
        let events = wires::events(wire, &reply, reply.input_tokens.unwrap_or(request.text.len() / 4), in_full);
        // Freeing a long history takes time, which must not hold up the reading of the next request.
        let times = request.times.clone();
        drop(request);
        let mut response =
            String::from("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
        let chunk = |data: &str| {
            let kind = serde_json::from_str::<Value>(data)
                .ok()
                .and_then(|data| Some(format!("event: {}\n", data["type"].as_str()?)));
            let event = format!("{}data: {data}\n\n", kind.unwrap_or_default());
            format!("{:x}\r\n{event}\r\n", event.len())
        };
        while let Some(piece) = reply.pieces.as_ref().and_then(|pieces| pieces.lock().unwrap().recv().ok()) {
            let event = json!({ "choices": [{ "index": 0, "delta": { "content": piece } }] }).to_string();
            out.write_all((std::mem::take(&mut response) + &chunk(&event)).as_bytes()).ok()?;
        }
        for event in events.iter().take(reply.cut_after.or(reply.stall_after).unwrap_or(usize::MAX)) {
            response += &chunk(event);
            if let Some(pace) = reply.pace {
                out.write_all(std::mem::take(&mut response).as_bytes()).ok()?;
                std::thread::sleep(pace.pause);
            }
        }
        if reply.cut_after.or(reply.stall_after).is_none() {
            response += "0\r\n\r\n";
        }
        model.state.lock().unwrap().busy += *times.answered.get_or_init(Instant::now) - times.arrived;
        out.write_all(response.as_bytes()).ok()?;
        if reply.cut_after.is_some() {
            return None;
        }
    }
}

/// The buffer is used again, because the page faults of a fresh one would count as the agent's time.
fn read_request(connection: &mut impl BufRead, buffer: &mut Vec<u8>) -> Option<Request> {
    let mut lines = connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?.rsplit_once(' ')?.0.to_owned();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
    let mut length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    if buffer.len() < length {
        *buffer = vec![0; 2 * length];
    }
    connection.read_exact(&mut buffer[..length]).ok()?;
    if headers.get("transfer-encoding").is_some_and(|coding| coding == "chunked") {
        *buffer = read_chunks(connection)?;
        length = buffer.len();
    }
    let times = Arc::new(Times { arrived: Instant::now(), answered: OnceLock::new() });
    // A client that was killed in the middle of its headers has sent no request.
    (length > 0 || !line.starts_with("POST")).then_some(())?;
    let text = str::from_utf8(&buffer[..length]).unwrap().to_owned();
    Some(Request { line, headers, body: serde_json::from_str(&text).unwrap_or_default(), text, times })
}

fn read_chunks(connection: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let size = u64::from_str_radix(&connection.lines().next()?.ok()?, 16).ok()?;
        connection.take(size).read_to_end(&mut body).ok()?;
        connection.lines().next()?.ok()?;
        if size == 0 {
            return Some(body);
        }
    }
}

fn send_json(out: &mut impl Write, status: u16, headers: &[(&str, String)], body: &Value) -> Option<()> {
    let (body, headers) =
        (body.to_string(), headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect::<String>());
    let head = format!("HTTP/1.1 {status} -\r\ncontent-type: application/json\r\ncontent-length: {}\r\n", body.len());
    out.write_all(format!("{head}{headers}\r\n{body}").as_bytes()).ok()
}

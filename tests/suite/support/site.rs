use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// A web server on loopback. Its script gets each request's text, and gives a status, any headers, an empty line and a body.
/// A body that is not text starts with `base64:`.
pub struct Site {
    pub url: String,
    pub grant: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn new(script: impl Fn(&str) -> String + Send + 'static) -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (address, seen) = (listener.local_addr().unwrap(), requests.clone());
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let mut reader = BufReader::new(&connection);
                let head =
                    Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
                let mut body = vec![
                    0;
                    head.iter()
                        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
                        .unwrap_or(0)
                ];
                // A client can hang up on a request that it no longer wants.
                if head.is_empty() || reader.read_exact(&mut body).is_err() {
                    continue;
                }
                let request = format!("{}\n\n{}", head.join("\n"), String::from_utf8(body).unwrap());
                let answer = script(&request);
                seen.lock().unwrap().push(request);
                let (head, body) = answer.split_once("\n\n").unwrap();
                let body = body.strip_prefix("base64:").map_or(body.into(), |bytes| STANDARD.decode(bytes).unwrap());
                let head = format!(
                    "HTTP/1.1 {}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                    head.replace('\n', "\r\n"),
                    body.len()
                );
                (&connection).write_all(&[head.as_bytes(), &body].concat()).ok();
            }
        });
        Self { url: format!("http://{address}"), grant: format!("--allow=port:{}", address.port()), requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    #[allow(dead_code, reason = "only benchmarks have too much to look through again")]
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut *self.requests.lock().unwrap())
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }
}

pub fn path_of(request: &str) -> &str {
    request.split(' ').nth(1).unwrap()
}

pub fn body_of(request: &str) -> Value {
    serde_json::from_str(request.split_once("\n\n").unwrap().1).unwrap_or_default()
}

//! A scripted model server on loopback.

use super::{Value, eventually, json};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, OnceLock};

/// Marks for the requests of an external agent.
pub const ANY_TURN: &str = "any turn";
pub const ANY_REQUEST: &str = "any request";

#[derive(Clone)]
pub enum Step {
    Text(String),
    Thinking(String),
    Call(&'static str, Value),
    Wait(Gate),
    /// One HTTP chunk of a stream that the test writes itself.
    Raw(Vec<u8>),
    /// The whole response: a status, header lines and a body.
    Status(u16, &'static str, String),
    HangUp,
    Reset,
}

pub fn text(text: &str) -> Step {
    Step::Text(text.into())
}

pub fn call(name: &'static str, arguments: Value) -> Step {
    Step::Call(name, arguments)
}

pub fn bash(command: &str) -> Step {
    call("bash", json!({"command": command}))
}

pub fn write(path: &str, content: &str) -> Step {
    call("write", json!({"path": path, "content": content}))
}

pub fn edit(path: &str, old: &str, new: &str) -> Step {
    call("edit", json!({"path": path, "old_string": old, "new_string": new}))
}

pub fn delegate(task: &str) -> Step {
    call("delegate", json!({"task": task}))
}

/// A call of a tool behind the door.
pub fn uses(name: &str, arguments: Value) -> Step {
    call("use", json!({"name": name, "arguments": arguments}))
}

pub fn event(data: Value) -> Step {
    Step::Raw(format!("data: {data}\n\n").into())
}

pub fn delta(delta: Value) -> Step {
    event(json!({"choices": [{"index": 0, "delta": delta}]}))
}

pub fn finish(reason: &str) -> Step {
    event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

/// A whole reply that reports this usage.
pub fn billed(usage: Value) -> Vec<Step> {
    vec![delta(json!({"content": "Done."})), finish("stop"), event(json!({"choices": [], "usage": usage}))]
}

/// Holds a reply until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<OnceLock<()>>);

impl Gate {
    pub fn wait(&self) -> Step {
        Step::Wait(self.clone())
    }

    pub fn open(&self) {
        self.0.get_or_init(|| ());
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub head: String,
    pub body: Value,
}

impl Request {
    pub fn messages(&self, role: &str) -> Vec<&Value> {
        self.body["messages"].as_array().into_iter().flatten().filter(|message| message["role"] == role).collect()
    }

    /// The tool results of a Chat Completions request.
    pub fn results(&self) -> Vec<String> {
        self.messages("tool").iter().map(|message| message["content"].as_str().unwrap().into()).collect()
    }

    pub fn last_said(&self) -> String {
        self.messages("user").last().map(|message| message["content"].to_string()).unwrap_or_default()
    }

    pub fn opens_with(&self, mark: &str) -> bool {
        if mark == ANY_REQUEST {
            return self.head.starts_with("POST");
        }
        if mark == ANY_TURN {
            // Agents also ask for titles and the like. Only codex offers tools with those, and it gives a schema.
            let body = self.body.to_string();
            let has_tools = self.body["tools"][0].is_object() || body.contains("\"additional_tools\"");
            return has_tools && !body.contains("\"type\":\"json_schema\"") && !self.head.contains("count_tokens");
        }
        self.messages("user").first().is_some_and(|first| first.to_string().contains(mark))
    }
}

#[derive(Default)]
struct State {
    scripts: Vec<(String, VecDeque<Vec<Step>>)>,
    requests: Vec<Request>,
    respond: Option<Respond>,
}

type Respond = Box<dyn FnMut(&Request) -> Vec<Step> + Send>;

pub struct Model {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = model.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        model
    }

    /// Replies, in order, to a conversation whose first message holds `mark`, or to the `model NAME`. After the last comes "Done."
    pub fn script(&self, mark: &str, replies: impl IntoIterator<Item = Vec<Step>>) {
        self.state.lock().unwrap().scripts.insert(0, (mark.into(), replies.into_iter().collect()));
    }

    /// Makes the replies for which there is no script.
    pub fn respond(&self, respond: impl FnMut(&Request) -> Vec<Step> + Send + 'static) {
        self.state.lock().unwrap().respond = Some(Box::new(respond));
    }

    pub fn requests(&self, mark: &str) -> Vec<Request> {
        self.state.lock().unwrap().requests.iter().filter(|request| request.opens_with(mark)).cloned().collect()
    }

    /// All since the last time.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    pub fn last(&self, mark: &str) -> Request {
        self.requests(mark).pop().expect("a request was made")
    }

    /// The Nth request of a conversation, from 1, once it has come.
    #[track_caller]
    pub fn await_request(&self, mark: &str, number: usize) -> Request {
        eventually(|| self.requests(mark).len() >= number, || format!("request {number} of {mark:?} never came"));
        self.requests(mark).swap_remove(number - 1)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut head) = (BufReader::new(stream.try_clone()?), String::new());
    while reader.read_line(&mut head)? > 2 {}
    if !head.ends_with("\r\n\r\n") {
        return Ok(());
    }
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let request = Request { head, body: serde_json::from_slice(&body).unwrap_or_default() };
    let reply = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let is_for = |mark: &str| {
            request.opens_with(mark)
                || mark.strip_prefix("model ") == request.body["model"].as_str().or(Some(""))
                || request
                    .head
                    .strip_prefix(&format!("GET {mark}"))
                    .is_some_and(|rest| rest.starts_with([' ', '?', '&']))
        };
        let script = state.scripts.iter_mut().find(|(mark, _)| is_for(mark));
        let scripted = script.and_then(|(_, replies)| replies.pop_front());
        scripted.or_else(|| Some(state.respond.as_mut()?(&request))).unwrap_or_else(|| vec![text("Done.")])
    };
    if let [Step::Status(status, headers, body)] = &reply[..] {
        let kind = if headers.contains("content-type") { "" } else { "content-type: application/json\r\n" };
        return write!(
            stream,
            "HTTP/1.1 {status} X\r\n{kind}connection: close\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        );
    }
    // Node takes a reset for the announced end.
    let close = if reply.iter().any(|step| matches!(step, Step::Reset)) { "" } else { "connection: close\r\n" };
    write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n{close}transfer-encoding: chunked\r\n\r\n")?;
    let is_raw = reply.iter().any(|step| matches!(step, Step::Raw(_)));
    for step in if is_raw { reply } else { super::dialects::encode(&request.head, reply) } {
        match step {
            Step::Raw(bytes) => {
                stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), &bytes, b"\r\n"].concat())?
            }
            Step::Wait(gate) => *gate.0.wait(),
            Step::Reset => return Ok(rustix::net::sockopt::set_socket_linger(&stream, Some(Default::default()))?),
            _ => return Ok(()),
        }
    }
    stream.write_all(b"0\r\n\r\n")
}

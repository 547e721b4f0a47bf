//! A stand-in for Hugging Face on loopback, with one repository. It sends each download on to another host name, as the real one does.

use super::json;
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Shelves {
    pub files: Vec<(String, Vec<u8>)>,
    /// It hangs up at this offset of any file.
    pub breaks_at: Option<usize>,
    pub corrupts: bool,
    pub heads: Vec<String>,
}

pub struct Hub {
    pub url: String,
    pub shelves: Arc<Mutex<Shelves>>,
}

impl Hub {
    pub fn start(repository: &'static str, files: &[(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let files = files.iter().map(|(path, bytes)| (path.to_string(), bytes.to_vec())).collect();
        let shelves = Arc::new(Mutex::new(Shelves { files, ..Shelves::default() }));
        let hub = Self { url: format!("http://{}", listener.local_addr().unwrap()), shelves: shelves.clone() };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| drop(answer(it, repository, &mut shelves.lock().unwrap())))
        });
        hub
    }
}

fn answer(mut stream: TcpStream, repository: &str, shelves: &mut Shelves) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (head, port) = (Vec::from_iter(lines).join("\n"), stream.local_addr()?.port());
    shelves.heads.push(head.clone());
    let path = head.split(' ').nth(1).unwrap_or_default();
    let mut send = |status: &str, length: usize, body: &[u8]| {
        write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n")?;
        stream.write_all(body)
    };
    if path.starts_with(&format!("/api/models/{repository}/tree/main")) {
        let entry = |(path, bytes): &(String, Vec<u8>)| {
            let oid = hex::encode(Sha256::digest(bytes));
            json!({"type": "file", "path": path, "size": bytes.len(), "oid": oid[..40], "lfs": {"oid": oid}})
        };
        // One file a page.
        let page = path.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
        let body = json!(Vec::from_iter(shelves.files.get(page).map(entry))).to_string();
        let link = format!("\r\nlink: <http://localhost:{port}/elsewhere?cursor={}>; rel=\"next\"", page + 1);
        send(&format!("200 OK{}", if page + 1 < shelves.files.len() { &link } else { "" }), body.len(), body.as_bytes())
    } else if let Some(file) = path.strip_prefix(&format!("/{repository}/resolve/main/")) {
        send(&format!("302 Found\r\nlocation: http://localhost:{port}/store/{file}"), 0, b"")
    } else if let Some((_, bytes)) = shelves.files.iter().find(|(name, _)| path.strip_prefix("/store/") == Some(name)) {
        let from =
            head.split_once("range: bytes=").map_or(0, |(_, range)| range.split('-').next().unwrap().parse().unwrap());
        let mut body = bytes[from..shelves.breaks_at.unwrap_or(usize::MAX).clamp(from, bytes.len())].to_vec();
        body.last_mut().filter(|_| shelves.corrupts).into_iter().for_each(|byte| *byte ^= 1);
        send(if from > 0 { "206 Partial Content" } else { "200 OK" }, bytes.len() - from, &body)
    } else {
        send("404 Not Found", 0, b"")
    }
}

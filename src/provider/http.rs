//! The connections to model servers, and the framing of their streams.

use super::Fault;
use crate::config::{Api, Silence};
use crate::protocol::{Context, Error, Result};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use std::sync::OnceLock;
use std::time::Duration;
use tokio_util::codec::{FramedRead, LinesCodec};

/// A model may think this long without a sign of progress, unless its provider's table says otherwise.
pub const SILENCE: Duration = Duration::from_secs(600);
const LARGEST_REPLY: usize = 64 << 20;

/// The data of each event.
pub fn events(response: reqwest::Response, api: Api) -> BoxStream<'static, Result<String, Fault>> {
    let mut received = 0;
    let bytes = response.bytes_stream().map(move |chunk| {
        received += chunk.as_ref().map_or(0, |chunk| chunk.len());
        if received > LARGEST_REPLY {
            Err(std::io::Error::other("it is over 64 MiB"))
        } else {
            chunk.map_err(std::io::Error::other)
        }
    });
    let broken = |error: &(dyn std::error::Error + 'static)| Fault::Broken(Fault::from_transport(error));
    match api {
        Api::Ollama => FramedRead::new(tokio_util::io::StreamReader::new(bytes), LinesCodec::new())
            .map_err(move |it| broken(&it))
            .boxed(),
        _ => sse_stream::SseByteStream::new(bytes)
            .map_ok(|event| event.data.unwrap_or_default())
            .map_err(move |it| broken(&it))
            .boxed(),
    }
}

pub async fn body(response: reqwest::Response) -> Result<Vec<u8>> {
    body_within(response, LARGEST_REPLY >> 20).await
}

pub async fn body_within(mut response: reqwest::Response, mib: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    read_into(&mut body, &mut response, mib).await.map(|()| body)
}

async fn read_into(body: &mut Vec<u8>, response: &mut reqwest::Response, mib: usize) -> Result<()> {
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend(chunk);
        if body.len() > mib << 20 {
            return Err(Error::new(format!("the answer is over {mib} MiB")));
        }
    }
    Ok(())
}

/// Without the address, which may be a secret.
pub fn broken(error: reqwest::Error) -> Error {
    Error::new(Fault::from_transport(&error.without_url()))
}

pub async fn refusal(mut response: reqwest::Response) -> Fault {
    let mut body = Vec::new();
    // What came before a break may still give the reason.
    read_into(&mut body, &mut response, 1).await.ok();
    Fault::from_response(response.status().as_u16(), response.headers(), &String::from_utf8_lossy(&body))
}

/// All tasks share their connections.
pub fn client(url: &reqwest::Url) -> Result<reqwest::Client> {
    static CLIENTS: [OnceLock<Result<reqwest::Client>>; 4] = [const { OnceLock::new() }; 4];
    let build = || builder(url).build().context(|| "cannot set up HTTP");
    CLIENTS[usize::from(url.scheme() == "https") * 2 + usize::from(is_local(url))].get_or_init(build).clone()
}

pub fn builder(url: &reqwest::Url) -> reqwest::ClientBuilder {
    // A redirect would carry the key to wherever it points.
    let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder = builder
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(Silence::LONGEST.into()))
        .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")));
    if url.scheme() != "https" {
        // Loading the system's certificates takes longer than a local reply.
        builder = builder.tls_certs_only([]);
    }
    if is_local(url) { builder.no_proxy() } else { builder }
}

fn is_local(url: &reqwest::Url) -> bool {
    let address = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok());
    url.host_str() == Some("localhost") || address.is_some_and(|it| it.is_loopback() || it.is_unspecified())
}

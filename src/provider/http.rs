//! The connections to model servers, and the framing of their streams.

use super::Fault;
use crate::config::Api;
use crate::protocol::{Context, Result};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use std::sync::OnceLock;
use std::time::Duration;
use tokio_util::codec::{FramedRead, LinesCodec};

/// A model may think this long without a sign of progress, unless its provider's table says otherwise.
pub const SILENCE: Duration = Duration::from_secs(600);
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);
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

pub async fn body(mut response: reqwest::Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > LARGEST_REPLY {
            return Err(crate::protocol::Error::new("the answer is over 64 MiB"));
        }
    }
    Ok(body)
}

pub async fn refusal(mut response: reqwest::Response) -> Fault {
    let mut body = Vec::new();
    while body.len() < 1 << 16
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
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
        .read_timeout(LONGEST_SILENCE)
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

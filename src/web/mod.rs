//! Outside services other than models. Nothing here asks for permission: callers do that first.

pub mod github;
pub mod mcp;
pub mod notify;
pub mod page;
pub mod search;
pub mod weather;

pub use reqwest::Url;

use crate::protocol::{Context, Error, Result, text};
use crate::provider::http;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_MIB: usize = 8;

/// Only http and https. Its error never repeats the address, which may be a secret.
pub fn url(address: &str) -> Result<Url> {
    let url = Url::parse(address.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| Error::new("the address must be a whole one that begins with http:// or https://"))
}

/// `path` goes below `base`, a setting.
fn request(method: Method, base: &str, path: &str, query: &[(&str, &str)]) -> Result<RequestBuilder> {
    let mut url =
        url(&format!("{}{path}", base.trim_end_matches('/'))).context(|| "a setting of this service is wrong")?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    Ok(http::client(&url)?.request(method, url))
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header("content-type", "application/json").body(body.to_string())
}

async fn send(request: RequestBuilder) -> Result<Response> {
    request.timeout(PATIENCE).send().await.map_err(http::broken)
}

async fn body(response: Response) -> Result<Vec<u8>> {
    http::body_within(response, LARGEST_MIB).await
}

/// The body of a success.
async fn accepted(response: Response) -> Result<Vec<u8>> {
    let (status, bytes) = (response.status(), body(response).await?);
    if status.is_success() {
        return Ok(bytes);
    }
    let said = Vec::from_iter(String::from_utf8_lossy(&bytes).split_whitespace().take(100)).join(" ");
    Err(Error::new(format!("it answered {status} {}", text::headline(&said, 400)).trim_end()))
}

async fn json(request: RequestBuilder) -> Result<Value> {
    let bytes = accepted(send(request).await?).await?;
    serde_json::from_slice(&bytes).map_err(|_| Error::new("its answer is not JSON"))
}

/// Empty for anything but a string.
fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

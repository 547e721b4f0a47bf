//! MCP's streamable HTTP, on Muster's own connections.

use super::{http, url};
use crate::protocol::{Error, Result};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransport, StreamableHttpClientTransportConfig};

pub fn transport(
    address: &str,
    headers: Vec<(String, String)>,
) -> Result<StreamableHttpClientTransport<reqwest::Client>> {
    let header = |(name, value): (String, String)| {
        name.parse().ok().zip(value.parse().ok()).ok_or_else(|| Error::new(format!("the header {name} is malformed")))
    };
    let (url, headers) = (url(address)?, headers.into_iter().map(header).collect::<Result<_>>()?);
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    Ok(StreamableHttpClientTransport::with_client(http::client(&url)?, config))
}

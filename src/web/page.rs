//! Fetches a page, one hop at a time, so that each can be approved.

use super::{Url, accepted, http, send};
use crate::protocol::{Error, Result};
use std::net::{IpAddr, SocketAddr};

/// An address, and the only hosts that a request for it will go to. A second look-up could give others.
pub struct Target {
    url: Url,
    hosts: Vec<SocketAddr>,
}

pub enum Hop {
    Redirect(Url),
    Text(String),
    Html(String),
}

impl Target {
    /// Behind a proxy a name may resolve only there, so that finding none is no error yet.
    pub async fn resolve(url: Url) -> Self {
        let place =
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        Self { hosts: tokio::net::lookup_host(place).await.into_iter().flatten().collect(), url }
    }

    pub fn private_address(&self) -> Option<IpAddr> {
        self.hosts.iter().map(SocketAddr::ip).find(|address| is_private(*address))
    }

    pub async fn get(self) -> Result<Hop> {
        let Self { url, hosts } = self;
        let client = http::builder(&url).resolve_to_addrs(url.host_str().unwrap_or_default(), &hosts).build()?;
        let request = client.get(url.clone()).header("accept", "text/markdown, text/html;q=0.9, */*;q=0.8");
        let response = send(request).await.map_err(|error| match hosts[..] {
            [] => Error::new(format!("its name was not found ({error})")),
            _ => error,
        })?;
        let header =
            |name| response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        if let Some(location) = header("location").filter(|_| response.status().is_redirection()) {
            return super::url(url.join(&location)?.as_str()).map(Hop::Redirect);
        }
        let kind = header("content-type").unwrap_or_default().to_lowercase();
        if !(kind.is_empty()
            || kind.starts_with("text/")
            || ["json", "xml", "javascript", "yaml", "toml"].iter().any(|it| kind.contains(it)))
        {
            return Err(Error::new(format!("it is {kind}, and no text")));
        }
        let bytes = accepted(response).await?;
        // HTML may name its encoding in the header, or in its first kilobyte.
        let declared = format!(
            "{kind} {}",
            if kind.contains("html") { String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]) } else { "".into() }
        );
        let label = pattern!(r#"(?i)charset=["']?([\w-]+)"#).captures(&declared);
        let encoding =
            label.and_then(|found| encoding_rs::Encoding::for_label(found[1].as_bytes())).unwrap_or(encoding_rs::UTF_8);
        let text = encoding.decode(&bytes).0.into();
        Ok(if kind.contains("html") { Hop::Html(text) } else { Hop::Text(text) })
    }
}

/// Whatever is not on the public internet, by IANA's registries of special addresses.
fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(it) => {
            let is_special =
                matches!(it.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            is_special || it.is_private() || it.is_loopback() || it.is_link_local()
        }
        IpAddr::V6(it) => match it.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_private(std::net::Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_are_told_apart() {
        let is_private = |address: &str| super::is_private(address.parse().unwrap());
        let private = "127.0.0.2 0.0.0.0 10.1.1.1 172.31.0.1 192.168.0.1 169.254.1.1 100.100.1.1 :: ::1 fd00::1 fe80::1 \
                       ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        private.split(' ').for_each(|address| assert!(is_private(address), "{address}"));
        "172.32.0.1 100.128.0.1 93.184.216.34 2606:4700::1 64:ff9b::5db8:d822"
            .split(' ')
            .for_each(|it| assert!(!is_private(it), "{it}"));
    }
}

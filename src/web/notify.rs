//! Messages to a chat's webhook. Their text pings nobody.

use super::{accepted, http, send, url, with_json};
use crate::config::{self, Channel, Messenger};
use crate::protocol::{Error, Result};
use serde_json::json;
use std::time::Duration;

const LONGEST_WAIT: f64 = 10.0;

/// Only a refusal for rate is tried again, once: after anything else the message may have arrived.
pub async fn post(channel: &Channel, text: &str) -> Result<()> {
    let address = channel.url_env.as_deref().and_then(config::variable).or(channel.url.clone());
    let lacking = || Error::new(format!("{} is not set", channel.url_env.as_deref().unwrap_or("its url or url_env")));
    let url = url(&address.ok_or_else(lacking)?)?;
    let usual = match url.host_str() {
        Some("hooks.slack.com") => Some(Messenger::Slack),
        Some("discord.com" | "discordapp.com") => Some(Messenger::Discord),
        Some("chat.googleapis.com") => Some(Messenger::GoogleChat),
        _ => None,
    };
    let unknown = || Error::new("its service is not set").hint("That is slack, discord or google-chat.");
    let (body, size, limit) = match channel.service.or(usual).ok_or_else(unknown)? {
        Messenger::Slack => {
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            (json!({"text": text}), text.chars().count(), 40_000)
        }
        Messenger::Discord => {
            (json!({"content": text, "allowed_mentions": {"parse": []}}), text.encode_utf16().count(), 2000)
        }
        // It has no escape and no switch, and every mention begins with this sign.
        Messenger::GoogleChat => {
            let body = json!({"text": text.replace('<', "‹")});
            let size = body.to_string().len();
            (body, size, 32_000)
        }
    };
    if size > limit || text.trim().is_empty() {
        return Err(Error::new(format!("the message's size is {size}, and the service takes 1 to {limit}")));
    }
    let post = async || send(with_json(http::client(&url)?.post(url.clone()), &body)).await;
    let mut response = post().await?;
    let wait = response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(1.0);
    if response.status() == 429 && (0.0..=LONGEST_WAIT).contains(&wait) {
        tokio::time::sleep(Duration::from_secs_f64(wait)).await;
        response = post().await?;
    }
    let secrets =
        url.path_segments().into_iter().flatten().map(Into::into).chain(url.query_pairs().map(|(_, value)| value));
    let secrets = Vec::from_iter(secrets.filter(|part| part.len() >= 8));
    let hide = |error: Error| {
        Error::new(secrets.iter().fold(error.message, |message, secret| message.replace(&**secret, "[secret]")))
    };
    accepted(response).await.map(drop).map_err(hide)
}

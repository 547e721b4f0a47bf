//! Why an attempt failed, whether another is worth making, and what to tell the user if not.

use super::Model;
use crate::config::{Api, KeySource};
use crate::protocol::{Error, ErrorKind, text};
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::time::{Duration, SystemTime};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "request_too_large",
    "exceeds the maximum number of tokens",
    "maximum context length",
    "reduce the length of the messages",
    "exceed_context_size_error",
    "exceeds the available context size",
    "longer than the context length",
];

pub const OVERFLOW_HINT: &str = "Start a new task, or switch this one to a model with a larger window.";

#[derive(Debug)]
pub enum Fault {
    Unreachable(String),
    /// The reply began, and did not end properly.
    Broken(String),
    Reported(Report),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Short,
    /// Work is under way, and should survive a few minutes without the server. No such attempt is billed.
    Long,
}

#[derive(Debug, Default)]
pub struct Report {
    /// The HTTP status, or what an error inside a stream amounts to.
    status: u16,
    message: String,
    /// The whole error object in lower case, to look for codes in.
    raw: String,
    pub is_in_stream: bool,
    retry_after: Option<Duration>,
    should_retry: Option<bool>,
}

impl Fault {
    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let seconds = |name: &str, scale: f64| {
            Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * scale).ok()
        };
        let date = || {
            Some(
                httpdate::parse_http_date(header("retry-after")?)
                    .ok()?
                    .duration_since(SystemTime::now())
                    .unwrap_or_default(),
            )
        };
        let parsed: Value = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
        // Gemini's way.
        let in_body = || {
            let details = parsed.get(0).unwrap_or(&parsed)["error"]["details"].as_array()?;
            Duration::try_from_secs_f64(
                details.iter().find_map(|it| it["retryDelay"].as_str()?.strip_suffix('s')?.parse().ok())?,
            )
            .ok()
        };
        // Its way to refuse a key, too.
        let status = if body.contains("API_KEY_INVALID") { 401 } else { status };
        Self::Reported(Report {
            status,
            retry_after: seconds("retry-after-ms", 0.001)
                .or_else(|| seconds("retry-after", 1.0))
                .or_else(date)
                .or_else(in_body),
            should_retry: header("x-should-retry").and_then(|value| value.parse().ok()),
            ..Report::of(&parsed)
        })
    }

    pub fn in_stream(error: &Value) -> Self {
        let report = Report::of(error);
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let kinds = [
            ("authentication", 401),
            ("permission", 403),
            ("not_found", 404),
            ("invalid_request", 400),
            ("rate_limit", 429),
        ];
        let by_kind = kinds.iter().find(|(kind, _)| report.raw.contains(kind)).map(|(_, status)| *status);
        let status =
            code.and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code)).or(by_kind);
        Self::Reported(Report { status: status.unwrap_or(500), is_in_stream: true, ..report })
    }

    pub fn from_transport(error: &(dyn std::error::Error + 'static)) -> String {
        let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        root.to_string()
    }

    /// Signed thinking no longer matches the history in front of it.
    pub fn is_unbound_thinking(&self) -> bool {
        matches!(self, Self::Reported(report) if report.raw.contains("bound to a different conversation"))
    }

    /// The model takes none.
    pub fn is_about_images(&self) -> bool {
        let has = |raw: &str, signs: &[&str]| signs.iter().any(|sign| raw.contains(sign));
        matches!(self, Self::Reported(Report { raw, is_in_stream: false, .. })
            if has(raw, &["image", "multimodal"]) && has(raw, &["not support", "only supported", "no endpoints", "not a multimodal", "unknown variant"]))
    }

    /// How long to wait before the next attempt, after `attempts` have failed.
    pub fn retry_in(&self, attempts: u32, patience: Patience) -> Option<Duration> {
        let (is_outage, most, asked) = match self {
            Self::Unreachable(_) => (true, 3, None),
            Self::Broken(_) => (false, 3, None),
            Self::Reported(report) => {
                let passes = matches!(report.status, 408 | 409 | 429 | 500..)
                    && !report.is_overflow()
                    && !report.is_out_of_credit();
                report.should_retry.unwrap_or(passes).then_some(())?;
                (matches!(report.status, 502 | 503 | 529) && !report.is_in_stream, 5, report.retry_after)
            }
        };
        let backoff = Duration::from_millis(250 << attempts).min(LONGEST_WAIT).mul_f64(1.0 - fastrand::f64() / 4.0);
        let wait = Some(asked.unwrap_or(backoff)).filter(|wait| *wait <= LONGEST_WAIT)?;
        let outlasts = is_outage && patience == Patience::Long && attempts < 11;
        if attempts < most { Some(wait) } else { outlasts.then(|| wait.max(backoff)) }
    }

    pub fn describe(&self, model: &Model) -> String {
        match self {
            Self::Unreachable(why) => format!("cannot reach {}: {why}", model.host()),
            Self::Broken(why) => format!("the reply from {} broke off: {why}", model.name),
            Self::Reported(report) if report.is_in_stream => {
                format!("{} failed in mid-reply: {}", model.name, report.message)
            }
            Self::Reported(report) => format!("{} answered {}: {}", model.name, report.status, report.message),
        }
    }

    pub fn into_error(self, model: &Model) -> Error {
        let provider = &model.provider;
        let hint = match &self {
            Self::Unreachable(_) => format!("Check that the server is up, and providers.{provider}.base_url."),
            Self::Broken(_) => "Try again.".into(),
            Self::Reported(report) => match (report.status, report.retry_after) {
                _ if report.is_overflow() => OVERFLOW_HINT.into(),
                _ if report.is_out_of_credit() => {
                    "The account is out of credit. Top it up, or choose another model.".into()
                }
                (401 | 403, _) => match KeySource::of(&model.access) {
                    KeySource::Command(_) => format!("Check the key that providers.{provider}.api_key_command prints."),
                    KeySource::Variable(variable) => format!("Check the key in {variable}."),
                    _ => format!(
                        "Give its key with `muster auth login {provider}`, or providers.{provider}.api_key_env."
                    ),
                },
                (_, Some(wait)) if wait > LONGEST_WAIT => {
                    format!(
                        "The limit resets in {}. Wait, or choose another model.",
                        text::duration(wait.as_millis() as u64)
                    )
                }
                (404, _) if model.api == Api::Ollama => format!("Run `ollama pull {}`, or check the name.", model.id),
                (404, _) if let Some(meant) = &model.likely_meant => format!("Did you mean {meant}?"),
                (..=399 | 404 | 405, _) => format!("Check the model's name, and providers.{provider}.base_url."),
                (408 | 409 | 429 | 500.., _) => "Try again later, or choose another model.".into(),
                _ => "Check the model's settings, or choose another model.".into(),
            },
        };
        let is_overflow = matches!(&self, Self::Reported(report) if report.is_overflow());
        Error::new(self.describe(model)).hint(hint).kind(if is_overflow {
            ErrorKind::Overflow
        } else {
            ErrorKind::Agent
        })
    }
}

impl Report {
    /// Errors come as `{error: {message}}`, as `{error: "text"}`, inside an array, or as no JSON at all.
    fn of(body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").unwrap_or(body);
        let message = [&error["message"], &error["detail"], error]
            .into_iter()
            .find_map(Value::as_str)
            .map_or_else(|| error.to_string(), Into::into);
        let message = text::headline(&message.split_whitespace().collect::<Vec<_>>().join(" "), 400);
        let message = if message.is_empty() || error.is_null() { "no reason given".into() } else { message };
        Self { message, raw: body.to_string().to_lowercase(), ..Self::default() }
    }

    fn is_overflow(&self) -> bool {
        OVERFLOW.iter().any(|sign| self.raw.contains(sign))
    }

    fn is_out_of_credit(&self) -> bool {
        self.raw.contains("insufficient_quota")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_waited_out_for_minutes_however_soon_the_server_says_to_return() {
        let headers = HeaderMap::from_iter([(reqwest::header::RETRY_AFTER, 1.into())]);
        let fault = Fault::from_response(503, &headers, "");
        let total =
            |patience| (1..).map_while(|attempts| fault.retry_in(attempts, patience)).sum::<Duration>().as_secs();
        assert!(total(Patience::Short) == 4 && (180..300).contains(&total(Patience::Long)));
    }
}

//! Models as a user chooses them, and the images that they are shown.

use super::text;
use serde::{Deserialize, Serialize};

/// How hard a model is asked to think. Which levels it takes is its provider's matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub const NAMES: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
}

impl std::str::FromStr for Effort {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        serde_json::from_value(name.into()).map_err(|_| format!("the levels of effort are {}", Self::NAMES.join(", ")))
    }
}

impl std::fmt::Display for Effort {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(Self::NAMES[*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    /// `PROVIDER/MODEL`.
    pub name: String,
    pub context: Option<u64>,
    /// For input and for output.
    pub usd_per_million: Option<(f64, f64)>,
    /// On disk, for an embedded one.
    pub bytes: Option<u64>,
    pub is_embedder: bool,
}

impl ModelChoice {
    pub fn facts(&self) -> String {
        if let Some(bytes) = self.bytes {
            return format!(
                "{} · {}",
                text::bytes(bytes),
                if self.is_embedder { "makes embeddings" } else { "runs here" }
            );
        }
        let context = self.context.map_or("window unknown".into(), |tokens| format!("{}k", tokens / 1000));
        format!("{context} · {}", self.price())
    }

    pub fn price(&self) -> String {
        self.usd_per_million.map_or("price unknown".into(), |(input, output)| format!("${input} in, ${output} out"))
    }
}

/// One way to begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub kind: StartKind,
    pub name: String,
    pub about: String,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StartKind {
    Model,
    Agent,
    Download,
}

/// How far a download is, in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    pub source: String,
    pub stage: PullStage,
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PullStage {
    Downloading,
    Checking,
    Converting,
}

/// How far an embedded model is with a call, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    Loading {
        percent: u8,
    },
    /// Behind another call, whose start it shares or whose memory it needs.
    Queued,
    Reading {
        done: usize,
        prompt: usize,
        reused: usize,
    },
    /// The time runs from the first token to the latest.
    Writing {
        prompt: usize,
        reused: usize,
        written: usize,
        /// Of those, the ones that were guessed ahead.
        drafted: usize,
        micros: u64,
    },
}

impl Pace {
    pub fn tokens_per_second(self) -> Option<f64> {
        let Self::Writing { written: written @ 2.., micros: micros @ 1.., .. } = self else { return None };
        Some((written - 1) as f64 * 1e6 / micros as f64)
    }
}

impl std::fmt::Display for Pace {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Loading { percent } => write!(f, "loading the model {percent}%"),
            Self::Queued => f.write_str("waiting for the model"),
            Self::Reading { done, prompt, reused } => write!(f, "reading {done} of {prompt} tokens, {reused} cached"),
            Self::Writing { prompt, reused, written, drafted, .. } => {
                let speed =
                    self.tokens_per_second().map(|speed| format!("{speed:.0$} tok/s, ", usize::from(speed < 10.0)));
                let share = Some(drafted * 100 / written.max(1)).filter(|share| *share >= 10);
                let drafts = share.map(|share| format!(", {share}% drafted")).unwrap_or_default();
                write!(f, "{}{}% cached{drafts}", speed.unwrap_or_default(), reused * 100 / prompt.max(1))
            }
        }
    }
}

/// What two real calls to a model showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub model: String,
    pub answer: String,
    pub millis: u64,
    /// Absent if it called the tool as asked.
    pub tool_fault: Option<String>,
}

/// The store holds its bytes, so that they stay out of events and transcripts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub media_type: String,
    pub digest: String,
}

pub fn is_image_name(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, end)| ["png", "jpg", "jpeg", "gif", "webp"].iter().any(|it| end.eq_ignore_ascii_case(it)))
}

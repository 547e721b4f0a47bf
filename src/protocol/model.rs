//! Models as a user chooses them, and the images that they are shown.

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
}

impl ModelChoice {
    pub fn facts(&self) -> String {
        let context = self.context.map_or("window unknown".into(), |tokens| format!("{}k", tokens / 1000));
        let price = self
            .usd_per_million
            .map_or("price unknown".into(), |(input, output)| format!("${input} in, ${output} out"));
        format!("{context} · {price}")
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

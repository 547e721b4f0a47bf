//! Ceilings, what has been spent under them, and how well that is known.

use super::{Error, ErrorKind, LoopId, Money, Result, TaskId, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Usd,
    Calls,
    Tokens,
    InputTokens,
    OutputTokens,
}

impl Measure {
    /// As a key of the settings.
    pub fn name(self) -> &'static str {
        ["usd", "calls", "tokens", "input_tokens", "output_tokens"][self as usize]
    }

    /// Its key in `[loop.budget]`.
    pub fn loop_key(self) -> Option<String> {
        let paid = if self == Self::Calls { "paid_" } else { "" };
        (self != Self::Tokens).then(|| format!("max_{paid}{}", self.name()))
    }

    /// From a number as people write it to the integer that is counted.
    pub fn amount(self, written: f64) -> i64 {
        if self == Self::Usd { Money::from_usd(written).0 } else { written as i64 }
    }

    pub fn written(self, amount: i64) -> serde_json::Value {
        if self == Self::Usd { Money(amount).usd().into() } else { amount.into() }
    }

    pub fn show(self, amount: i64) -> String {
        match self {
            Self::Usd => Money(amount).to_string(),
            _ => text::count(amount as usize, self.name().replace('_', " ").trim_end_matches('s')),
        }
    }

    /// Such as "$2.50", "40 calls" or "1.5M tokens". A bare number is one of this measure.
    pub fn read(self, given: &str) -> Result<(Self, i64)> {
        let form =
            pattern!(r"^(\$?) *([0-9]*\.?[0-9]+) *([km]?) *(usd|dollar|call|token|input.token|output.token|)s?$");
        let wrong = || Error::new(format!("`{given}` is no amount")).hint("Write $2.50, 40 calls or 1.5M tokens.");
        let lowered = given.trim().to_lowercase();
        let (_, [sign, number, scale, unit]) = form.captures(&lowered).ok_or_else(wrong)?.extract();
        let measure = match (sign, unit.split_at_checked(2).unwrap_or_default().0) {
            ("$", "") | (_, "us" | "do") => Self::Usd,
            ("", "") => self,
            ("", "ca") => Self::Calls,
            ("", "to") => Self::Tokens,
            ("", "in") => Self::InputTokens,
            ("", "ou") => Self::OutputTokens,
            _ => return Err(wrong()),
        };
        let scale = [("k", 1e3), ("m", 1e6)].into_iter().find(|(letter, _)| *letter == scale).map_or(1.0, |it| it.1);
        let written = number.parse::<f64>()? * scale;
        // "2M" lacks its "tokens" more likely than it means dollars.
        let is_plain = if measure == Self::Usd {
            scale == 1.0 || (sign, unit) != ("", "")
        } else {
            scale > 1.0 || written.fract() == 0.0
        };
        is_plain.then(|| (measure, measure.amount(written))).ok_or_else(wrong)
    }
}

/// Dollars are in [`Money`]'s unit.
pub type Ceilings = BTreeMap<Measure, i64>;

/// Such as "$5, 40 calls", where a bare number is dollars. "off" stands for none at all.
pub fn read_ceilings(given: &str) -> Result<Option<Ceilings>> {
    let starts = pattern!(r"[ ,] *\$? *[0-9.]").find_iter(given).map(|found| found.start());
    let starts = starts.filter(|start| given[*start..].starts_with(' ') || given[*start..].starts_with(", "));
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([given.len()]));
    let amounts = bounds.windows(2).map(|ends| Measure::Usd.read(given[ends[0]..ends[1]].trim_start_matches(',')));
    (given.trim() != "off").then(|| amounts.collect()).transpose()
}

/// A finite number from 0 up, as it stands in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Quantity(pub f64);

impl TryFrom<f64> for Quantity {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (number.is_finite() && number >= 0.0).then_some(Self(number)).ok_or("expected a number from 0 up")
    }
}

pub fn ceilings(written: impl IntoIterator<Item = (Measure, Option<Quantity>)>) -> Ceilings {
    written.into_iter().filter_map(|(measure, number)| Some((measure, measure.amount(number?.0)))).collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    pub calls: i64,
    pub usd: Money,
    pub input: i64,
    pub output: i64,
}

impl Amounts {
    pub fn of(self, measure: Measure) -> i64 {
        match measure {
            Measure::Usd => self.usd.0,
            Measure::Calls => self.calls,
            Measure::Tokens => self.input.saturating_add(self.output),
            Measure::InputTokens => self.input,
            Measure::OutputTokens => self.output,
        }
    }
}

/// The calls that one set of ceilings covers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purse {
    /// Those of a root task and all below it.
    Task(TaskId),
    /// All since midnight, in any project.
    Day,
    Loop(LoopId),
    /// Those of idle work, in any project, in the last 24 hours.
    Idle,
}

impl std::fmt::Display for Purse {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Task(task) => write!(f, "task {task}"),
            Self::Day => f.write_str("today"),
            Self::Loop(_) => f.write_str("the loop"),
            Self::Idle => f.write_str("idle work"),
        }
    }
}

/// A ceiling that has no room for what is `needed` next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub purse: Purse,
    pub measure: Measure,
    pub ceiling: i64,
    pub needed: i64,
}

impl Reached {
    pub fn error(self, spent: i64) -> Error {
        let Self { purse, measure, ceiling, needed } = self;
        let (key, enough) = (measure.name(), measure.show(spent.saturating_add(needed).max(ceiling).saturating_mul(2)));
        let hint = match purse {
            Purse::Task(task) => format!("Raise it: `muster budget set {task} '{enough}'`."),
            Purse::Day => format!("Wait for midnight, or raise budget.day.{key}."),
            Purse::Loop(LoopId::OWN) => format!("Raise it: `muster budget set loop '{enough}'`."),
            Purse::Loop(_) => "Raise the budget in the loop's file.".into(),
            Purse::Idle => "Idle work goes on once idle.usd_per_day allows.".into(),
        };
        let hint = if needed > 1 { format!("It may take {}. {hint}", measure.show(needed)) } else { hint };
        let (ceiling, spent) = (measure.show(ceiling), measure.show(spent));
        Error::new(format!("the next call could pass the ceiling of {ceiling} for {purse}, with {spent} spent"))
            .hint(hint)
            .kind(ErrorKind::Ceiling(self))
    }
}

/// Where a figure in dollars comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The provider stated the charge, or the model runs inside Muster.
    Measured,
    /// From reported tokens and a price list, Muster's or an external agent's.
    #[default]
    Estimated,
    /// The most that the call could cost, since it is in flight or its usage never came.
    Reserved,
    Unknown,
}

impl Basis {
    pub fn name(self) -> &'static str {
        ["measured", "estimated", "reserved", "unknown"][self as usize]
    }
}

/// A sum over calls, as ceilings count it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub charged: Amounts,
    /// Of that, what calls in flight hold.
    pub open: Amounts,
    /// The number of calls on each basis, and their dollars.
    pub parts: BTreeMap<Basis, (i64, Money)>,
    /// The calls whose tokens nobody reported, so that their reservations count.
    pub unreported: i64,
}

impl Spending {
    pub fn settled(&self, measure: Measure) -> i64 {
        self.charged.of(measure) - self.open.of(measure)
    }

    pub fn basis(&self) -> &'static str {
        match Vec::from_iter(self.parts.keys())[..] {
            [] => "none",
            [only] => only.name(),
            _ => "mixed",
        }
    }

    /// Absent where no call has a price.
    pub fn usd(&self) -> Option<f64> {
        (self.basis() != Basis::Unknown.name()).then(|| self.charged.usd.usd())
    }

    /// Scripts rely on these names.
    pub fn json(&self) -> serde_json::Value {
        serde_json::json!({
            "paidCalls": self.charged.calls,
            "activeReservations": self.open.calls,
            "chargedUsd": self.usd(),
            "chargedInputTokens": self.charged.input,
            "chargedOutputTokens": self.charged.output,
            "costBasis": self.basis(),
            "tokenBasis": self.token_basis(),
        })
    }

    pub fn token_basis(&self) -> &'static str {
        match self.unreported {
            _ if self.charged.calls == 0 => "none",
            0 => "measured",
            count if count == self.charged.calls => "reserved",
            _ => "mixed",
        }
    }
}

impl std::fmt::Display for Spending {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.charged.calls == 0 {
            return f.write_str("no calls");
        }
        let part = |(basis, (calls, usd)): (&Basis, &(i64, Money))| match basis {
            Basis::Unknown => format!("{} of unknown price", Measure::Calls.show(*calls)),
            _ => format!("{usd} {}", basis.name()),
        };
        let basis = match self.unreported {
            0 => "measured".into(),
            count => format!("({} unreported, so as reserved)", Measure::Calls.show(count)),
        };
        let [calls, tokens] = [Measure::Calls, Measure::Tokens].map(|measure| measure.show(self.charged.of(measure)));
        write!(f, "{}; {calls}; {tokens} {basis}", Vec::from_iter(self.parts.iter().map(part)).join(" + "))
    }
}

/// One purse as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    pub purse: Purse,
    pub ceilings: Ceilings,
    pub spending: Spending,
}

impl Balance {
    /// The first ceiling that leaves no room for `need`, even if every call in flight turns out free.
    pub fn check(&self, need: impl Fn(Measure) -> i64) -> Result<()> {
        self.ceilings.iter().try_for_each(|(&measure, &ceiling)| {
            match (self.spending.settled(measure), need(measure)) {
                (spent, needed) if spent.saturating_add(needed) > ceiling => {
                    Err(Reached { purse: self.purse, measure, ceiling, needed }.error(spent))
                }
                _ => Ok(()),
            }
        })
    }
}

impl std::fmt::Display for Balance {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let ceilings = Vec::from_iter(self.ceilings.iter().map(|(measure, ceiling)| measure.show(*ceiling)));
        let ceilings = if ceilings.is_empty() { "No ceiling".into() } else { format!("Up to {}", ceilings.join(", ")) };
        let span = if self.purse == Purse::Day && !self.ceilings.is_empty() { " a day" } else { "" };
        write!(f, "For {}: {}. {ceilings}{span}.", self.purse, self.spending)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grouping {
    /// Each root task with its sub-agents.
    Task,
    Model,
    Day,
}

/// One call on record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// JSON. These bytes are what the hash covers.
    pub body: String,
    /// Its place in the chain, from 1, once the call has ended.
    pub number: Option<i64>,
    pub hash: Option<String>,
    pub mac: Option<String>,
}

impl std::fmt::Display for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let call: serde_json::Value = serde_json::from_str(&self.body).unwrap_or_default();
        let (word, count) = (|key| call[key].as_str().unwrap_or_default(), |key| call[key].as_i64());
        let usage = match (count("inputTokens").zip(count("outputTokens")), count("nanoUsd")) {
            _ if word("outcome") == "refused" => "free".into(),
            (Some((input, output)), cost) if word("outcome") == "answered" => {
                let basis = if call["billed"] == 1 { Basis::Measured } else { Basis::Estimated };
                let cost = cost.map_or("price unknown".into(), |cost| format!("{} {}", Money(cost), basis.name()));
                format!("{input} in, {output} out, {cost}")
            }
            _ => count("reservedNanoUsd")
                .filter(|held| *held > 0)
                .map_or("cost unknown".into(), |held| format!("{} reserved", Money(held))),
        };
        let number = self.number.map_or("-".into(), |number| number.to_string());
        let hash = self.hash.as_deref().and_then(|hash| hash.get(..12)).unwrap_or_default();
        write!(f, "{number:>5}  {hash:<12}  task {}  {}  {}: {usage}", call["task"], word("model"), word("outcome"))
    }
}

/// What verifying the chain of receipts found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub receipts: i64,
    pub head: Option<String>,
    /// How many signatures the key confirmed. Absent without a key.
    pub signed: Option<i64>,
    pub fault: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_people_write_them() {
        for (given, read) in [
            ("5", Some((Measure::Calls, 5))),
            ("$2.50", Some((Measure::Usd, 2_500_000_000))),
            (" .1 dollars", Some((Measure::Usd, 100_000_000))),
            ("1.5M Tokens", Some((Measure::Tokens, 1_500_000))),
            ("20k output tokens", Some((Measure::OutputTokens, 20_000))),
            ("1 call", Some((Measure::Calls, 1))),
            ("$3 calls", None),
            ("1.5 calls", None),
            ("-1", None),
            ("2,50", None),
        ] {
            assert_eq!(Measure::Calls.read(given).ok(), read, "{given}");
        }
        let several = [(Measure::Usd, 5_000_000_000), (Measure::Calls, 40), (Measure::Tokens, 2000)];
        assert_eq!(read_ceilings("5, 40 calls 2k tokens"), Ok(Some(several.into())));
        assert!(read_ceilings("2,50").is_err() && read_ceilings("2M").is_err() && read_ceilings("off") == Ok(None));
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn no_ceiling_is_below_zero(text in soup("$ 1 0 - . 5 e9 k usd calls tokens = , NaN inf")) {
            assert!(read_ceilings(&text).into_iter().flatten().flatten().all(|(_, ceiling)| ceiling >= 0));
        }
    }
}

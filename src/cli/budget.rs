//! `muster budget`

use super::{Format, Printed, VERIFICATION_FAILED, run::positive, setup, with_engine};
use crate::protocol::{
    self, Audit, Balance, Basis, Ceilings, Client, Error, ErrorKind, Grouping, Measure, Purse, Quantity, Receipt,
    Result, Spending, State, Task, TaskId, Verdict, text,
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(clap::Args)]
#[group(skip)]
pub struct Limits {
    /// Make no call that could take the task and its sub-agents past this many dollars
    #[arg(long, value_name = "X", value_parser = positive)]
    max_usd: Option<f64>,
    /// Or past this many calls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_calls: Option<u32>,
    /// Or past this many tokens, read and written
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
}

impl Limits {
    pub fn ceilings(&self) -> Ceilings {
        let counts = [(Measure::Calls, self.max_calls), (Measure::Tokens, self.max_tokens)];
        let given = counts
            .map(|(measure, count)| (measure, count.map(f64::from)))
            .into_iter()
            .chain([(Measure::Usd, self.max_usd)]);
        protocol::ceilings(given.map(|(measure, number)| (measure, number.map(Quantity))))
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what is spent and the ceilings (the default)
    Show {
        /// A task's id, `day` or `loop`
        #[arg(value_name = "WHAT", value_parser = purse, default_value = "day")]
        purse: Purse,
    },
    /// Set ceilings, which bind the next call in every Muster
    Set {
        /// A task's id, `day` or `loop`
        #[arg(value_name = "WHAT", value_parser = purse)]
        purse: Purse,
        /// Such as 5 for dollars, '40 calls' or '2M tokens'; `off` removes them all
        #[arg(value_name = "AMOUNT", required = true)]
        amounts: Vec<String>,
    },
    /// Sum up the spending of all projects
    Spending {
        #[arg(long, value_parser = ["task", "model", "day"], default_value = "day")]
        by: String,
        /// How many calendar days to cover
        #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=36_500))]
        days: u32,
    },
    /// List the latest calls, with their hashes
    Receipts {
        /// A task's id, `day` or `loop`; by default all
        #[arg(value_name = "WHAT", value_parser = purse)]
        purse: Option<Purse>,
        /// How many; by default 50, and with --json all
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Check the chain of receipts, and with MUSTER_RECEIPT_KEY their signatures
    Verify {
        /// The first receipt that was made with this key
        #[arg(long, value_name = "N", default_value_t = 1)]
        signed_from: i64,
        /// A head that you noted earlier, which shows that no receipt up to it was cut off
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
    /// Say what one run saved over another, if that was measured
    Compare { baseline: i64, candidate: i64 },
}

fn purse(text: &str) -> Result<Purse, &'static str> {
    match text {
        "day" | "today" => Ok(Purse::Day),
        "loop" => Ok(Purse::Loop(protocol::LoopId::OWN)),
        id => id.parse().map(|id| Purse::Task(TaskId(id))).map_err(|_| "write a task's id, `day` or `loop`"),
    }
}

pub fn run(arguments: Arguments, format: Format) -> Result<Printed> {
    with_engine(setup()?, async |client| {
        let show = async |purse| {
            client.balance(".".into(), purse).await.map(|it| Printed::new(it.to_string(), balance_json(&it)))
        };
        match arguments.action.unwrap_or(Action::Show { purse: Purse::Day }) {
            Action::Show { purse } => show(purse).await,
            Action::Set { purse, amounts } => {
                let changes =
                    protocol::read_ceilings(&amounts.join(" ")).map_err(|error| error.kind(ErrorKind::Usage))?;
                client.set_ceilings(purse, changes).await?;
                show(purse).await
            }
            Action::Spending { by, days } => spending(client, &by, days).await,
            Action::Receipts { purse, limit } => {
                let purse = match purse {
                    Some(purse) => Some(client.balance(".".into(), purse).await?.purse),
                    None => None,
                };
                let limit = limit.unwrap_or(if format == Format::Json { usize::MAX } else { 50 });
                Ok(receipts(&client.receipts(purse, false, limit).await?))
            }
            Action::Verify { signed_from, head } => {
                Ok(verified(client.audit(signed_from, head.map(|it| it.to_lowercase())).await?))
            }
            Action::Compare { baseline, candidate } => compare(client, [baseline, candidate].map(TaskId)).await,
        }
    })
}

fn balance_json(balance: &Balance) -> Value {
    let ceilings = balance.ceilings.iter().map(|(measure, amount)| (measure.name(), measure.written(*amount)));
    let mut fields = balance.spending.json();
    fields["ceilings"] = Value::from_iter(ceilings);
    fields
}

async fn spending(client: &Client, by: &str, days: u32) -> Result<Printed> {
    let grouping = match by {
        "task" => Grouping::Task,
        "model" => Grouping::Model,
        _ => Grouping::Day,
    };
    let all = client.spending(grouping, days).await?;
    let width = all.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    let rows = String::from_iter(all.iter().map(|(label, it)| format!("{}  {it}\n", text::padded(label, width))));
    let fields = |(label, it): &(String, Spending)| {
        let mut fields = it.json();
        fields[by] = if grouping == Grouping::Task { label.split(' ').next() } else { Some(&**label) }.into();
        fields
    };
    Ok(Printed::new(if all.is_empty() { "There were no calls." } else { &rows }, all.iter().map(fields).collect()))
}

fn receipts(all: &[Receipt]) -> Printed {
    let rows = String::from_iter(all.iter().map(|receipt| format!("{receipt}\n")));
    Printed::new(if all.is_empty() { "There were no calls." } else { &rows }, json!(all))
}

fn verified(audit: Audit) -> Printed {
    let (count, mut fields) = (text::count(audit.receipts as usize, "receipt"), json!(audit));
    fields["ok"] = audit.fault.is_none().into();
    let signatures =
        audit.signed.map_or("No signature was checked, since MUSTER_RECEIPT_KEY is not set.".into(), |signed| {
            format!("The key confirms {signed} of them.")
        });
    match audit.fault {
        Some(fault) => {
            let advice = if fault.contains("signed") { " If the key came later, pass --signed-from." } else { "" };
            Printed {
                code: VERIFICATION_FAILED,
                ..Printed::new(format!("The chain does not hold: {fault}.{advice}"), fields)
            }
        }
        None => {
            let head = audit.head.map(|head| format!("\nHead: {head}")).unwrap_or_default();
            Printed::new(format!("The chain of {count} holds. {signatures}{head}"), fields)
        }
    }
}

async fn compare(client: &Client, ids: [TaskId; 2]) -> Result<Printed> {
    let mut runs = Vec::new();
    for id in ids {
        let task = client.family(id).await?.remove(0);
        if let Some(parent) = task.parent {
            return Err(Error::new(format!("task {id} is a sub-agent")).hint(format!("Use task {parent}.")));
        }
        runs.push((task, client.balance(".".into(), Purse::Task(id)).await?.spending));
    }
    let saving = |measure| match obstacle(&runs, measure) {
        Some(why) => Err(why),
        None => Ok(runs[0].1.charged.of(measure) - runs[1].1.charged.of(measure)),
    };
    let line = |what: &str, measure: Measure| match saving(measure) {
        Ok(saved @ 0..) => format!("{what}: task {} saved {}.\n", ids[1], measure.show(saved)),
        Ok(saved) => format!("{what}: task {} took {} more.\n", ids[1], measure.show(-saved)),
        Err(why) => format!("{what}: unavailable, since {why}.\n"),
    };
    let spent = String::from_iter(runs.iter().map(|(task, spending)| format!("Task {}: {spending}\n", task.id)));
    let figure = |measure: Measure| saving(measure).ok().map(|saved| measure.written(saved));
    let fields = json!({
        "status": if saving(Measure::Usd).is_ok() { "measured" } else { "unavailable" },
        "reason": saving(Measure::Usd).err(),
        "savedUsd": figure(Measure::Usd),
        "savedTokens": figure(Measure::Tokens),
        "baseline": runs[0].1.json(),
        "candidate": runs[1].1.json(),
    });
    Ok(Printed::new(spent + &line("Cost", Measure::Usd) + &line("Tokens", Measure::Tokens), fields))
}

/// Why no saving in this measure can be claimed.
fn obstacle(runs: &[(Task, Spending)], measure: Measure) -> Option<String> {
    let passed = |task: &Task| {
        let run = task
            .current_verification()
            .filter(|run| run.verdict() == Some(Verdict::Verified) && task.state == State::Idle)?;
        let ran = run.checks.iter().filter(|check| check.has_run());
        Some(BTreeSet::from_iter(ran.map(|check| (check.spec.command.clone(), check.spec.dir.clone()))))
    };
    let unmeasured = |(task, spending): &(Task, Spending)| {
        let is_measured = match measure {
            Measure::Usd => spending.basis() == Basis::Measured.name(),
            _ => spending.token_basis() == Basis::Measured.name() && spending.charged.input > 0,
        };
        (!is_measured).then(|| match spending.charged.calls {
            0 => format!("task {} has no receipts", task.id),
            _ => format!("not all of task {}'s receipts are measured", task.id),
        })
    };
    match runs.iter().find(|(task, _)| passed(task).is_none()) {
        Some((task, _)) => Some(format!("task {} did not finish with its checks passed", task.id)),
        None if passed(&runs[0].0) != passed(&runs[1].0) => Some("they passed different checks".into()),
        None => runs.iter().find_map(unmeasured),
    }
}

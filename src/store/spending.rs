//! Sums over the ledger, and the ceilings that the user has raised.

use super::{FAMILY, Store};
use crate::protocol::{Amounts, Balance, Basis, Ceilings, Grouping, Measure, Money, Purse, Result, Spending, now_ms};
use rusqlite::{Connection, params};

/// What a call counts for: its usage, or its reservation while that is all that is sure.
const CHARGES: &str = "outcome = 'sent', input IS NULL OR outcome != 'answered', \
    CASE WHEN outcome = 'answered' AND cost NOT NULL THEN NOT is_billed WHEN reserved > 0 THEN 2 WHEN is_billed THEN 0 ELSE 3 END, \
    count(*), \
    sum(iif(outcome = 'answered', coalesce(cost, reserved), max(coalesce(cost, 0), reserved))), \
    sum(iif(outcome = 'answered', coalesce(input, reserved_input), max(coalesce(input, 0), reserved_input))), \
    sum(iif(outcome = 'answered', coalesce(output, reserved_output), max(coalesce(output, 0), reserved_output)))";

impl Store {
    pub fn balances(&self, limits: &[(Purse, Ceilings)]) -> Result<Vec<Balance>> {
        balances(&self.connection(), limits)
    }

    /// In the last `days` calendar days.
    pub fn spending(&self, grouping: Grouping, days: u32) -> Result<Vec<(String, Spending)>> {
        let label = match grouping {
            Grouping::Task => "CAST(tree AS TEXT)",
            Grouping::Model => "model",
            Grouping::Day => "date(started_ms / 1000, 'unixepoch', 'localtime')",
        };
        let mut all = sums(&self.connection(), label, ("started_ms >= ?1", midnight(days.saturating_sub(1))?))?;
        all.reverse();
        for (label, _) in all.iter_mut().filter(|_| grouping == Grouping::Task) {
            let sql = "SELECT id || ' ' || substr(record ->> 'title', 1, 40) FROM tasks WHERE id = ?";
            *label = self.query(sql, [&*label], |row| row.get(0))?.pop().unwrap_or(label.clone());
        }
        if grouping != Grouping::Day {
            all.sort_by_key(|(_, it)| std::cmp::Reverse((it.charged.usd, it.charged.of(Measure::Tokens))));
        }
        Ok(all)
    }

    /// A day's holds for that day.
    pub fn raise(&self, purse: Purse, measure: Measure, configured: i64, raised: i64) -> Result<()> {
        let row = params![raise_key(purse)?, measure.name(), configured, raised];
        self.execute("REPLACE INTO raises VALUES (?, ?, ?, ?)", row)
    }

    pub fn drop_raise(&self, purse: Purse, measure: Measure) -> Result<()> {
        self.execute("DELETE FROM raises WHERE purse = ? AND measure = ?", params![raise_key(purse)?, measure.name()])
    }
}

/// Each with its ceilings as they have been raised.
pub(super) fn balances(store: &Connection, limits: &[(Purse, Ceilings)]) -> Result<Vec<Balance>> {
    let balance = |(purse, ceilings): &(Purse, Ceilings)| {
        let (mut ceilings, key) = (ceilings.clone(), raise_key(*purse)?);
        let sql = "SELECT coalesce(max(raised), ?3) FROM raises WHERE purse = ?1 AND measure = ?2 AND configured = ?3";
        for (measure, ceiling) in &mut ceilings {
            *ceiling =
                store.prepare_cached(sql)?.query_row(params![key, measure.name(), *ceiling], |row| row.get(0))?;
        }
        let spending = sums(store, "''", filter(*purse)?)?.pop().unwrap_or_default().1;
        Ok(Balance { purse: *purse, ceilings, spending })
    };
    limits.iter().map(balance).collect()
}

/// A condition on `calls`, after [`FAMILY`], and the value of `?1`.
pub(super) fn filter(purse: Purse) -> Result<(&'static str, i64)> {
    Ok(match purse {
        Purse::Task(root) => ("task IN family", root.0),
        Purse::Day => ("started_ms >= ?1", midnight(0)?),
        Purse::Loop(id) => ("loop = ?1", id.0),
        Purse::Idle => ("is_idle AND started_ms > ?1", now_ms() - 86_400_000),
    })
}

fn raise_key(purse: Purse) -> Result<String> {
    filter(purse).map(|(condition, bound)| format!("{} {bound}", condition.split(' ').next().unwrap_or_default()))
}

fn midnight(days_ago: u32) -> Result<i64> {
    let day = jiff::ZonedDateTime::now().checked_sub(jiff::Span::new().try_days(days_ago)?)?;
    Ok(day.start_of_day()?.timestamp().as_millisecond())
}

fn sums(store: &Connection, label: &str, (filter, bound): (&str, i64)) -> Result<Vec<(String, Spending)>> {
    let sql = format!(
        "{FAMILY} SELECT {label}, {CHARGES} FROM calls WHERE {filter} AND outcome != 'refused' GROUP BY 1, 2, 3, 4 ORDER BY 1"
    );
    let (mut statement, mut all) = (store.prepare_cached(&sql)?, Vec::<(String, Spending)>::new());
    let mut rows = statement.query([bound])?;
    while let Some(row) = rows.next()? {
        let (label, is_open, is_unreported, basis, calls, usd, input, output): (
            String,
            bool,
            bool,
            u8,
            i64,
            i64,
            i64,
            i64,
        ) = row.try_into()?;
        let mut sum = all.pop_if(|(last, _)| *last == label).unwrap_or_default().1;
        let add = |to: &mut Amounts| {
            let usd = Money(to.usd.0 + usd);
            *to = Amounts { calls: to.calls + calls, usd, input: to.input + input, output: to.output + output };
        };
        add(&mut sum.charged);
        is_open.then(|| add(&mut sum.open));
        sum.unreported += if is_unreported { calls } else { 0 };
        let basis = [Basis::Measured, Basis::Estimated, Basis::Reserved, Basis::Unknown][usize::from(basis)];
        let part = sum.parts.entry(basis).or_default();
        *part = (part.0 + calls, Money(part.1.0 + usd));
        all.push((label, sum));
    }
    Ok(all)
}

//! When a schedule runs. Days and longer spans go by the wall clock, and hours by the time that passes.

use crate::protocol::{Context, Error, ErrorKind, Result, Timing};
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::{Span, Timestamp, ZonedDateTime, civil};

const SHORTEST_MS: i64 = 60_000;

/// The moment from which `every` counts, and the first run.
pub fn start(timing: &Timing, now_ms: i64) -> Result<(i64, i64)> {
    let start = || {
        let anchor = match timing {
            Timing { at: Some(_), cron: Some(_), .. } | Timing { every: Some(_), cron: Some(_), .. } => {
                Err(Error::new("cron goes alone"))
            }
            Timing { at: None, every: None, cron: None, .. } => Err(Error::new("it needs at, every or cron")),
            Timing { at: None, .. } => Ok(now_ms),
            Timing { at: Some(at), .. } => {
                moment(at.trim(), &zoned(timing, now_ms)?, timing.every.as_deref()).map(|at| ms(&at))
            }
        }?;
        let due = Some(anchor).filter(|anchor| *anchor > now_ms).or(next(timing, anchor, now_ms)?);
        Ok::<_, Error>((anchor, due.ok_or_else(|| Error::new("that time has passed, or never comes"))?))
    };
    start().context(|| "wrong time").map_err(|error| error.kind(ErrorKind::Usage))
}

/// The first run after `now_ms`, so that all those that were missed come to one. Absent if there is none.
pub fn next(timing: &Timing, first_ms: i64, now_ms: i64) -> Result<Option<i64>> {
    if let Some(pattern) = &timing.cron {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern)?;
        return Ok(cron.find_next_occurrence(&zoned(timing, now_ms - now_ms % 1000)?, false).ok().map(|it| ms(&it)));
    }
    let Some(every) = &timing.every else { return Ok(None) };
    let (span, first): (Span, _) = (
        every.trim().parse().map_err(|_| Error::new(format!("`{every}` is no span such as 30m, 1d or 2w")))?,
        zoned(timing, first_ms)?,
    );
    // Each run counts from the first, so a short month or a clock change shifts no later one.
    let run = |number: i64| first.checked_add(span.checked_mul(number).ok()?).ok().map(|it| ms(&it));
    if run(1).is_none_or(|second| second - first_ms < SHORTEST_MS) {
        return Err(Error::new("`every` must be a minute or more"));
    }
    let (mut low, mut high) = (1, 1 << 32);
    while low < high {
        let middle = (low + high) / 2;
        (low, high) = if run(middle).is_none_or(|at| at > now_ms) { (low, middle) } else { (middle + 1, high) };
    }
    Ok(run(low))
}

fn moment(written: &str, now: &ZonedDateTime, every: Option<&str>) -> Result<ZonedDateTime> {
    let (zone, padded) = (now.time_zone().clone(), pattern!(r"(^|[ T])(\d:)").replace(written, "${1}0$2"));
    if let Ok(instant) = padded.parse::<Timestamp>() {
        Ok(instant.to_zoned_datetime(zone))
    } else if let Ok(local) = padded.parse::<civil::DateTime>() {
        Ok(local.to_zoned_datetime(zone)?)
    } else if let Some(time) = padded.parse::<civil::Time>().ok().filter(|_| written.contains(':')) {
        let today = now.date().to_datetime(time).to_zoned_datetime(zone.clone())?;
        let coming = if today > *now {
            today
        } else {
            now.date().tomorrow()?.to_datetime(time).to_zoned_datetime(zone.clone())?
        };
        // The clocks skip that time on that day. Counted from there, every later run would be an hour late.
        match every.and_then(|every| every.parse::<Span>().ok()).filter(|_| coming.time() != time) {
            Some(span) => Ok(coming.date().to_datetime(time).checked_sub(span)?.to_zoned_datetime(zone)?),
            None => Ok(coming),
        }
    } else {
        let span: Span = written
            .trim_start_matches("in ")
            .parse()
            .map_err(|_| Error::new(format!("`{written}` is not like 17:30, 2031-03-04 09:00 or 20m")))?;
        Ok(now.checked_add(span)?)
    }
}

fn zoned(timing: &Timing, ms: i64) -> Result<ZonedDateTime> {
    Ok(Timestamp::from_millisecond(ms)?.to_zoned_datetime(timing.time_zone()?))
}

fn ms(time: &ZonedDateTime) -> i64 {
    time.timestamp().as_millisecond()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In Berlin the clocks go from 02:00 to 03:00 on 30 March 2031, and from 03:00 to 02:00 on 26 October.
    #[test]
    fn runs_are_right_across_clock_changes_and_short_months() {
        for (at, every, cron, now, runs) in [
            ("9:00", "1d", "", "03-29T07:00", "03-29 09:00+01, 03-30 09:00+02, 03-31 09:00+02"),
            ("02:30", "1 day", "", "03-29T00:00", "03-29 02:30+01, 03-30 03:30+02, 03-31 02:30+02"),
            ("02:30", "1d", "", "03-30T00:00", "03-30 03:30+02, 03-31 02:30+02, 04-01 02:30+02"),
            ("", "1h", "", "10-25T23:30", "10-26 02:30+02, 10-26 02:30+01, 10-26 03:30+01"),
            ("2031-01-31 08:00", "1mo", "", "02-01T00:00", "02-28 08:00+01, 03-31 08:00+02, 04-30 08:00+02"),
            ("", "", "30 2 * * *", "03-29T00:00", "03-29 02:30+01, 03-30 03:00+02, 03-31 02:30+02"),
            ("", "", "30 2 * * *", "10-25T00:00", "10-25 02:30+02, 10-26 02:30+02, 10-27 02:30+01"),
            ("", "", "30 * * * *", "10-26T00:00", "10-26 02:30+02, 10-26 02:30+01, 10-26 03:30+01"),
            ("in 20m", "", "", "03-30T00:50", "03-30 03:10+02"),
        ] {
            let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
            let timing = Timing { at: given(at), every: given(every), cron: given(cron), zone: given("Europe/Berlin") };
            let began = format!("2031-{now}Z").parse::<Timestamp>().unwrap().as_millisecond();
            let (anchor, due) = start(&timing, began).unwrap();
            let all = std::iter::successors(Some(due), |now| next(&timing, anchor, *now).unwrap());
            let shown = all.take(3).map(|at| zoned(&timing, at).unwrap().strftime("%m-%d %H:%M%:::z").to_string());
            assert_eq!(Vec::from_iter(shown).join(", "), runs, "{timing:?}");
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_time_of_day_is_within_the_next_day(hour in 0..24i8, minute in 0..60i8) {
            let now: ZonedDateTime = "2030-01-01T12:00Z[UTC]".parse().unwrap();
            let then = moment(&format!("{hour}:{minute:02}"), &now, None).unwrap();
            assert_eq!((then.hour(), then.minute()), (hour, minute));
            assert!((1..=86_400).contains(&(then.timestamp().as_second() - now.timestamp().as_second())));
        }

        #[test]
        fn a_moment_has_a_digit(text in soup("in 2h 30m 9 :00 - 2030-01-01 T Z + pm 31 d . 1e9")) {
            let now = "2030-01-01T00:00Z[UTC]".parse().unwrap();
            assert!(moment(&text, &now, None).is_err() || text.contains(|c: char| c.is_ascii_digit()));
        }
    }
}

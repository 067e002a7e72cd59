//! When a job is due.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::util::text;

const LONGEST_JITTER: Duration = Duration::from_secs(60);
const FORMS: &str = "give five fields in quotes, such as \"0 9 * * mon-fri\", or one time, such as 18:30, \"2031-03-01 09:00\" or \"in 2h\"";

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    Every { pattern: String, zone: String },
    Once(Timestamp),
}

impl Schedule {
    /// With no zone, the machine's present one is kept with it.
    pub fn parse(words: &str, zone: Option<&str>, now: Timestamp) -> Result<Self> {
        let (words, zone) = (words.trim(), zone.map_or(Ok(TimeZone::system()), zone_named)?);
        let (here, shown) = (now.to_zoned_datetime(zone.clone()), text::headline(words, 60));
        let schedule = match one_time(words, &here) {
            Some(at) => Self::Once(at.timestamp()),
            None if words.starts_with('@') || words.split_whitespace().count() == 5 => {
                pattern(words).with_context(|| format!("\"{shown}\" is no schedule"))?;
                let name = zone.iana_name().or((here.offset().is_zero()).then_some("UTC"));
                let zone = name.context("this machine's time zone has no name; give one, such as Europe/Paris")?.into();
                Self::Every { pattern: Vec::from_iter(words.split_whitespace()).join(" "), zone }
            }
            None => bail!("\"{shown}\" is no schedule; {FORMS}"),
        };
        ensure!(schedule.after(now).is_some(), "\"{shown}\" never comes, or has passed");
        Ok(schedule)
    }

    /// A time that a change of the clocks skips comes just after the change, and one that it repeats comes once.
    pub fn after(&self, moment: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Once(at) => Some(*at).filter(|at| *at > moment),
            Self::Every { pattern: words, zone } => {
                let from = Timestamp::from_second(moment.as_second()).ok()?.to_zoned_datetime(zone_named(zone).ok()?);
                pattern(words).ok()?.find_next_occurrence(&from, false).ok().map(|next| next.timestamp())
            }
        }
    }

    /// The same, later by up to a tenth of the interval, so that jobs do not all start in one second. A seed's delay stays the same.
    pub fn jittered_after(&self, moment: Timestamp, seed: u64) -> Option<Timestamp> {
        let next = self.after(moment)?;
        let interval = self.after(next).map(|later| next.duration_until(later).unsigned_abs()).unwrap_or_default();
        Some(next + (interval / 10).min(LONGEST_JITTER) * (seed % 1000) as u32 / 1000)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every { pattern, zone } => write!(f, "{pattern} ({zone})"),
            Self::Once(_) => f.write_str("once"),
        }
    }
}

fn zone_named(name: &str) -> Result<TimeZone> {
    TimeZone::get(name.trim()).map_err(|_| {
        anyhow!("there is no time zone \"{}\"; write one as Europe/Paris or UTC", text::headline(name, 60))
    })
}

fn pattern(words: &str) -> Result<Cron> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    parser.parse(words).map_err(|error| anyhow!("{error}"))
}

fn one_time(words: &str, now: &ZonedDateTime) -> Option<ZonedDateTime> {
    let zone = now.time_zone().clone();
    if let Ok(at) = words.parse::<Timestamp>() {
        Some(at.to_zoned_datetime(zone))
    } else if let Ok(at) = words.parse::<DateTime>() {
        at.to_zoned_datetime(zone).ok()
    } else if let Some(time) = format!("{words:0>5}").parse::<Time>().ok().filter(|_| words.contains(':')) {
        let today = now.with().time(time).build().ok()?;
        if today > *now { Some(today) } else { today.tomorrow().ok() }
    } else {
        now.checked_add(words.to_lowercase().trim_start_matches("in ").parse::<Span>().ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(words: &str, from: &str) -> Vec<String> {
        let from = from.parse().unwrap();
        let schedule = Schedule::parse(words, Some("america/new_york"), from).unwrap();
        std::iter::successors(schedule.after(from), |last| schedule.after(*last))
            .take(3)
            .map(|at| at.strftime("%m-%d %H:%M").to_string())
            .collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_comes_once() {
        assert_eq!(firings("30 2 * * *", "2027-03-13T00:00Z"), ["03-13 07:30", "03-14 07:00", "03-15 06:30"]);
        assert_eq!(firings("30 1 * * *", "2027-11-06T00:00Z"), ["11-06 05:30", "11-07 05:30", "11-08 06:30"]);
        assert_eq!(firings("0 * * * *", "2027-11-07T04:30Z"), ["11-07 05:00", "11-07 06:00", "11-07 07:00"]);
    }

    #[test]
    fn schedules_read_as_people_write_them() {
        let first = |words| firings(words, "2027-01-02T15:00:00.5Z").join(", ");
        assert_eq!(
            ["in 2h", "90 minutes", "9:30", "18:30"].map(first),
            ["01-02 17:00", "01-02 16:30", "01-03 14:30", "01-02 23:30"]
        );
        assert_eq!(["2027-03-01 09:00", "2027-03-01T09:00Z"].map(first), ["03-01 14:00", "03-01 09:00"]);
        assert_eq!(first(" 0  9 * * MON-fri"), "01-04 14:00, 01-05 14:00, 01-06 14:00");
        assert_eq!(first("@daily"), "01-03 05:00, 01-04 05:00, 01-05 05:00");
        for words in
            ["", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "2001-01-01", "in -1h", "*/0 * * * *", "@reboot"]
        {
            assert!(Schedule::parse(words, Some("UTC"), Timestamp::now()).is_err(), "{words}");
        }
    }

    #[test]
    fn jitter_is_steady_and_within_a_tenth_of_the_interval() {
        let now = "2027-01-02T15:00:30Z".parse().unwrap();
        let delay = |words, seed| {
            let schedule = Schedule::parse(words, Some("UTC"), now).unwrap();
            schedule.after(now).unwrap().duration_until(schedule.jittered_after(now, seed).unwrap()).as_millis()
        };
        assert_eq!(
            [delay("* * * * *", 500), delay("* * * * *", 999), delay("@daily", 999), delay("in 1h", 999)],
            [3000, 5994, 59_940, 0]
        );
    }
}

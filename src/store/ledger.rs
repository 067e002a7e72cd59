//! Every request to a model: what it cost, how long it took, and whether it failed.

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::Serialize;

use crate::protocol::{ModelId, Usage};

#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub usage: Usage,
    pub first_millis: Option<u32>,
    pub millis: u32,
    pub failure: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Total {
    pub model: String,
    pub role: String,
    pub requests: u64,
    pub failures: u64,
    pub input: u64,
    pub cache_read: u64,
    pub output: u64,
    pub cost: Option<f64>,
    /// Means, over the requests that succeeded.
    pub first_millis: Option<f64>,
    pub millis: Option<f64>,
}

pub fn record(db: &Connection, model: &ModelId, role: &str, attempt: &Attempt) -> Result<()> {
    let Attempt { usage, first_millis, millis, failure } = attempt;
    let [input, cache_read, output] = [usage.input, usage.cache_read, usage.output].map(u64::cast_signed);
    db.prepare_cached("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        Timestamp::now().as_microsecond(),
        model.to_string(),
        role,
        input,
        cache_read,
        output,
        usage.cost,
        first_millis,
        millis,
        failure
    ])?;
    Ok(())
}

/// Since midnight here, in every session.
pub fn cost_today(db: &Connection) -> Result<f64> {
    let midnight = jiff::ZonedDateTime::now().start_of_day()?.timestamp().as_microsecond();
    Ok(db.prepare_cached("SELECT total(cost) FROM requests WHERE at >= ?")?.query_row([midnight], |row| row.get(0))?)
}

/// For each model and role, the dearest first.
pub fn totals(db: &Connection, since: Timestamp) -> Result<Vec<Total>> {
    let mut query = db.prepare(
        "SELECT model, role, count(*), count(failure), sum(input), sum(cache_read), sum(output), sum(cost),
                avg(first_millis) FILTER (WHERE failure IS NULL), avg(millis) FILTER (WHERE failure IS NULL)
         FROM requests WHERE at >= ? GROUP BY model, role ORDER BY 8 DESC, 5 DESC",
    )?;
    let totals = query.query_map([since.as_microsecond()], |row| {
        let count = |column| row.get(column).map(i64::cast_unsigned);
        Ok(Total {
            model: row.get(0)?,
            role: row.get(1)?,
            requests: count(2)?,
            failures: count(3)?,
            input: count(4)?,
            cache_read: count(5)?,
            output: count(6)?,
            cost: row.get(7)?,
            first_millis: row.get(8)?,
            millis: row.get(9)?,
        })
    })?;
    Ok(totals.collect::<Result<_, _>>()?)
}

//! A project's tickets and their logs, as rows. Any process may change them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::{OptionalExtension, ToSql, params};
use serde::Serialize;
use serde_json::{Value, json};

use super::ticket::{Direction, Summary, Ticket};
use crate::config::{Paths, Secrets};
use crate::forge::IssueId;
use crate::job::daemon::Post;
use crate::protocol::SessionId;
use crate::runtime::{Runtime, Stored};
use crate::store::lock::SessionLock;
use crate::store::workspaces::WorkspaceId;
use crate::store::{Connection, Store, bodies};
use crate::util::{fs, text};

const LINES_KEPT: i64 = 2000;
const LINES_SHOWN: u32 = 200;
const GLANCE: Duration = Duration::from_millis(20);
const LONGEST_STOP: Duration = Duration::from_secs(30);
const NUMBER: &str = "(SELECT number FROM tickets WHERE project = ?1 AND id = ?2)";

#[derive(Clone)]
pub struct Docket {
    store: Store,
    pub(super) secrets: Arc<Secrets>,
    paths: Paths,
    project: WorkspaceId,
    /// The daemon's.
    pub post: Post,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Line {
    #[serde(skip)]
    pub number: i64,
    pub at: Timestamp,
    pub text: String,
}

impl Line {
    pub fn shown(&self) -> String {
        format!(
            "{} {}",
            self.at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%H:%M:%S"),
            self.text.replace('\n', "\n         ")
        )
    }
}

impl Ticket {
    pub fn session_here(&self, runtime: &Runtime) -> Result<Stored> {
        let site = self.site.as_ref().with_context(|| format!("no agent has begun on issue {}", self.issue.id))?;
        runtime.session(Some(&site.session.0)).with_context(|| match &site.worker {
            Some(worker) => {
                format!("its session is on {worker}; pause it, and run `kitty resume {}` there", site.session)
            }
            None => "its session is gone".into(),
        })
    }
}

impl Docket {
    pub fn of(runtime: &Runtime) -> Result<Self> {
        let project = runtime.board(None)?.project;
        let post = Post::at(&runtime.config.paths.home.join(format!("orchestrators/{}", project.0)));
        Ok(Self {
            store: runtime.store.clone(),
            secrets: runtime.config.secrets.clone(),
            paths: runtime.config.paths.clone(),
            project,
            post,
        })
    }

    /// It differs after any change.
    pub fn revision(&self) -> Result<i64> {
        self.store.read(|db| self.revision_in(db))
    }

    /// What waits for a person comes first, and then what is at work. Finished ones are last, newest first.
    pub fn summaries(&self) -> Result<Vec<Summary>> {
        let mut all = Vec::from_iter(self.select("1 ORDER BY number", &[])?.iter().map(Ticket::summary));
        let age = |one: &Summary| if one.state.is_under_way() { 0 } else { -one.updated.as_microsecond() };
        all.sort_by_key(|one| (!one.needs_person, one.state, age(one)));
        Ok(all)
    }

    pub fn find(&self, id: &IssueId) -> Result<Option<Ticket>> {
        Ok(self.select("id = ?2", &[&id.0])?.pop())
    }

    /// By an id as people write it.
    pub fn named(&self, name: &str) -> Result<Ticket> {
        let missing = || {
            format!(
                "there is no issue \"{}\" here; `kitty orchestrator issue list` shows those that the workflow's states and labels let in",
                text::headline(name, 60)
            )
        };
        self.find(&IssueId(name.trim().trim_start_matches('#').into()))?.with_context(missing)
    }

    /// Those that the tracker had open when it was last asked.
    pub fn followed(&self) -> Result<Vec<Ticket>> {
        self.select("is_followed ORDER BY number", &[])
    }

    pub fn next_in_line(&self, most: usize) -> Result<Vec<Ticket>> {
        self.select("turn >= 0 ORDER BY turn, number LIMIT ?2", &[&i64::try_from(most).unwrap_or(i64::MAX)])
    }

    pub fn out(&self) -> Result<Vec<Ticket>> {
        self.select("is_out", &[])
    }

    pub fn count_out(&self) -> Result<usize> {
        self.count("is_out")
    }

    /// Some ticket is in line but for a poll.
    pub fn has_unread(&self) -> Result<bool> {
        Ok(self.count("turn < 0")? > 0)
    }

    pub fn alarmed(&self) -> Result<Vec<Ticket>> {
        self.select("alarm <= ?2", &[&Timestamp::now().as_microsecond()])
    }

    pub fn with_chores(&self) -> Result<Vec<Ticket>> {
        self.select("has_chores", &[])
    }

    /// The issue's own words.
    pub fn text(&self, id: &IssueId) -> Result<String> {
        let sql = format!("SELECT text FROM ticket_texts WHERE ticket = {NUMBER}");
        self.store.read(|db| {
            Ok(db.query_row(&sql, params![self.project.0, id.0], |row| row.get(0)).optional()?.unwrap_or_default())
        })
    }

    /// The last `most` lines of its log that come after the one with that number, oldest first.
    pub fn lines(&self, id: &IssueId, after: i64, most: u32) -> Result<Vec<Line>> {
        let sql = format!(
            "SELECT id, at, text FROM ticket_lines WHERE ticket = {NUMBER} AND id > ?3 ORDER BY id DESC LIMIT ?4"
        );
        let mut lines = self.store.read(|db| {
            let mut query = db.prepare_cached(&sql)?;
            let line = |row: &rusqlite::Row| {
                anyhow::Ok(Line {
                    number: row.get(0)?,
                    at: Timestamp::from_microsecond(row.get(1)?)?,
                    text: row.get(2)?,
                })
            };
            query.query_and_then(params![self.project.0, id.0, after, most], line)?.collect::<Result<Vec<_>>>()
        })?;
        lines.reverse();
        Ok(lines)
    }

    /// The tickets whose state has changed since the line of the logs with this number, and the number of the last line.
    pub fn arrivals_after(&self, line: i64) -> Result<(Vec<Summary>, i64)> {
        let last = self
            .store
            .read(|db| Ok(db.query_row("SELECT coalesce(max(id), 0) FROM ticket_lines", [], |row| row.get(0))?))?;
        let moved = "number IN (SELECT ticket FROM ticket_lines WHERE id > ?2 AND id <= ?3 AND text LIKE '[' || (body ->> 'state') || ']%')";
        Ok((self.select(moved, &[&line, &last])?.iter().map(Ticket::summary).collect(), last))
    }

    /// Unless it is there already.
    pub fn add(&self, mut ticket: Ticket) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO tickets VALUES (NULL, ?, ?, 0, NULL, NULL, 0, 0, 0, '{}')";
        self.store.write(|db| match db.prepare_cached(sql)?.execute(params![self.project.0, ticket.issue.id.0])? {
            0 => Ok(()),
            _ => self.put(db, &mut ticket),
        })
    }

    /// All of it or none, on the ticket as it is at that moment.
    pub fn change<T>(&self, id: &IssueId, change: impl FnOnce(&mut Ticket) -> Result<T>) -> Result<T> {
        self.store.write(|db| {
            let sql = "SELECT body FROM tickets WHERE project = ? AND id = ?";
            let before: Ticket = bodies(db, sql, params![self.project.0, id.0])?
                .pop()
                .with_context(|| format!("there is no issue {id}"))?;
            let mut ticket = before.clone();
            let outcome = change(&mut ticket)?;
            if ticket != before {
                self.put(db, &mut ticket)?;
            }
            Ok(outcome)
        })
    }

    /// The operator's word. Returns the ticket as that leaves it.
    pub fn direct(&self, name: &str, direction: Direction) -> Result<Ticket> {
        let before = self.named(name)?;
        let (id, is_theirs) = (before.issue.id.clone(), before.taken_over.is_some() && self.is_in_use(&before));
        let wakes = matches!(direction, Direction::Resume | Direction::Retry { .. });
        ensure!(!(is_theirs && wakes), "issue {id} is taken over; closing its session hands it back");
        let ticket = self.change(&id, |ticket| ticket.obey(direction, "the operator").map(|()| ticket.clone()))?;
        self.post.ring();
        Ok(ticket)
    }

    /// Someone has its session open.
    pub fn is_in_use(&self, ticket: &Ticket) -> bool {
        ticket.site.as_ref().is_some_and(|site| SessionLock::is_held(&self.paths, &site.session))
    }

    /// The one that its tickets were last taken in by. Another's issues would pass for these having gone.
    pub fn workflow_file(&self) -> Option<PathBuf> {
        self.post.folder.join("workflow").read_link().ok().filter(|file| file.exists())
    }

    pub fn set_workflow_file(&self, file: &Path) -> Result<()> {
        let link = self.post.folder.join("workflow");
        if self.workflow_file().as_deref() != Some(file) {
            fs::create_private_dir(&self.post.folder)?;
            std::fs::remove_file(&link).ok();
            std::os::unix::fs::symlink(file, &link).or_else(|error| link.read_link().map(drop).map_err(|_| error))?;
        }
        Ok(())
    }

    /// Waits for a run that has been told to stop. Says whether it has.
    pub async fn until_let_go(&self, id: &IssueId) -> Result<bool> {
        for _ in 0..LONGEST_STOP.div_duration_f32(GLANCE) as u32 {
            if self.find(id)?.is_none_or(|ticket| ticket.holder.is_none()) || self.post.holder().is_none() {
                return Ok(true);
            }
            tokio::time::sleep(GLANCE).await;
        }
        Ok(false)
    }

    /// Returns its session, once its agent has left that. It must be opened at once.
    pub async fn take_over(&self, name: &str, runtime: &Runtime) -> Result<SessionId> {
        let ticket = self.named(name)?;
        let (id, session) = (&ticket.issue.id, ticket.session_here(runtime)?.id);
        self.change(id, Ticket::take_over)?;
        self.post.ring();
        ensure!(
            self.until_let_go(id).await?,
            "issue {id} is paused, but its run has not stopped yet; try again in a moment"
        );
        self.change(id, Ticket::take_over).map(|()| session)
    }

    /// For a program to read.
    pub fn in_full(&self, ticket: &Ticket) -> Result<Value> {
        let (id, site, mut all) = (&ticket.issue.id, ticket.site.as_ref(), serde_json::to_value(ticket.summary())?);
        let more = [
            ("author", json!(ticket.issue.author)),
            ("labels", json!(ticket.issue.labels)),
            ("commit", json!(ticket.commit)),
            ("workspace", json!(site.map(|site| site.folder.to_string_lossy()))),
            ("worker", json!(site.and_then(|site| site.worker.as_ref()))),
            ("waiting_feedback", json!(ticket.feedback)),
            ("report", json!(ticket.summary)),
            ("text", json!(self.text(id)?)),
            ("log", json!(self.lines(id, 0, LINES_SHOWN)?)),
        ];
        more.into_iter().for_each(|(name, value)| all[name] = value);
        Ok(all)
    }

    fn select(&self, condition: &str, values: &[&dyn ToSql]) -> Result<Vec<Ticket>> {
        let sql = format!("SELECT body FROM tickets WHERE project = ?1 AND {condition}");
        self.store.read(|db| bodies(db, &sql, &*[&[&self.project.0 as &dyn ToSql], values].concat()))
    }

    fn count(&self, condition: &str) -> Result<usize> {
        let sql = format!("SELECT count(*) FROM tickets WHERE project = ? AND {condition}");
        self.store
            .read(|db| Ok(db.prepare_cached(&sql)?.query_row([self.project.0], |row| row.get::<_, u32>(0))? as usize))
    }

    fn revision_in(&self, db: &Connection) -> Result<i64> {
        let sql = "SELECT coalesce(max(revision), 0) FROM tickets WHERE project = ?";
        Ok(db.prepare_cached(sql)?.query_row([self.project.0], |row| row.get(0))?)
    }

    fn put(&self, db: &Connection, ticket: &mut Ticket) -> Result<()> {
        let Ticket { issue, reason, summary, news, feedback, notes, new_text, .. } = ticket;
        let fresh = news.iter_mut().filter(|news| !news.is_told).map(|news| &mut news.text);
        for words in
            [&mut issue.title, reason, summary].into_iter().chain(fresh).chain(feedback).chain(notes).chain(new_text)
        {
            *words = text::printable(&self.secrets.redact(words)).into();
        }
        ticket.updated = Timestamp::now();
        let sql = "UPDATE tickets SET revision = ?3, turn = ?4, alarm = ?5, is_out = ?6, is_followed = ?7, has_chores = ?8, body = ?9
                   WHERE project = ?1 AND id = ?2 RETURNING number";
        let values = params![
            self.project.0,
            ticket.issue.id.0,
            self.revision_in(db)? + 1,
            ticket.turn(),
            ticket.alarm().map(Timestamp::as_microsecond),
            ticket.is_out(),
            !ticket.is_closed,
            !ticket.chores.is_empty(),
            serde_json::to_string(ticket)?
        ];
        let number: i64 = db.prepare_cached(sql)?.query_row(values, |row| row.get(0))?;
        if let Some(text) = &ticket.new_text {
            db.prepare_cached("INSERT OR REPLACE INTO ticket_texts VALUES (?, ?)")?.execute(params![number, text])?;
        }
        for note in &ticket.notes {
            let values = params![number, ticket.updated.as_microsecond(), note];
            db.prepare_cached("INSERT INTO ticket_lines VALUES (NULL, ?, ?, ?)")?.execute(values)?;
        }
        if !ticket.is_out() {
            let sql = "DELETE FROM ticket_lines WHERE ticket = ?1
                       AND id <= (SELECT id FROM ticket_lines WHERE ticket = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
            db.prepare_cached(sql)?.execute([number, LINES_KEPT])?;
        }
        Ok(())
    }
}

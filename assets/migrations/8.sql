-- An issue's workspace does not take up the project's plan, and the project does not take up one that is made there.
ALTER TABLE workspaces ADD COLUMN is_apart INTEGER NOT NULL DEFAULT 0;
ALTER TABLE plans ADD COLUMN is_apart INTEGER NOT NULL DEFAULT 0;

CREATE TABLE tickets (
    number      INTEGER PRIMARY KEY,
    project     INTEGER NOT NULL REFERENCES workspaces,
    id          TEXT NOT NULL COLLATE NOCASE,
    -- Counts up over the project's tickets, with each change.
    revision    INTEGER NOT NULL,
    -- These five follow from the body, and are here to be searched.
    turn        INTEGER,
    alarm       INTEGER,
    is_out      INTEGER NOT NULL,
    is_followed INTEGER NOT NULL,
    has_chores  INTEGER NOT NULL,
    -- JSON: an orchestrator::Ticket.
    body        TEXT NOT NULL,
    UNIQUE (project, id)
) STRICT;

CREATE INDEX tickets_by_revision ON tickets (project, revision);
CREATE INDEX tickets_in_line ON tickets (project, turn) WHERE turn IS NOT NULL;
CREATE INDEX tickets_with_alarms ON tickets (project, alarm) WHERE alarm IS NOT NULL;
CREATE INDEX tickets_out ON tickets (project) WHERE is_out;
CREATE INDEX tickets_with_chores ON tickets (project) WHERE has_chores;

-- Apart from the rest, because it is long and seldom read.
CREATE TABLE ticket_texts (
    ticket INTEGER PRIMARY KEY REFERENCES tickets,
    text   TEXT NOT NULL
) STRICT;

CREATE TABLE ticket_lines (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    ticket INTEGER NOT NULL REFERENCES tickets,
    at     INTEGER NOT NULL,
    text   TEXT NOT NULL
) STRICT;

CREATE INDEX lines_of_ticket ON ticket_lines (ticket, id);

CREATE TABLE cron_jobs (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES workspaces,
    -- JSON: a cron::Job.
    body    TEXT NOT NULL
) STRICT;

CREATE TABLE cron_runs (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES workspaces,
    -- JSON: a cron::Run.
    body    TEXT NOT NULL
) STRICT;

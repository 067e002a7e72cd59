CREATE TABLE plans (
    id      INTEGER PRIMARY KEY,
    -- The workspace that is the repository's main worktree.
    project INTEGER NOT NULL REFERENCES workspaces,
    name    TEXT NOT NULL COLLATE NOCASE,
    -- active, suspended, completed, abandoned or archived.
    state   TEXT NOT NULL,
    UNIQUE (project, name)
) STRICT;

ALTER TABLE workspaces ADD COLUMN plan INTEGER REFERENCES plans;
ALTER TABLE sessions ADD COLUMN plan INTEGER REFERENCES plans;
-- JSON: a protocol::TaskRef. The session's is that of its running turn.
ALTER TABLE sessions ADD COLUMN goal TEXT;
-- The newest change of any session when this one's checks last ran.
ALTER TABLE sessions ADD COLUMN checked_through INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queue ADD COLUMN goal TEXT;

CREATE TABLE tasks (
    plan              INTEGER NOT NULL REFERENCES plans,
    id                INTEGER NOT NULL,
    -- Every task ranks above its prerequisites.
    rank              INTEGER NOT NULL,
    -- JSON: a board::Task. The columns after it repeat parts of it, for the indexes.
    body              TEXT NOT NULL,
    label             TEXT,
    subject           TEXT NOT NULL,
    priority          INTEGER NOT NULL,
    is_open           INTEGER NOT NULL,
    rests_on_evidence INTEGER NOT NULL,
    UNIQUE (plan, id)
) STRICT;

CREATE INDEX tasks_in_order ON tasks (plan, rank);
CREATE INDEX labelled_tasks ON tasks (plan, label) WHERE label IS NOT NULL;
CREATE INDEX tasks_by_subject ON tasks (plan, subject);
CREATE INDEX open_tasks ON tasks (plan, priority DESC, rank, id) WHERE is_open;
CREATE INDEX tasks_with_evidence ON tasks (plan) WHERE rests_on_evidence;

-- The other direction of each task's list of prerequisites.
CREATE TABLE dependents (
    plan         INTEGER NOT NULL,
    prerequisite INTEGER NOT NULL,
    dependent    INTEGER NOT NULL,
    PRIMARY KEY (plan, prerequisite, dependent)
) STRICT, WITHOUT ROWID;

-- One run of a check's command.
CREATE TABLE runs (
    id   INTEGER PRIMARY KEY,
    -- JSON: a board::Run.
    body TEXT NOT NULL
) STRICT;

-- The newest run for each thing that a task's check has been run on.
CREATE TABLE evidence (
    plan   INTEGER NOT NULL,
    task   INTEGER NOT NULL,
    -- A hash of the check and of the content that the task vouches for.
    basis  INTEGER NOT NULL,
    run    INTEGER NOT NULL REFERENCES runs,
    passed INTEGER NOT NULL,
    PRIMARY KEY (plan, basis, task),
    FOREIGN KEY (plan, task) REFERENCES tasks (plan, id) ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

CREATE INDEX evidence_by_task ON evidence (plan, task, run);

-- The files that runs saw, in pieces that runs share. See board/manifest.rs.
CREATE TABLE manifests (
    digest INTEGER PRIMARY KEY,
    bytes  BLOB NOT NULL
) STRICT;

CREATE TABLE board_history (
    id     INTEGER PRIMARY KEY,
    plan   INTEGER NOT NULL REFERENCES plans,
    task   INTEGER,
    at     INTEGER NOT NULL,
    actor  TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL
) STRICT;

CREATE INDEX board_history_by_task ON board_history (plan, task);

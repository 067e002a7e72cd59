CREATE TABLE workspaces (
    id          INTEGER PRIMARY KEY,
    path        BLOB NOT NULL UNIQUE,
    -- Two ways to recognise the folder after it has moved: its inode, and a commit that it held.
    inode       TEXT,
    held_commit TEXT
) STRICT;

CREATE TABLE sessions (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    workspace   INTEGER NOT NULL REFERENCES workspaces,
    -- The launch folder, relative to the workspace.
    folder      BLOB NOT NULL,
    -- The start of the first prompt. A session that has had none is not listed.
    title       TEXT,
    forked_from TEXT,
    -- Times are microseconds since 1970.
    created     INTEGER NOT NULL,
    updated     INTEGER NOT NULL,
    model       TEXT NOT NULL DEFAULT '',
    -- JSON: a protocol::Choices.
    choices     TEXT NOT NULL DEFAULT '{}',
    -- JSON: the sum over the session's log.
    usage       TEXT NOT NULL DEFAULT '{}'
) STRICT;

CREATE INDEX sessions_by_workspace ON sessions (workspace);

CREATE TABLE entries (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq     INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    -- JSON: a protocol::Entry.
    body    TEXT NOT NULL,
    UNIQUE (session, seq)
) STRICT;

-- What the person sent while a turn was running, until the model is given it.
CREATE TABLE queue (
    id      INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    text    TEXT NOT NULL,
    steers  INTEGER NOT NULL
) STRICT;

-- The person's answers that outlast one call: for one session, or for a repository with all its worktrees.
CREATE TABLE grants (
    project BLOB NOT NULL,
    session INTEGER REFERENCES sessions ON DELETE CASCADE,
    text    TEXT NOT NULL
) STRICT;

CREATE INDEX grants_by_project ON grants (project);

-- Every decision of the policy. One made for another program has no session.
CREATE TABLE decisions (
    id        INTEGER PRIMARY KEY,
    at        INTEGER NOT NULL,
    workspace BLOB NOT NULL,
    session   INTEGER REFERENCES sessions ON DELETE CASCADE,
    tool      TEXT NOT NULL,
    subject   TEXT NOT NULL,
    outcome   TEXT NOT NULL,
    rule      TEXT NOT NULL
) STRICT;

CREATE INDEX decisions_by_session ON decisions (session);

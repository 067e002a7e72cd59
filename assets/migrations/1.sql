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
    -- For looking entries up. It becomes 'rewound' when a later rewind takes the entry out of the conversation.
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

-- Each workspace as it was last seen. A path with no row is absent. States are checkpoint::State's bytes.
CREATE TABLE picture (
    workspace INTEGER NOT NULL,
    path      BLOB NOT NULL,
    state     BLOB NOT NULL,
    -- A hash of the file's size, times and inode, or 0 if those cannot be trusted.
    stamp     INTEGER NOT NULL,
    inode     INTEGER NOT NULL,
    PRIMARY KEY (workspace, path)
) STRICT, WITHOUT ROWID;

CREATE INDEX skipped_paths ON picture (workspace, path) WHERE state = x'01';

-- The unprotected paths that the person has been told of.
CREATE TABLE told_of (
    workspace INTEGER NOT NULL,
    path      BLOB NOT NULL,
    PRIMARY KEY (workspace, path)
) STRICT, WITHOUT ROWID;

-- About how many bytes each workspace's stored contents take.
CREATE TABLE picture_sizes (
    workspace INTEGER PRIMARY KEY,
    bytes     INTEGER NOT NULL
) STRICT;

CREATE TABLE changes (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace INTEGER NOT NULL REFERENCES workspaces,
    session   INTEGER REFERENCES sessions ON DELETE SET NULL,
    at        INTEGER NOT NULL,
    -- step, unattributed, undo, redo, restore, or checkpoint: a named one, whose files are those that have changed since.
    kind      TEXT NOT NULL,
    subject   TEXT NOT NULL,
    head      TEXT NOT NULL,
    uncertain INTEGER NOT NULL DEFAULT 0,
    undone    INTEGER NOT NULL DEFAULT 0,
    -- JSON: the ids of the changes that this one reverses whole.
    reverses  TEXT NOT NULL DEFAULT '[]',
    -- JSON: its renames of paths that are left out.
    moves     TEXT NOT NULL DEFAULT '[]'
) STRICT;

CREATE INDEX changes_by_kind ON changes (workspace, kind);

CREATE TABLE change_files (
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    path   BLOB NOT NULL,
    before BLOB NOT NULL,
    after  BLOB NOT NULL,
    -- The undo that took back this path without the rest of the change.
    taken_back_by INTEGER,
    PRIMARY KEY (change, path)
) STRICT, WITHOUT ROWID;

-- The step or restore that is under way in a workspace. One that is here when the workspace's lock is free was cut
-- short by a crash.
CREATE TABLE under_way (
    workspace INTEGER PRIMARY KEY,
    -- JSON: a checkpoint::Intent.
    intent    TEXT NOT NULL
) STRICT;

-- What a session's model is to be told at its next request.
CREATE TABLE tidings (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    text    TEXT NOT NULL
) STRICT;

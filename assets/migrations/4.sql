-- A child agent has a session of its own, under the one that the person opened.
ALTER TABLE sessions ADD COLUMN lead TEXT REFERENCES sessions (id) ON DELETE CASCADE;
ALTER TABLE sessions ADD COLUMN team TEXT COLLATE NOCASE;
-- JSON: a crew::Run.
ALTER TABLE sessions ADD COLUMN run TEXT;
-- Its turn was set down between steps, for another process to go on with.
ALTER TABLE sessions ADD COLUMN is_handed_over INTEGER NOT NULL DEFAULT 0;
-- What it waits for the person to answer, in a line. It means something only while the session is open.
ALTER TABLE sessions ADD COLUMN question TEXT;
CREATE INDEX sessions_by_lead ON sessions (lead) WHERE lead IS NOT NULL;

ALTER TABLE tidings RENAME TO inbox;
-- An agent or a job. kitty's own words have none.
ALTER TABLE inbox ADD COLUMN sender TEXT;
-- For a call that waits for the same news to find it by.
ALTER TABLE inbox ADD COLUMN topic TEXT;
ALTER TABLE inbox ADD COLUMN wakes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX inbox_by_session ON inbox (session);

CREATE TABLE members (
    session    TEXT NOT NULL UNIQUE REFERENCES sessions (id) ON DELETE CASCADE,
    lead       TEXT NOT NULL,
    name       TEXT NOT NULL COLLATE NOCASE,
    is_working INTEGER NOT NULL,
    -- Its latest call, in a line.
    doing      TEXT NOT NULL DEFAULT '',
    -- JSON: a crew::Member.
    body       TEXT NOT NULL,
    UNIQUE (lead, name)
) STRICT;

CREATE INDEX working_members ON members (lead) WHERE is_working;

CREATE TABLE jobs (
    lead   TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    -- JSON: a crew::Job.
    body   TEXT NOT NULL,
    PRIMARY KEY (lead, number)
) STRICT;

CREATE TABLE worktrees (
    workspace INTEGER PRIMARY KEY REFERENCES workspaces,
    project   INTEGER NOT NULL REFERENCES workspaces,
    name      TEXT NOT NULL COLLATE NOCASE,
    -- JSON: a worktree::Worktree.
    body      TEXT NOT NULL,
    UNIQUE (project, name)
) STRICT;

-- The files that a worktree and its source last had in common. States are checkpoint::State's bytes.
CREATE TABLE worktree_bases (
    workspace INTEGER NOT NULL REFERENCES worktrees ON DELETE CASCADE,
    path      BLOB NOT NULL,
    state     BLOB NOT NULL,
    PRIMARY KEY (workspace, path)
) STRICT, WITHOUT ROWID;

-- What a worktree's base was before a merge moved it. It counts again if that merge is undone.
CREATE TABLE worktree_merges (
    workspace INTEGER NOT NULL REFERENCES worktrees ON DELETE CASCADE,
    change    INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    path      BLOB NOT NULL,
    state     BLOB NOT NULL,
    PRIMARY KEY (change, path)
) STRICT, WITHOUT ROWID;

-- Every request to a model. It outlives its session, since the money stays spent.
CREATE TABLE requests (
    at           INTEGER NOT NULL,
    model        TEXT NOT NULL,
    role         TEXT NOT NULL,
    input        INTEGER NOT NULL,
    cache_read   INTEGER NOT NULL,
    output       INTEGER NOT NULL,
    cost         REAL,
    -- Until its first word, and until its end.
    first_millis INTEGER,
    millis       INTEGER NOT NULL,
    failure      TEXT
) STRICT;

CREATE INDEX requests_by_time ON requests (at);

-- A skill that an agent has loaded, until a task of that agent's passes its check.
CREATE TABLE skills_in_use (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    skill   TEXT NOT NULL,
    PRIMARY KEY (session, skill)
) STRICT, WITHOUT ROWID;

-- The latest verdict on each task that used a skill.
CREATE TABLE skill_trials (
    skill  TEXT NOT NULL,
    task   TEXT NOT NULL,
    passed INTEGER NOT NULL,
    PRIMARY KEY (skill, task)
) STRICT, WITHOUT ROWID;

-- The name of a project's folder of notes.
ALTER TABLE workspaces ADD COLUMN memory TEXT;

-- The rest is an index of the memory files and of the sessions' logs, and can be made again from those.
CREATE TABLE memory_files (
    id     INTEGER PRIMARY KEY,
    folder TEXT NOT NULL,
    -- Empty for the folder itself.
    name   TEXT NOT NULL,
    -- A hash of its size and times.
    stamp  INTEGER NOT NULL,
    UNIQUE (folder, name)
) STRICT;

CREATE TABLE memories (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    id      TEXT NOT NULL,
    -- Null for all projects.
    project INTEGER,
    kind    TEXT NOT NULL,
    text    TEXT NOT NULL,
    file    INTEGER REFERENCES memory_files ON DELETE CASCADE,
    session INTEGER REFERENCES sessions ON DELETE CASCADE
) STRICT;

CREATE INDEX memories_by_id ON memories (id);
CREATE INDEX memories_by_file ON memories (file) WHERE file IS NOT NULL;
CREATE INDEX memories_by_session ON memories (session) WHERE session IS NOT NULL;

CREATE VIRTUAL TABLE memory_words USING fts5 (words, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2');

CREATE TRIGGER forget_words AFTER DELETE ON memories BEGIN
    DELETE FROM memory_words WHERE rowid = old.number;
END;

CREATE TABLE memory_vectors (
    memory INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    model  TEXT NOT NULL,
    vector BLOB NOT NULL
) STRICT;

-- How much of its log has been indexed, and as of when.
ALTER TABLE sessions ADD COLUMN indexed_through INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN indexed_at INTEGER NOT NULL DEFAULT 0;

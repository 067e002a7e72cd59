-- JSON: the paths that are read for the model when the message is delivered.
ALTER TABLE queue ADD COLUMN attachments TEXT NOT NULL DEFAULT '[]';
-- 0 for a follow-up, 1 for steering, 2 for a shell command.
ALTER TABLE queue RENAME COLUMN steers TO delivery;

-- What has been typed and not sent. A draft outlives a session that was never used, so it is no child of one.
CREATE TABLE drafts (
    session   TEXT NOT NULL,
    -- prompt or review.
    kind      TEXT NOT NULL,
    workspace INTEGER NOT NULL REFERENCES workspaces,
    -- JSON, in the front end's own form.
    draft     TEXT NOT NULL,
    PRIMARY KEY (session, kind)
) STRICT;

-- What was sent from a prompt box, commands included.
CREATE TABLE sent (
    id        INTEGER PRIMARY KEY,
    workspace INTEGER NOT NULL REFERENCES workspaces,
    session   TEXT NOT NULL,
    -- JSON: a protocol::Draft.
    draft     TEXT NOT NULL
) STRICT;

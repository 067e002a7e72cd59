-- What kitty knows of a branch on its way to a pull request.
CREATE TABLE shipments (
    project INTEGER NOT NULL REFERENCES workspaces,
    branch  TEXT NOT NULL,
    -- JSON: a ship::Record.
    body    TEXT NOT NULL,
    PRIMARY KEY (project, branch)
) STRICT;

-- JSON: a board::Course, for a plan that a flow has made.
ALTER TABLE plans ADD COLUMN course TEXT;

-- Every step that can write asks for these.
CREATE INDEX fenced_plans ON plans (course ->> 'workspace') WHERE state = 'active' AND course ->> 'fence' IS NOT NULL;

CREATE TABLE variants (
    id      INTEGER PRIMARY KEY,
    project INTEGER NOT NULL REFERENCES workspaces,
    flow    TEXT NOT NULL,
    -- JSON: a flow::Variant.
    body    TEXT NOT NULL
) STRICT;

-- Each approval, rejection and review.
CREATE TABLE verdicts (
    plan INTEGER NOT NULL REFERENCES plans,
    task INTEGER NOT NULL,
    run  INTEGER NOT NULL REFERENCES runs,
    PRIMARY KEY (plan, task, run)
) STRICT;

-- Cursors, bindings and the like, each as JSON.
CREATE TABLE gateway_state (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- A message stays for a week after it is dealt with, without its body, so that a repeat of it is known.
CREATE TABLE gateway_inbox (
    id      INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    key     TEXT NOT NULL,
    at      INTEGER NOT NULL,
    -- JSON: a gateway::Incoming.
    body    TEXT,
    UNIQUE (channel, key)
) STRICT;

CREATE INDEX gateway_unread ON gateway_inbox (id) WHERE body IS NOT NULL;

CREATE TABLE gateway_outbox (
    id      INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    -- JSON: a gateway::Outgoing.
    body    TEXT NOT NULL
) STRICT;

CREATE TABLE gateway_log (
    id      INTEGER PRIMARY KEY,
    channel TEXT,
    at      INTEGER NOT NULL,
    text    TEXT NOT NULL
) STRICT;

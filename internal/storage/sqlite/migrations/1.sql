-- Times are Unix nanoseconds. Each table set N also has a table rows_N.

CREATE TABLE generations (
  number         INTEGER PRIMARY KEY AUTOINCREMENT,
  physical_id    TEXT NOT NULL UNIQUE,
  collection     TEXT NOT NULL,
  scope          TEXT NOT NULL,
  identity       TEXT NOT NULL,
  mode           TEXT NOT NULL,
  schema_version INTEGER NOT NULL,
  role           TEXT NOT NULL CHECK (role IN ('head', 'retired', 'private')),
  opened         INTEGER NOT NULL, -- rises whenever a source claims a head
  claimed_at     INTEGER NOT NULL  -- when a claim was last taken, renewed or released
) STRICT;
CREATE UNIQUE INDEX heads ON generations (collection, scope, identity, mode, schema_version)
  WHERE role = 'head';

CREATE TABLE claims (
  id          TEXT PRIMARY KEY,
  physical_id TEXT NOT NULL REFERENCES generations (physical_id) ON DELETE CASCADE,
  acquired    INTEGER NOT NULL,
  expiry      INTEGER NOT NULL,
  pid         INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- A drop or a purge ends every run on a generation up to this number, even a run
-- whose claim had already expired. The subject is a hash, so no scope is kept.
CREATE TABLE revocations (
  subject BLOB PRIMARY KEY,
  through INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- A table set that no position points to is garbage.
CREATE TABLE table_sets (id INTEGER PRIMARY KEY AUTOINCREMENT) STRICT;

CREATE TABLE positions (
  physical_id    TEXT NOT NULL UNIQUE REFERENCES generations (physical_id) ON DELETE CASCADE,
  signal         INTEGER NOT NULL DEFAULT 0, -- rises with anything that peers should wake for
  table_set      INTEGER NOT NULL,           -- the visible rows
  version        INTEGER NOT NULL DEFAULT 0,
  evidence       TEXT NOT NULL DEFAULT 'unknown' CHECK (evidence IN ('unknown', 'complete', 'incompatible')),
  subsets_rev    INTEGER NOT NULL DEFAULT 0, -- rises when a subset or a demand changes,
  subsets_forgot INTEGER NOT NULL DEFAULT 0, -- and was this when a subset was last deleted
  confirmed_at   INTEGER,
  term           INTEGER NOT NULL DEFAULT 0,
  leader         TEXT NOT NULL DEFAULT '',   -- a claim's ID
  leader_term    INTEGER NOT NULL DEFAULT 0, -- its first term, which names its lock file
  lease          INTEGER,
  heartbeat      INTEGER,                    -- when the lease began
  received       INTEGER NOT NULL DEFAULT 0, -- changes that its run had been sent by then
  asked          INTEGER NOT NULL DEFAULT 0, -- tickets: the last request to get fresh,
  served         INTEGER NOT NULL DEFAULT 0, -- the last that a commit has answered,
  resync         INTEGER NOT NULL DEFAULT 0, -- and an unanswered one that wants a reset
  staging        INTEGER NOT NULL DEFAULT 0, -- the table set of a first load or a reset
  staging_ticket INTEGER NOT NULL DEFAULT 0, -- the last ticket asked before it began
  staged         INTEGER NOT NULL DEFAULT 0,
  spill          INTEGER NOT NULL DEFAULT 0, -- the table set of a commit too large for memory
  overlay        INTEGER NOT NULL DEFAULT 0, -- the table set of rows as pending mutations leave them
  seen           INTEGER NOT NULL DEFAULT 0, -- the last mutation that the visible rows reflect
  pending        INTEGER NOT NULL DEFAULT 0, -- there is one after it
  rebase         INTEGER NOT NULL DEFAULT 0, -- counts changes to what their mutators read,
  rebased        INTEGER NOT NULL DEFAULT 0, -- and those that they have run again for
  failing_since  INTEGER,
  permanent      INTEGER NOT NULL DEFAULT 0,
  failure        TEXT NOT NULL DEFAULT '',
  indexes        TEXT NOT NULL,
  horizon        TEXT,
  checkpoint     BLOB,
  token          BLOB,
  metadata       BLOB
) STRICT;

CREATE TABLE holders (
  table_set INTEGER NOT NULL,
  tbl       TEXT NOT NULL,
  key       TEXT NOT NULL,
  holder    TEXT NOT NULL,
  PRIMARY KEY (table_set, tbl, key, holder)
) STRICT, WITHOUT ROWID;
CREATE INDEX holders_by_name ON holders (table_set, holder);

-- The change log is a ring: a version overwrites the one that had its slot.
CREATE TABLE changes (
  physical_id TEXT NOT NULL REFERENCES generations (physical_id) ON DELETE CASCADE,
  slot        INTEGER NOT NULL,
  version     INTEGER NOT NULL,
  kind        TEXT NOT NULL CHECK (kind IN ('commit', 'reset')),
  keys        TEXT, -- {table: [key]}, or NULL for too many to list
  local       INTEGER, -- equal to version if only pending mutations made it
  UNIQUE (physical_id, slot)
) STRICT;

-- The newest server transactions that have been committed here.
CREATE TABLE transactions (
  physical_id TEXT NOT NULL REFERENCES generations (physical_id) ON DELETE CASCADE,
  ordinal     INTEGER NOT NULL,
  id          INTEGER NOT NULL,
  PRIMARY KEY (physical_id, ordinal)
) STRICT, WITHOUT ROWID;
CREATE INDEX transactions_by_id ON transactions (physical_id, id);

CREATE TABLE subsets (
  id          INTEGER PRIMARY KEY AUTOINCREMENT,
  physical_id TEXT NOT NULL REFERENCES generations (physical_id) ON DELETE CASCADE,
  rev         INTEGER NOT NULL DEFAULT 1, -- subsets_rev when it or its demands last changed
  asked       INTEGER NOT NULL DEFAULT 1, -- tickets: the last request to load it,
  served      INTEGER NOT NULL DEFAULT 0, -- the last that a load has answered,
  failed      INTEGER NOT NULL DEFAULT 0, -- and the last whose load failed
  loaded_at   INTEGER,                    -- NULL until it has settled
  used_at     INTEGER NOT NULL,
  bytes       INTEGER NOT NULL DEFAULT 0,
  failure     TEXT NOT NULL DEFAULT '',
  boundary    TEXT,                       -- the last row of a full window
  token       BLOB,                       -- from a load while buffering
  query       TEXT NOT NULL,
  UNIQUE (physical_id, query)
) STRICT;
CREATE INDEX subsets_by_rev ON subsets (physical_id, rev);

CREATE TABLE demands (
  subset INTEGER NOT NULL REFERENCES subsets (id) ON DELETE CASCADE,
  claim  TEXT NOT NULL REFERENCES claims (id) ON DELETE CASCADE,
  PRIMARY KEY (subset, claim)
) STRICT, WITHOUT ROWID;
CREATE INDEX demands_by_claim ON demands (claim);
CREATE TRIGGER demands_end BEFORE DELETE ON claims WHEN EXISTS (SELECT 1 FROM demands WHERE claim = old.id) BEGIN
  UPDATE positions SET subsets_rev = subsets_rev + 1 WHERE physical_id = old.physical_id;
  UPDATE subsets SET rev = coalesce((SELECT subsets_rev FROM positions WHERE physical_id = old.physical_id), rev)
    WHERE id IN (SELECT subset FROM demands WHERE claim = old.id);
END;

-- An outbox belongs to no generation, so nothing but a drop or a purge deletes it.
CREATE TABLE outboxes (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  collection TEXT NOT NULL,
  scope      TEXT NOT NULL,
  identity   TEXT NOT NULL,
  client     TEXT NOT NULL,              -- its name at the server
  since      INTEGER NOT NULL DEFAULT 0, -- the fate of a missing mutation up to this ID is unknown
  number     INTEGER NOT NULL DEFAULT 0, -- of that client's last mutation
  accepted   INTEGER NOT NULL DEFAULT 0, -- counts the writes that a later fetch confirms
  sender     TEXT NOT NULL DEFAULT '',   -- a claim's ID
  lease      INTEGER,
  failure    TEXT NOT NULL DEFAULT '',
  UNIQUE (collection, scope, identity)
) STRICT;

CREATE TABLE mutations (
  id             INTEGER PRIMARY KEY AUTOINCREMENT,
  outbox         INTEGER NOT NULL REFERENCES outboxes (id) ON DELETE CASCADE,
  number         INTEGER NOT NULL,
  state          TEXT NOT NULL DEFAULT 'pending'
                 CHECK (state IN ('pending', 'accepted', 'seen', 'refused', 'doubtful', 'discarded')),
  attempted      INTEGER NOT NULL DEFAULT 0, -- it may have reached the server
  void           INTEGER NOT NULL DEFAULT 0, -- discarded, but its number must be used up
  reads          INTEGER NOT NULL,           -- its effects depend on other rows
  proof          TEXT NOT NULL DEFAULT '' CHECK (proof IN ('', 'number', 'transaction', 'match', 'fetch')),
  mark           INTEGER NOT NULL DEFAULT 0, -- the transaction's ID, or the outbox's count for a fetch
  accepted_at    INTEGER,
  created_at     INTEGER NOT NULL,
  schema_version INTEGER NOT NULL,
  key            TEXT NOT NULL,
  reason         TEXT NOT NULL DEFAULT '',
  name           TEXT NOT NULL,
  args           BLOB NOT NULL
) STRICT;
CREATE INDEX mutations_by_state ON mutations (outbox, state);
CREATE INDEX mutations_sent ON mutations (outbox, number) WHERE attempted AND state IN ('pending', 'accepted', 'seen');
CREATE INDEX mutations_waived ON mutations (outbox) WHERE reason != '' AND state IN ('pending', 'accepted');
CREATE INDEX mutations_awaited ON mutations (outbox, state, proof, accepted_at) WHERE state IN ('accepted', 'seen');
CREATE INDEX mutations_reading ON mutations (outbox, schema_version, name) WHERE reads AND state IN ('pending', 'accepted', 'seen');

-- How many mutations there are of each kind, so that nothing has to count them.
CREATE TABLE tallies (
  outbox INTEGER NOT NULL REFERENCES outboxes (id) ON DELETE CASCADE,
  state  TEXT NOT NULL,
  void   INTEGER NOT NULL,
  n      INTEGER NOT NULL,
  PRIMARY KEY (outbox, state, void)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON mutations BEGIN
  INSERT INTO tallies VALUES (new.outbox, new.state, new.void, 1) ON CONFLICT DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER tally_update AFTER UPDATE OF state, void ON mutations BEGIN
  UPDATE tallies SET n = n - 1 WHERE outbox = old.outbox AND state = old.state AND void = old.void;
  INSERT INTO tallies VALUES (new.outbox, new.state, new.void, 1) ON CONFLICT DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON mutations BEGIN
  UPDATE tallies SET n = n - 1 WHERE outbox = old.outbox AND state = old.state AND void = old.void;
END;

CREATE TABLE effects (
  mutation INTEGER NOT NULL REFERENCES mutations (id) ON DELETE CASCADE,
  outbox   INTEGER NOT NULL,
  tbl      TEXT NOT NULL,
  key      TEXT NOT NULL,
  op       INTEGER NOT NULL CHECK (op IN (0, 1, 2)), -- put, patch, delete
  fields   BLOB NOT NULL DEFAULT x'', -- a hash of the names that a patch sets
  value    BLOB,
  base     BLOB -- for a source that sends rows, the one that the mutation was made on
) STRICT;
CREATE INDEX effects_by_mutation ON effects (mutation);
CREATE UNIQUE INDEX effects_by_row ON effects (outbox, tbl, key, mutation);
CREATE INDEX effects_by_fields ON effects (outbox, tbl, key, fields, mutation);

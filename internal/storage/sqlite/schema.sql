-- The present format, for a new file. A test holds it to what the migrations make.
-- Times are Unix nanoseconds.

CREATE TABLE generations (
  number         INTEGER PRIMARY KEY AUTOINCREMENT,
  physical_id    TEXT NOT NULL UNIQUE,
  collection     TEXT NOT NULL,
  scope          TEXT NOT NULL,
  identity       TEXT NOT NULL,
  mode           TEXT NOT NULL,
  schema_version INTEGER NOT NULL,
  role           TEXT NOT NULL CHECK (role IN ('head', 'retired', 'private')),
  opened         INTEGER NOT NULL,        -- rises in its scope whenever a source claims a head
  claimed_at     INTEGER NOT NULL,        -- when a claim was last taken, renewed or released
  server         TEXT NOT NULL DEFAULT '', -- whose outbox it shows
  unowned        INTEGER NOT NULL DEFAULT 0 -- format 1 stored it, and no user has come for it yet
) STRICT;
CREATE UNIQUE INDEX heads ON generations (collection, scope, identity, mode, schema_version)
  WHERE role = 'head';
CREATE INDEX generations_by_scope ON generations (collection, scope);
CREATE INDEX generations_to_reclaim ON generations (physical_id) WHERE role != 'head';

-- For the digests that tell a source's users apart.
CREATE TABLE salt (salt BLOB NOT NULL) STRICT;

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

CREATE TABLE table_sets (
  id      INTEGER PRIMARY KEY AUTOINCREMENT,
  size    INTEGER NOT NULL DEFAULT 0, -- in rows
  tail    INTEGER NOT NULL DEFAULT 0, -- the number of the first row that has no entries yet, or 0
  garbage INTEGER NOT NULL DEFAULT 0  -- no position points to it any more
) STRICT;
CREATE INDEX garbage_sets ON table_sets (id) WHERE garbage;

-- The rows of all table sets. An ID is the set's, times 2^35, plus the row's number in that set.
CREATE TABLE stored_rows (
  id      INTEGER PRIMARY KEY,
  tbl     TEXT NOT NULL,
  key     TEXT NOT NULL,
  value   TEXT NOT NULL,
  meta    BLOB,
  holders TEXT -- a JSON array, or NULL for none
);

-- Every index of every table set. An entry begins with its set and its index, and sorts as its row does.
CREATE TABLE index_entries (
  entry  BLOB PRIMARY KEY,
  number INTEGER NOT NULL -- of the row
) WITHOUT ROWID;

-- The entries of these indexes are garbage.
CREATE TABLE dropped_indexes (
  table_set INTEGER NOT NULL,
  number    INTEGER NOT NULL
) STRICT;

CREATE TABLE positions (
  physical_id       TEXT NOT NULL UNIQUE REFERENCES generations (physical_id) ON DELETE CASCADE,
  signal            INTEGER NOT NULL DEFAULT 0, -- rises with anything that peers should wake for
  table_set         INTEGER NOT NULL,           -- the visible rows
  version           INTEGER NOT NULL DEFAULT 0,
  evidence          TEXT NOT NULL DEFAULT 'unknown' CHECK (evidence IN ('unknown', 'complete', 'incompatible')),
  subsets_rev       INTEGER NOT NULL DEFAULT 0, -- rises when a subset or a demand changes,
  subsets_forgot    INTEGER NOT NULL DEFAULT 0, -- and was this when a subset was last deleted
  confirmed_at      INTEGER,
  term              INTEGER NOT NULL DEFAULT 0,
  leader            TEXT NOT NULL DEFAULT '',   -- a claim's ID
  leader_term       INTEGER NOT NULL DEFAULT 0, -- its first term, which names its lock file
  lease             INTEGER,
  heartbeat         INTEGER,                    -- when the lease began
  received          INTEGER NOT NULL DEFAULT 0, -- changes that its run had been sent by then
  asked             INTEGER NOT NULL DEFAULT 0, -- tickets: the last request to get fresh,
  served            INTEGER NOT NULL DEFAULT 0, -- the last that a commit has answered,
  resync            INTEGER NOT NULL DEFAULT 0, -- and an unanswered one that wants a reset
  staging           INTEGER NOT NULL DEFAULT 0, -- the table set of a first load or a reset
  staging_ticket    INTEGER NOT NULL DEFAULT 0, -- the last ticket asked before it began
  staged            INTEGER NOT NULL DEFAULT 0,
  spill             INTEGER NOT NULL DEFAULT 0, -- the table set of a commit too large for memory
  overlay           INTEGER NOT NULL DEFAULT 0, -- the table set of rows as pending mutations leave them
  seen              INTEGER NOT NULL DEFAULT 0, -- the last mutation that the visible rows reflect
  pending           INTEGER NOT NULL DEFAULT 0, -- there is one after it
  rebase            INTEGER NOT NULL DEFAULT 0, -- rises when what lies under a pending mutation may have changed
  failing_since     INTEGER,
  permanent         INTEGER NOT NULL DEFAULT 0,
  failure           TEXT NOT NULL DEFAULT '',
  indexes           TEXT NOT NULL,
  horizon           TEXT,
  checkpoint        BLOB,
  token             BLOB,
  metadata          BLOB,
  not_before        INTEGER,                    -- the time before which the source's server has asked not to be called,
  paused_at         INTEGER,                    -- and when it asked
  attempted         INTEGER NOT NULL DEFAULT 0, -- the last mutation that may have reached the server,
  horizon_attempted INTEGER NOT NULL DEFAULT 0, -- and what that was when the horizon arrived
  overtaken_at      INTEGER,                    -- when a rebase that commits keep overtaking last asked the leader not to pull
  logs_old          INTEGER NOT NULL DEFAULT 0, -- the change log has the old values of rows
  fresh             INTEGER NOT NULL DEFAULT 0, -- the last ticket that the app took to have all that the server has,
  unprovable        TEXT NOT NULL DEFAULT '',   -- and why the last answer to such a ticket could not prove that
  described         TEXT NOT NULL DEFAULT '{}'  -- JSON: the columns of each table, if the source names them
) STRICT;

-- The change log is a ring: a version overwrites the one that had its slot.
CREATE TABLE changes (
  physical_id TEXT NOT NULL REFERENCES generations (physical_id) ON DELETE CASCADE,
  slot        INTEGER NOT NULL,
  version     INTEGER NOT NULL,
  kind        TEXT NOT NULL CHECK (kind IN ('commit', 'reset')),
  keys        TEXT,    -- {table: [key]}, or NULL for too many to list
  local       INTEGER, -- equal to version if only pending mutations made it
  old         TEXT,    -- [[table, key, value]], the confirmed rows as they were, or NULL if not logged
  UNIQUE (physical_id, slot)
) STRICT;

-- The newest server transactions that have been committed here.
CREATE TABLE transactions (
  physical_id TEXT NOT NULL REFERENCES generations (physical_id) ON DELETE CASCADE,
  ordinal     INTEGER NOT NULL,
  id          INTEGER NOT NULL,
  attempted   INTEGER NOT NULL DEFAULT 0, -- the last mutation that it can prove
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
  invalidated INTEGER NOT NULL DEFAULT 0, -- the last ticket that asked for all its rows again
  refused     INTEGER NOT NULL DEFAULT 0, -- the failure is this subset's own, and not the source's
  UNIQUE (physical_id, query)
) STRICT;
CREATE INDEX subsets_by_rev ON subsets (physical_id, rev);

CREATE TABLE demands (
  subset INTEGER NOT NULL REFERENCES subsets (id) ON DELETE CASCADE,
  claim  TEXT NOT NULL REFERENCES claims (id) ON DELETE CASCADE,
  PRIMARY KEY (subset, claim)
) STRICT, WITHOUT ROWID;
CREATE INDEX demands_by_claim ON demands (claim);

-- An outbox belongs to no generation, so nothing but a drop or a purge deletes it.
CREATE TABLE outboxes (
  id           INTEGER PRIMARY KEY AUTOINCREMENT,
  collection   TEXT NOT NULL,
  scope        TEXT NOT NULL,
  server       TEXT NOT NULL,
  name         TEXT NOT NULL,              -- of its group of clients, at the server
  since        INTEGER NOT NULL DEFAULT 0, -- the fate of a missing mutation up to this ID is unknown
  accepted     INTEGER NOT NULL DEFAULT 0, -- numbers the requests for a fetch
  sender       TEXT NOT NULL DEFAULT '',   -- a claim's ID
  lease        INTEGER,
  failure      TEXT NOT NULL DEFAULT '',
  sending      TEXT NOT NULL DEFAULT '',   -- the client that pulls ask about,
  unheard      INTEGER NOT NULL DEFAULT 0, -- and the fetch that its first push waits for
  forgotten_at INTEGER,                    -- when the server last forgot a client
  unowned      INTEGER NOT NULL DEFAULT 0, -- as for a generation
  revision     INTEGER NOT NULL DEFAULT 0, -- rises with each change to what is listed of its mutations
  UNIQUE (collection, scope, server)
) STRICT;

CREATE TABLE mutations (
  id             INTEGER PRIMARY KEY AUTOINCREMENT,
  outbox         INTEGER NOT NULL REFERENCES outboxes (id) ON DELETE CASCADE,
  number         INTEGER NOT NULL,
  state          TEXT NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'accepted', 'seen', 'refused', 'doubtful', 'discarded')),
  attempted      INTEGER NOT NULL DEFAULT 0, -- it may have reached the server
  void           INTEGER NOT NULL DEFAULT 0, -- discarded, but its number must be used up
  reads          INTEGER NOT NULL,           -- its effects depend on other rows
  proof          TEXT NOT NULL DEFAULT '' CHECK (proof IN ('', 'number', 'transaction', 'match', 'fetch')),
  awaited_fetch  INTEGER NOT NULL DEFAULT 0, -- the outbox's count for the fetch that it waits for
  accepted_at    INTEGER,
  created_at     INTEGER NOT NULL,
  schema_version INTEGER NOT NULL,
  key            TEXT NOT NULL,
  reason         TEXT NOT NULL DEFAULT '',
  name           TEXT NOT NULL,
  args           BLOB NOT NULL,
  client         TEXT NOT NULL DEFAULT '',
  waiver         TEXT NOT NULL DEFAULT '' CHECK (waiver IN ('', 'held', 'granted')),
  code           TEXT NOT NULL DEFAULT '',   -- of its refusal
  touched        TEXT,                       -- [{table, key}], once it has been rolled back
  awaited_transaction INTEGER NOT NULL DEFAULT 0 -- the ID of the transaction that it waits for
) STRICT;
CREATE INDEX mutations_by_state ON mutations (outbox, state);
CREATE INDEX mutations_awaited ON mutations (outbox, state, proof, accepted_at) WHERE state IN ('accepted', 'seen');
CREATE INDEX mutations_live ON mutations (outbox) WHERE state IN ('pending', 'accepted', 'seen');
CREATE INDEX mutations_by_number ON mutations (outbox, client, number) WHERE state IN ('pending', 'accepted');
CREATE INDEX mutations_waived ON mutations (outbox) WHERE waiver != '' AND state IN ('pending', 'accepted');

-- How many mutations there are of each kind, so that nothing has to count them.
CREATE TABLE tallies (
  outbox INTEGER NOT NULL REFERENCES outboxes (id) ON DELETE CASCADE,
  state  TEXT NOT NULL,
  void   INTEGER NOT NULL,
  n      INTEGER NOT NULL,
  PRIMARY KEY (outbox, state, void)
) STRICT, WITHOUT ROWID;

CREATE TABLE effects (
  mutation   INTEGER NOT NULL REFERENCES mutations (id) ON DELETE CASCADE,
  outbox     INTEGER NOT NULL,
  tbl        TEXT NOT NULL,
  key        TEXT NOT NULL,
  op         INTEGER NOT NULL CHECK (op IN (0, 1, 2)), -- put, patch, delete
  fields     BLOB NOT NULL DEFAULT x'',                -- a hash of the names that a patch sets
  value      BLOB,
  base       BLOB,                                     -- for a source that sends rows, the one that the mutation was made on
  generation INTEGER NOT NULL DEFAULT 0                -- whose set it is in; that generation may be gone
) STRICT;
CREATE INDEX effects_by_mutation ON effects (mutation);
CREATE UNIQUE INDEX effects_by_row ON effects (outbox, generation, tbl, key, mutation);
CREATE INDEX effects_by_fields ON effects (outbox, generation, tbl, key, fields, mutation);

-- Each opening of the file numbers its mutations as a client of its own.
CREATE TABLE clients (
  id     INTEGER PRIMARY KEY,
  outbox INTEGER NOT NULL REFERENCES outboxes (id) ON DELETE CASCADE,
  name   TEXT NOT NULL,
  number INTEGER NOT NULL, -- of its last mutation
  UNIQUE (outbox, name)
) STRICT;

-- What each mutator read when it last ran on a generation.
CREATE TABLE reads (
  mutation   INTEGER NOT NULL REFERENCES mutations (id) ON DELETE CASCADE,
  generation INTEGER NOT NULL REFERENCES generations (number) ON DELETE CASCADE,
  tbl        TEXT NOT NULL,
  field      TEXT NOT NULL, -- '' for a row by its key; for a query, '*' or a field that it holds to a value
  key        TEXT NOT NULL, -- that key, or that value
  what       TEXT NOT NULL, -- 'value', 'exists', or the query
  edge       TEXT           -- the last row of a window that came back full
) STRICT;
CREATE INDEX reads_by_mutation ON reads (mutation);
CREATE INDEX reads_by_row ON reads (generation, tbl, field, key, what, mutation);

-- The mutations whose mutators would now read something else.
CREATE TABLE stale (
  mutation       INTEGER NOT NULL REFERENCES mutations (id) ON DELETE CASCADE,
  generation     INTEGER NOT NULL REFERENCES generations (number) ON DELETE CASCADE,
  parked         INTEGER NOT NULL DEFAULT 0, -- its rows could not be loaded; the next commit tries again
  schema_version INTEGER NOT NULL,
  name           TEXT NOT NULL,
  PRIMARY KEY (mutation, generation)
) STRICT, WITHOUT ROWID;
CREATE INDEX stale_by_name ON stale (generation, parked, schema_version, name);

CREATE TRIGGER demands_end BEFORE DELETE ON claims WHEN EXISTS (SELECT 1 FROM demands WHERE claim = old.id) BEGIN
  UPDATE positions SET subsets_rev = subsets_rev + 1 WHERE physical_id = old.physical_id;
  UPDATE subsets SET rev = coalesce((SELECT subsets_rev FROM positions WHERE physical_id = old.physical_id), rev)
    WHERE id IN (SELECT subset FROM demands WHERE claim = old.id);
END;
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
CREATE TRIGGER revise_insert AFTER INSERT ON mutations BEGIN
  UPDATE outboxes SET revision = revision + 1 WHERE id = new.outbox;
END;
CREATE TRIGGER revise_update AFTER UPDATE OF state, void, reason, code, touched ON mutations BEGIN
  UPDATE outboxes SET revision = revision + 1 WHERE id = new.outbox;
END;
CREATE TRIGGER revise_delete AFTER DELETE ON mutations BEGIN
  UPDATE outboxes SET revision = revision + 1 WHERE id = old.outbox;
END;
CREATE TRIGGER sets_left AFTER UPDATE OF table_set, staging, spill, overlay ON positions BEGIN
  UPDATE table_sets SET garbage = 1 WHERE id IN (old.table_set, old.staging, old.spill, old.overlay)
    AND id NOT IN (new.table_set, new.staging, new.spill, new.overlay);
END;
CREATE TRIGGER sets_dropped AFTER DELETE ON positions BEGIN
  UPDATE table_sets SET garbage = 1 WHERE id IN (old.table_set, old.staging, old.spill, old.overlay);
END;

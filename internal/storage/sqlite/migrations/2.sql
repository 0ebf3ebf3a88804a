-- The time before which the source's server has asked not to be called, and when it asked.
ALTER TABLE positions ADD COLUMN not_before INTEGER;
ALTER TABLE positions ADD COLUMN paused_at INTEGER;

-- A window that has run short loads only what it lacks, unless it has been invalidated.
ALTER TABLE subsets ADD COLUMN invalidated INTEGER NOT NULL DEFAULT 0;
UPDATE subsets SET invalidated = asked;
ALTER TABLE subsets ADD COLUMN refused INTEGER NOT NULL DEFAULT 0;

-- An outbox belongs to a server, whatever a generation selects from it. Format 1 knew only
-- identities, so the first run whose source can tell the server from one renames it.
ALTER TABLE generations ADD COLUMN server TEXT NOT NULL DEFAULT '';
UPDATE generations SET server = identity;
ALTER TABLE outboxes RENAME COLUMN identity TO server;

-- Each opening of the file numbers its mutations as a client of its own, and the outbox's name
-- is that of their group. In format 1 the two were the same.
ALTER TABLE outboxes RENAME COLUMN client TO name;
ALTER TABLE outboxes DROP COLUMN number;
ALTER TABLE outboxes ADD COLUMN sending TEXT NOT NULL DEFAULT '';   -- the client that pulls ask about,
ALTER TABLE outboxes ADD COLUMN unheard INTEGER NOT NULL DEFAULT 0; -- and the fetch that its first push waits for
ALTER TABLE outboxes ADD COLUMN forgotten_at INTEGER;               -- when the server last forgot a client
CREATE TABLE clients (
  id     INTEGER PRIMARY KEY,
  outbox INTEGER NOT NULL REFERENCES outboxes (id) ON DELETE CASCADE,
  name   TEXT NOT NULL,
  number INTEGER NOT NULL, -- of its last mutation
  UNIQUE (outbox, name)
) STRICT;

ALTER TABLE mutations ADD COLUMN client TEXT NOT NULL DEFAULT '';
ALTER TABLE mutations ADD COLUMN waiver TEXT NOT NULL DEFAULT '' CHECK (waiver IN ('', 'held', 'granted'));
ALTER TABLE mutations ADD COLUMN code TEXT NOT NULL DEFAULT ''; -- of its refusal
ALTER TABLE mutations ADD COLUMN touched TEXT;                  -- [{table, key}], once it has been rolled back
UPDATE mutations SET client = (SELECT name FROM outboxes WHERE id = outbox),
  waiver = CASE WHEN reason = '' OR state NOT IN ('pending', 'accepted') THEN '' WHEN mark != 0 THEN 'held' ELSE 'granted' END;
ALTER TABLE mutations RENAME COLUMN mark TO awaited_fetch;
ALTER TABLE mutations ADD COLUMN awaited_transaction INTEGER NOT NULL DEFAULT 0;
UPDATE mutations SET awaited_transaction = awaited_fetch, awaited_fetch = 0 WHERE proof = 'transaction' AND waiver != 'held';
DROP INDEX mutations_sent;
DROP INDEX mutations_waived;
DROP INDEX mutations_reading;
CREATE INDEX mutations_live ON mutations (outbox) WHERE state IN ('pending', 'accepted', 'seen');
CREATE INDEX mutations_by_number ON mutations (outbox, client, number) WHERE state IN ('pending', 'accepted');
CREATE INDEX mutations_waived ON mutations (outbox) WHERE waiver != '' AND state IN ('pending', 'accepted');

-- A server's transaction proves only the mutations that had been attempted when it arrived here.
ALTER TABLE positions ADD COLUMN attempted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE positions ADD COLUMN horizon_attempted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE transactions ADD COLUMN attempted INTEGER NOT NULL DEFAULT 0;
UPDATE positions SET attempted = (SELECT coalesce(max(m.id), 0) FROM generations AS g JOIN outboxes AS o USING (collection, scope, server)
  JOIN mutations AS m ON m.outbox = o.id WHERE g.physical_id = positions.physical_id AND m.attempted);

-- Each generation has its own effects, since each runs the mutators on its own rows. Those of
-- a generation that is gone stay until the next one has copied them.
ALTER TABLE effects ADD COLUMN generation INTEGER NOT NULL DEFAULT 0;
DROP INDEX effects_by_row;
DROP INDEX effects_by_fields;
INSERT INTO effects (mutation, outbox, tbl, key, op, fields, value, base, generation)
  SELECT mutation, outbox, tbl, key, op, fields, value, base, number
  FROM effects JOIN outboxes ON outboxes.id = outbox JOIN generations USING (collection, scope, server) ORDER BY effects.rowid;
DELETE FROM effects WHERE generation = 0 AND outbox IN (SELECT id FROM outboxes JOIN generations USING (collection, scope, server));
CREATE UNIQUE INDEX effects_by_row ON effects (outbox, generation, tbl, key, mutation);
CREATE INDEX effects_by_fields ON effects (outbox, generation, tbl, key, fields, mutation);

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
INSERT INTO stale (mutation, generation, schema_version, name)
  SELECT m.id, g.number, m.schema_version, m.name FROM mutations AS m JOIN outboxes AS o ON o.id = m.outbox
  JOIN generations AS g USING (collection, scope, server) JOIN positions AS p USING (physical_id)
  WHERE m.reads AND NOT m.void AND m.state IN ('pending', 'accepted', 'seen') AND m.id > p.seen;
ALTER TABLE positions DROP COLUMN rebased;
ALTER TABLE positions ADD COLUMN overtaken_at INTEGER; -- when a rebase that commits keep overtaking last asked the leader not to pull

-- A salted digest of the secret in a source's settings tells its users apart. Format 1 did not, so
-- what it stored is unowned until the first user of its server comes.
CREATE TABLE salt (salt BLOB NOT NULL) STRICT;
ALTER TABLE generations ADD COLUMN unowned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outboxes ADD COLUMN unowned INTEGER NOT NULL DEFAULT 0;
UPDATE generations SET unowned = 1;
UPDATE outboxes SET unowned = 1;
-- A watch of the outbox lists it again only when this has changed.
ALTER TABLE outboxes ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER revise_insert AFTER INSERT ON mutations BEGIN
  UPDATE outboxes SET revision = revision + 1 WHERE id = new.outbox;
END;
CREATE TRIGGER revise_update AFTER UPDATE OF state, void, reason, code, touched ON mutations BEGIN
  UPDATE outboxes SET revision = revision + 1 WHERE id = new.outbox;
END;
CREATE TRIGGER revise_delete AFTER DELETE ON mutations BEGIN
  UPDATE outboxes SET revision = revision + 1 WHERE id = old.outbox;
END;

-- Live totals take a changed row's old value out of its group.
ALTER TABLE positions ADD COLUMN logs_old INTEGER NOT NULL DEFAULT 0;
ALTER TABLE positions ADD COLUMN fresh INTEGER NOT NULL DEFAULT 0;
ALTER TABLE positions ADD COLUMN unprovable TEXT NOT NULL DEFAULT '';
ALTER TABLE positions ADD COLUMN described TEXT NOT NULL DEFAULT '{}';
ALTER TABLE changes ADD COLUMN old TEXT;

-- A file may have thousands of generations, and a claim must not read them all.
CREATE INDEX generations_by_scope ON generations (collection, scope);
CREATE INDEX generations_to_reclaim ON generations (physical_id) WHERE role != 'head';

-- In format 1 each table set N had a table rows_N, with SQLite's indexes on it.
ALTER TABLE table_sets ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE table_sets ADD COLUMN tail INTEGER NOT NULL DEFAULT 0;
ALTER TABLE table_sets ADD COLUMN garbage INTEGER NOT NULL DEFAULT 0;
UPDATE table_sets SET garbage = 1 WHERE id NOT IN (SELECT table_set FROM positions UNION ALL SELECT staging FROM positions
  UNION ALL SELECT spill FROM positions UNION ALL SELECT overlay FROM positions);
CREATE INDEX garbage_sets ON table_sets (id) WHERE garbage;
CREATE TRIGGER sets_left AFTER UPDATE OF table_set, staging, spill, overlay ON positions BEGIN
  UPDATE table_sets SET garbage = 1 WHERE id IN (old.table_set, old.staging, old.spill, old.overlay)
    AND id NOT IN (new.table_set, new.staging, new.spill, new.overlay);
END;
CREATE TRIGGER sets_dropped AFTER DELETE ON positions BEGIN
  UPDATE table_sets SET garbage = 1 WHERE id IN (old.table_set, old.staging, old.spill, old.overlay);
END;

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

CALL convert;
DROP TABLE holders;

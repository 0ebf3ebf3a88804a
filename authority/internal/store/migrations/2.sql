-- When the client's ID says that it was made, if that was believable. Any other client is kept for good.
ALTER TABLE claimcache_clients ADD COLUMN born_at BIGINT;

ALTER TABLE claimcache_clients ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0;

-- The client's last refusal whose reason has been dropped, and the version that made it.
ALTER TABLE claimcache_clients ADD COLUMN unexplained BIGINT NOT NULL DEFAULT 0;

ALTER TABLE claimcache_clients ADD COLUMN unexplained_version BIGINT NOT NULL DEFAULT 0;

CREATE INDEX claimcache_clients_by_version ON claimcache_clients (group_id, version);

CREATE INDEX claimcache_clients_by_use ON claimcache_clients (used_at) WHERE born_at IS NOT NULL;

-- Every client that the group has forgotten was born between these times.
ALTER TABLE claimcache_groups ADD COLUMN forgotten_from BIGINT;

ALTER TABLE claimcache_groups ADD COLUMN forgotten_through BIGINT;

-- A Zero client describes its tables only once, when its group is new. Groups share a description by its hash.
ALTER TABLE claimcache_groups ADD COLUMN schema_id BYTES;

CREATE TABLE claimcache_schemas (
	id       BYTES PRIMARY KEY,
	saved_at BIGINT NOT NULL,
	text     BYTES NOT NULL
);

CREATE INDEX claimcache_schemas_by_age ON claimcache_schemas (saved_at);

ALTER TABLE claimcache_refusals ADD COLUMN code BYTES;

CREATE INDEX claimcache_refusals_by_version ON claimcache_refusals (group_id, version, number);

-- Format 1 dropped refusals without a trace. In a group that has lost some, they may be any
-- mutations from before the oldest that is kept.
UPDATE claimcache_clients SET
	unexplained = coalesce((SELECT min(r.mutation) - 1 FROM claimcache_refusals r
		WHERE r.group_id = claimcache_clients.group_id AND r.client = claimcache_clients.id), mutation),
	unexplained_version = (SELECT min(r.version) FROM claimcache_refusals r WHERE r.group_id = claimcache_clients.group_id)
WHERE group_id IN (SELECT group_id FROM claimcache_refusals GROUP BY group_id HAVING min(number) > 1);

-- The text of queries and permissions that is too long for a cookie, by its hash.
CREATE TABLE claimcache_views (
	id       BYTES PRIMARY KEY,
	saved_at BIGINT NOT NULL,
	text     BYTES NOT NULL
);

CREATE INDEX claimcache_views_by_age ON claimcache_views (saved_at);

-- What processes tell each other where the database has no signals.
CREATE TABLE claimcache_notes (
	number    BIGINT PRIMARY KEY,
	sender    TEXT NOT NULL,
	posted_at BIGINT NOT NULL,
	note      BYTES NOT NULL
);

-- Terms now sort as their values do. Open builds the indexes of format 1 again.
DROP TABLE claimcache_terms;

CREATE TABLE claimcache_terms (
	term BYTES NOT NULL,
	id   BYTES NOT NULL,
	PRIMARY KEY (term, id)
) KEYED;

ALTER TABLE claimcache_head ADD COLUMN unbuilt TEXT NOT NULL DEFAULT '[]';

UPDATE claimcache_head SET unbuilt = indexes, indexes = '[]'

-- One row, which every writer locks. Users' text is stored as bytes throughout, since PostgreSQL's text has no NUL.
CREATE TABLE IF NOT EXISTS claimcache_head (
	format  BIGINT NOT NULL,
	secret  BYTES NOT NULL,
	version BIGINT NOT NULL,
	stamp   BIGINT NOT NULL,
	indexes TEXT NOT NULL
);

-- The versions that a pull can start from. The random stamp tells a version from one that a restore undid.
CREATE TABLE claimcache_commits (
	version BIGINT PRIMARY KEY,
	stamp   BIGINT NOT NULL,
	made_at BIGINT NOT NULL
) KEYED;

-- A revision is the version that wrote the row. A tombstone has no value.
CREATE TABLE claimcache_rows (
	id       BYTES PRIMARY KEY,
	name     BYTES NOT NULL,
	revision BIGINT NOT NULL,
	value    BYTES
);

-- The revision and value that each version replaced.
CREATE TABLE claimcache_history (
	version  BIGINT NOT NULL,
	id       BYTES NOT NULL,
	revision BIGINT NOT NULL,
	value    BYTES,
	PRIMARY KEY (version, id)
);

-- A term is the hash of an index and a value.
CREATE TABLE claimcache_terms (
	term BIGINT NOT NULL,
	id   BYTES NOT NULL,
	PRIMARY KEY (term, id)
) KEYED;

CREATE TABLE claimcache_groups (
	id    BYTES PRIMARY KEY,
	owner BYTES NOT NULL
) KEYED;

CREATE TABLE claimcache_clients (
	group_id BYTES NOT NULL,
	id       BYTES NOT NULL,
	mutation BIGINT NOT NULL,
	version  BIGINT NOT NULL,
	PRIMARY KEY (group_id, id)
) KEYED;

-- Each group numbers its refusals from 1.
CREATE TABLE claimcache_refusals (
	group_id BYTES NOT NULL,
	number   BIGINT NOT NULL,
	version  BIGINT NOT NULL,
	client   BYTES NOT NULL,
	mutation BIGINT NOT NULL,
	reason   BYTES NOT NULL,
	PRIMARY KEY (group_id, number)
)

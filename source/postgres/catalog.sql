-- Describes the table $1, with its columns in $2 or else all of them, and the publications in $3.
-- A catalog row's xmin changes with the row, so it also shows a change that has been undone since.
WITH RECURSIVE tree (oid, link) AS (
  SELECT to_regclass($1)::oid, ''
  UNION ALL
  SELECT i.inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid AND NOT i.inhdetachpending
), copied AS (
  SELECT attrelid, attname, attnum, atttypid, atttypmod, attnotnull, attgenerated, attcollation, xmin::text AS version
  FROM pg_attribute
  WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND (coalesce(cardinality($2::text[]), 0) = 0 OR attname = ANY ($2))
), types (oid) AS (
  SELECT atttypid FROM copied
  UNION
  SELECT part FROM types JOIN pg_type t USING (oid), LATERAL (
    VALUES (t.typbasetype), (t.typelem)
    UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
    UNION ALL SELECT rngsubtype FROM pg_range WHERE t.typtype IN ('r', 'm') AND t.oid IN (rngtypid, rngmultitypid)
  ) parts (part) WHERE part <> 0
)
SELECT json_build_object(
  'Relations', (
    SELECT json_agg(json_build_object(
      'OID', c.oid::int8, 'Link', link, 'Name', format('%s.%I', relnamespace::regnamespace, relname), 'Kind', relkind,
      'Logged', relpersistence = 'p', 'File', relfilenode::int8, 'Identity', relreplident,
      'Virtual', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped),
      'Indexes', (
        SELECT json_agg(json_build_object(
          'Primary', indisprimary, 'Identity', indisreplident, 'Immediate', indimmediate,
          'Columns', ARRAY(
            SELECT attname FROM unnest(indkey::int2[]) WITH ORDINALITY k (attnum, place) JOIN pg_attribute a USING (attnum)
            WHERE attrelid = c.oid AND place <= indnkeyatts ORDER BY place)))
        FROM pg_index WHERE indrelid = c.oid AND indisvalid AND (indisprimary OR indisreplident))
    ) ORDER BY link <> '', c.oid) FROM tree JOIN pg_class c USING (oid)),
  'Detaching', ARRAY(SELECT inhrelid::int8 FROM tree JOIN pg_inherits ON inhparent = tree.oid WHERE inhdetachpending ORDER BY 1),
  'Columns', (
    SELECT json_agg(json_build_object(
      'Name', attname, 'Version', version, 'Type', atttypid::int8, 'Modifier', atttypmod, 'Generated', attgenerated <> '',
      'NotNull', attnotnull AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey)),
      'Inexact', EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)
    ) ORDER BY attnum) FROM copied),
  'Types', (
    SELECT json_object_agg(t.oid, json_build_object(
      'Name', typname, 'SQL', format('%s.%I', typnamespace::regnamespace, typname), 'Kind', typtype,
      'BuiltIn', typnamespace = 'pg_catalog'::regnamespace, 'Base', typbasetype::int8,
      'Element', (SELECT e.oid::int8 FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid),
      'Parts', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
        || ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum)
    )) FROM types JOIN pg_type t USING (oid)),
  'Readable', (SELECT bool_and(has_column_privilege(attrelid, attnum, 'SELECT')) FROM copied),
  'Policed', row_security_active(to_regclass($1)),
  'Publications', (
    SELECT json_object_agg(pubname, json_build_object(
      'Version', concat_ws(' ', p.oid, p.xmin, r.oid),
      'Everything', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
      'Member', puballtables OR r.oid IS NOT NULL,
      -- The columns for a row filter and a column list came with PostgreSQL 15.
      'Narrowed', EXISTS (
        SELECT FROM pg_publication_rel n JOIN tree ON tree.oid = n.prrelid
        WHERE n.prpubid = p.oid AND coalesce(to_jsonb(n) ->> 'prqual', to_jsonb(n) ->> 'prattrs') IS NOT NULL)
    )) FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = to_regclass($1)
    WHERE pubname = ANY ($3::text[]))
)::text

-- Returns the query's snapshot, when the server started, and a stamp that changes with the definitions of
-- the tables $1, of those and their partitions $2, of the types $3, or of the publication $4.
-- A catalog row's xmin changes with the row. It runs before each commit, so it reads only by index.
SELECT pg_current_snapshot()::text, pg_postmaster_start_time()::text, concat_ws(' ', count(*), sum(hashtextextended(version::text, 0)))
FROM (
  SELECT xmin FROM pg_class WHERE oid = ANY ($2::oid[])
  UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY ($2::oid[])
  UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attnum > 0
  UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = ANY ($3::oid[])
  UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY ($3::oid[]))) AND attnum > 0
  UNION ALL SELECT xmin FROM pg_publication WHERE pubname = $4
  UNION ALL SELECT xmin FROM pg_publication_rel
    WHERE prrelid = ANY ($2::oid[]) AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = $4)
) versions (version)

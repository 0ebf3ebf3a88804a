-- Waits until a replication connection has ended, and then does what its client may be unable to.
-- It commits before each pause, so that its snapshot never holds back vacuum.
DO $warden$
DECLARE
  stream_lock CONSTANT int8 := current_setting('claimcache.stream_lock');
  view_lock CONSTANT int8 := current_setting('claimcache.view_lock');
  owner_lock CONSTANT int8 := current_setting('claimcache.owner_lock');
  stream_pid CONSTANT int := current_setting('claimcache.stream_pid');
  owner_name CONSTANT text := current_setting('claimcache.owner');
BEGIN
  -- An earlier warden of this stream is still running if only its connection was cut, as by a proxy.
  BEGIN
    SET LOCAL ROLE NONE;
    PERFORM pg_terminate_backend(pid) FROM pg_locks
      WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = ~view_lock;
  EXCEPTION WHEN insufficient_privilege THEN
  END;
  PERFORM pg_advisory_lock_shared(~view_lock);
  COMMIT;

  RAISE INFO 'watching';
  -- A process that ends may let go of its lock before it has dropped its temporary slot.
  WHILE NOT pg_try_advisory_xact_lock(stream_lock)
    OR EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = stream_pid AND starts_with(slot_name, owner_name))
  LOOP
    COMMIT;
    PERFORM pg_sleep(1);
  END LOOP;

  BEGIN
    SET LOCAL ROLE NONE; -- the reader belongs to the user who has logged in
    PERFORM pg_terminate_backend(pid) FROM pg_locks
      WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = view_lock;
  EXCEPTION WHEN insufficient_privilege THEN -- the publication must still go
  END;
  COMMIT;

  -- This is the rule of a sweep, in remove.go.
  LOOP
    BEGIN
      IF pg_try_advisory_xact_lock(owner_lock) THEN
        IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE starts_with(slot_name, owner_name)) THEN
          EXECUTE format('DROP PUBLICATION IF EXISTS %I', owner_name);
        END IF;
        RETURN;
      END IF;
    EXCEPTION WHEN lock_not_available THEN -- a migration goes first
    END;
    COMMIT;
    PERFORM pg_sleep(1);
  END LOOP;
END $warden$

-- The time before which the source's server has asked not to be called, and when it asked.
ALTER TABLE positions ADD COLUMN not_before INTEGER;
ALTER TABLE positions ADD COLUMN paused_at INTEGER;

-- The time before which the source's server has asked not to be called.
ALTER TABLE positions ADD COLUMN not_before INTEGER;

-- The source database of the tests that run against a real service. Each history is a user
-- of its own. Moving its rows to a new epoch replaces all of its buckets.
CREATE TABLE epochs (owner text PRIMARY KEY, epoch text NOT NULL);
CREATE TABLE items (
  owner text, id text, epoch text NOT NULL,
  num int NOT NULL, grp int NOT NULL, pos int NOT NULL, parent int NOT NULL, rev int NOT NULL,
  PRIMARY KEY (owner, id)
);
CREATE TABLE notes (owner text, id text, body text, PRIMARY KEY (owner, id));
CREATE PUBLICATION powersync FOR TABLE epochs, items, notes;

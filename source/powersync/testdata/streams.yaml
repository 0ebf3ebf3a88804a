# The sync config of the tests that run against a real service.
config:
  edition: 3
streams:
  groups:
    auto_subscribe: true
    query: >
      SELECT id, num, grp, pos, parent, rev FROM items
      WHERE epoch IN (SELECT epoch FROM epochs WHERE owner = auth.user_id())
      AND grp IN (SELECT value FROM json_each(connection.parameter('groups')))
  group:
    query: >
      SELECT id, num, grp, pos, parent, rev FROM items
      WHERE epoch IN (SELECT epoch FROM epochs WHERE owner = auth.user_id())
      AND grp = subscription.parameter('grp')
  all:
    query: >
      SELECT id, num, grp, pos, parent, rev FROM items
      WHERE epoch IN (SELECT epoch FROM epochs WHERE owner = auth.user_id())
  notes:
    query: SELECT id, body FROM notes WHERE owner = auth.user_id()

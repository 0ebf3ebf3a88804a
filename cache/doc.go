// Package cache keeps a local SQLite copy of server data. The copy is there at once
// after a restart, works offline, and is shared by every process that opens the file.
//
//	db, err := cache.Open(ctx, "app.db")
//	run, err := db.Sync(ctx, "todos", electric.Shape{URL: url, Table: "todos"})
//	open, err := cache.View[Todo](run).Find(ctx, query.Eq("done", false))
//
// # Words
//
// A collection is a named copy of one source. Its rows are JSON objects.
//
// A generation is one physical copy of a collection. The head is the one that new runs
// get. Each fingerprint (source identity, mode, schema version and scope) has its own
// head, so two users or two versions of an app never disturb each other.
//
// A claim is one run's expiring authority over one generation. Every read and write
// validates it first. A generation that is not a head and has no live claim is
// reclaimed without being asked.
//
// A run is one use of a collection, from [DB.Sync] to [Run.Close]. Of the runs on a
// generation one is the leader and talks to the source. The others follow, in this
// process or another, and wake on notices: hints that the generation has changed.
//
// A live query, such as [Collection.Watch], yields a result and then each new one. In
// on-demand mode a query is also a demand, and the source is asked for just that subset.
//
// The outbox holds each mutation from [Run.Mutate] until the source's rows confirm it.
// Reads show its effects meanwhile. It belongs to no generation, and survives them all.
//
// # Three ways to read
//
// [View] gives typed reads of any of these:
//
//   - A [Run], which the engine keeps alive and up to date. Reads wait for missing rows.
//   - A [Peek], which needs no claim and writes nothing.
//   - A [Claim], for a sync client that has its own loop.
//
// None of them passes off a cold or partial copy as an answer: that is [ErrNotReady].
// All of them are safe for concurrent use.
package cache

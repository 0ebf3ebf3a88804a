// Package spec ties the TLA+ spec in tla/ to the engine, both ways. It has only tests.
//
// TestBehaviours replays behaviours that TLC generated, step by step, on real SQLite.
// TestRecord drives the engine at random and writes traces for TLC to check. Both
// compare lines: a step, its outcome, and all that it changed in the file and on the
// runs' handles. The spec is the only model, and nothing here predicts an outcome.
//
// TestRecordOutbox and TestOutboxBehaviours do the same for the outbox's spec.
package spec

// Package oracle checks the engine's laws on generated histories, against real SQLite files.
// It has only tests:
//
//	go test ./oracle -run ManagedClaimRead -v
//
// Each property's file opens with its laws, and has four parts. The grammar says which
// histories there are. The model says what each must lead to, from the history alone. The driver
// takes the engine through a history and reports what it saw. The comparison names the law that
// a difference breaks.
//
// See docs/internals/verification.md for what is covered, and docs/internals/campaigns.md for replay.
package oracle

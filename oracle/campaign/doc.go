// Package campaign runs a property: a rule that must hold for every history of some system.
//
// A history is plain data, drawn by a rapid generator. [Run] passes each one to the property's Check:
// first the fixed histories, then a campaign of generated ones under the property's own seed, then an
// equal campaign under a random seed. A failure is shrunk, and printed with the law that it broke and
// one command that replays it. The property also declares its [Reach], so that a generator which
// never gets to the hard states cannot pass.
//
// The environment steers a run:
//
//	ORACLE_PROPERTY         run this property and skip the others
//	ORACLE_SEED             run the fixed histories and the one campaign that has this seed
//	ORACLE_PATH             run this one history, once; needs ORACLE_PROPERTY
//	ORACLE_RUNS_MULTIPLIER  multiply the runs of each campaign by this whole number
//	ORACLE_FIXED_ONLY       with 1, run only the fixed histories
//
// A path holds the history itself, so it needs no saved file and outlives changes to the generator.
//
// Properties may run in parallel tests. Shrinking borrows rapid's process-wide seed flag for a moment
// and turns off its fail files, so do not run them in parallel with a plain rapid.Check.
package campaign

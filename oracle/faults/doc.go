// Package faults runs an authority and its clients as real processes, puts faults in their way,
// and has package history judge what they did. It has only tests:
//
//	go test ./oracle/faults -run Lanes/combined -v
//
// The test process gives the orders, passes on every request and records the evidence. Each
// child is the test binary run again. See docs/internals/faults.md.
package faults

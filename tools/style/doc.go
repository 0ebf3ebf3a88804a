// Package style has the test that no if or switch header changes state on the way to testing
// something, as this one does:
//
//	if l.bytes = -1; l.Info.Holders {
//
// A header may declare and set plain variables. It may not assign to, increment or decrement a
// field, an element or what a pointer points to. Test files are not checked.
package style

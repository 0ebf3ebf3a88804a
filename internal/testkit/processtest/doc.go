// Package processtest runs the test binary again as a child process, which a test drives over
// its pipes, kills and freezes.
package processtest

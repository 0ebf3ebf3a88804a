package zerotest

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// insideVariable marks the process that Isolate has started.
const insideVariable = "CLAIMCACHE_TEST_ISOLATED"

// Isolate moves a top-level test into a network namespace that has only loopback, and reports
// whether the caller is inside it. A test begins with
//
//	if !zerotest.Isolate(t) {
//		return
//	}
//
// Outside, it runs the test binary again for that one test, relays its output, and fails or
// skips as that does. No server of the machine can be reached from inside, so the test starts its
// own. Without Node, the packages or namespaces, it skips the test, or fails it if CI is true.
func Isolate(t *testing.T) (inside bool) {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		if err := raiseLoopback(); err != nil {
			t.Fatalf("bringing up the namespace's loopback: %v", err)
		}
		return true
	}
	if strings.Contains(t.Name(), "/") {
		t.Fatal("only a top-level test can be isolated")
	}
	require(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var output bytes.Buffer
	cmd := exec.Command(self, flagsFor(t.Name())...)
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.Stdout = io.MultiWriter(t.Output(), &output)
	cmd.Stderr = cmd.Stdout
	startIsolated(t, cmd)
	err = cmd.Wait()
	ended := func(how string) bool { return strings.Contains(output.String(), "--- "+how+": "+t.Name()+" (") }
	switch {
	case err != nil:
		t.Fatalf("in its namespace, the test ended with: %v", err)
	case ended("SKIP"):
		t.Skip("it was skipped in its namespace")
	case !ended("PASS"):
		t.Fatal("the test did not run in its namespace")
	}
	return false
}

// flagsFor returns this process's flags, changed so that they run one test once.
func flagsFor(test string) []string {
	// These name files that this process writes, or are set below.
	own := []string{"testlogfile", "coverprofile", "cpuprofile", "memprofile", "blockprofile", "mutexprofile", "trace",
		"run", "count", "v", "bench", "fuzz"}
	run := "^" + regexp.QuoteMeta(test) + "$"
	var flags []string
	flag.Visit(func(f *flag.Flag) {
		if _, subtests, ok := strings.Cut(f.Value.String(), "/"); ok && f.Name == "test.run" {
			run += "/" + subtests
		}
		if name, ok := strings.CutPrefix(f.Name, "test."); !ok || !slices.Contains(own, name) {
			flags = append(flags, "-"+f.Name+"="+f.Value.String())
		}
	})
	return append(flags, "-test.v=true", "-test.run="+run)
}

// onlyLoopback fails if this process has any other network interface that is up.
func onlyLoopback() error {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return errors.New("the network interface " + i.Name + " is up")
		}
	}
	return err
}

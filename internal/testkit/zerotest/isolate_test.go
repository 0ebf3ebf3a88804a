package zerotest

import (
	"net"
	"testing"
)

func TestAnIsolatedTestHasLoopbackAndNothingElse(t *testing.T) {
	if !Isolate(t) {
		return
	}
	if err := onlyLoopback(); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
}

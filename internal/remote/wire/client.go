package wire

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"
)

// clientPrefix begins the ID of a client that shows when it was made.
const clientPrefix = "born-"

// NewClient returns a client ID that nobody has used. It shows the time given, so that a server
// can forget old clients and still tell them from new ones. With the zero time it shows none.
func NewClient(now time.Time) string { return clientAt(now, rand.Text()) }

// RenameClient returns an ID as old as id's, with another name.
func RenameClient(id, name string) string {
	born, _ := ClientBorn(id)
	return clientAt(born, name)
}

func clientAt(born time.Time, name string) string {
	if born.Unix() <= 0 {
		return name
	}
	return clientPrefix + strconv.FormatInt(born.Unix(), 10) + "-" + name
}

// ClientBorn returns the time that a client ID shows, by that client's clock.
func ClientBorn(id string) (born time.Time, shown bool) {
	rest, prefixed := strings.CutPrefix(id, clientPrefix)
	digits, _, named := strings.Cut(rest, "-")
	seconds, err := strconv.ParseInt(digits, 10, 36)
	if !prefixed || !named || err != nil || seconds <= 0 {
		return time.Time{}, false
	}
	return time.Unix(seconds, 0), true
}

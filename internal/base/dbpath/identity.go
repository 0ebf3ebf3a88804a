package dbpath

import (
	"crypto/sha256"
	"fmt"
	"os"
)

// Identity returns a name for the file at a resolved path, which a copy of the file does not
// have. It does not open the file.
func Identity(path string) string {
	facts, known := birth(path)
	if !known {
		host, _ := os.Hostname() // without it, the path still tells copies on one machine apart
		facts = host + ":" + path
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(facts)))
}

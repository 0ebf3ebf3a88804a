package adhoc

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// inert matches quoted text and comments, where a semicolon ends nothing.
var inert = regexp.MustCompile(`'[^']*'|"[^"]*"|` + "`[^`]*`" + `|\[[^\]]*\]|--[^\n]*|/\*(?s:.*?)(?:\*/|$)`)

// Single refuses text with several statements, of which the driver would answer only the last,
// and text with none, which it would answer with no rows.
func Single(text string) error {
	bare := inert.ReplaceAllStringFunc(text, func(token string) string {
		if token[0] == '-' || token[0] == '/' {
			return " "
		}
		return "?"
	})
	switch bare = strings.Trim(bare, "; \t\r\n\f\ufeff"); {
	case bare == "":
		return fmt.Errorf("%w, and the text has no statement", sqlite.ErrDenied)
	case strings.Contains(bare, ";"):
		return fmt.Errorf("%w, and only one at a time", sqlite.ErrDenied)
	}
	return nil
}

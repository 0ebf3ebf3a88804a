package adhoc

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/claimcache/claimcache/internal/sqlite"
)

// inert matches quoted text and comments, where a semicolon ends nothing.
var inert = regexp.MustCompile(`'[^']*'|"[^"]*"|` + "`[^`]*`" + `|\[[^\]]*\]|--[^\n]*|/\*(?s:.*?)(?:\*/|$)`)

// Single refuses text with several statements, of which the driver would answer only the last.
func Single(text string) error {
	bare := inert.ReplaceAllStringFunc(text, func(token string) string {
		if token[0] == '-' || token[0] == '/' {
			return " "
		}
		return "?"
	})
	if strings.Contains(strings.Trim(bare, "; \t\r\n\f"), ";") {
		return fmt.Errorf("%w, and only one at a time", sqlite.ErrDenied)
	}
	return nil
}

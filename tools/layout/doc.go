// Package layout holds the tests of how the module's packages may depend on one another.
package layout

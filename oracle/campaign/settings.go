package campaign

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	envProperty   = "ORACLE_PROPERTY"
	envSeed       = "ORACLE_SEED"
	envSecondSeed = "ORACLE_SECOND_SEED"
	envPath       = "ORACLE_PATH"
	envMultiplier = "ORACLE_RUNS_MULTIPLIER"
	envFixedOnly  = "ORACLE_FIXED_ONLY"

	maxMultiplier = 1_000_000
)

// Every property of this module, one name a line and one file for each suite. All test binaries share
// the list, which is how a package tells a property of another package from a misspelt ORACLE_PROPERTY.
//
//go:embed properties/*.txt
var registry embed.FS

// An Option adjusts [Run] or [NewTally].
type Option func(*options)

type options struct {
	getenv     func(string) string
	registered []string
	replay     *bool
	oneSeed    bool
}

// Register gives the names of properties outside this module. Pass the same full list to every
// [Run], so that each can tell another's name from a misspelt ORACLE_PROPERTY.
func Register(names ...string) Option {
	return func(o *options) { o.registered = append(o.registered, names...) }
}

// Replay says whether this run replays one history, in which case reach is not checked.
// It wins over the environment.
func Replay(replay bool) Option {
	return func(o *options) { o.replay = &replay }
}

// OneSeed leaves out the campaign under a random seed, so that every run tries the same histories.
func OneSeed() Option {
	return func(o *options) { o.oneSeed = true }
}

func newOptions(opts []Option) options {
	o := options{getenv: os.Getenv}
	suites, _ := fs.Glob(registry, "properties/*.txt") // embedded files cannot fail to read
	for _, suite := range suites {
		names, _ := registry.ReadFile(suite)
		o.registered = append(o.registered, strings.Fields(string(names))...)
	}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

func (o options) replaying() bool {
	if o.replay != nil {
		return *o.replay
	}
	return o.getenv(envPath) != ""
}

// settings is what the environment asks for.
type settings struct {
	property   string  // "" selects all
	seed       *uint64 // nil unless given
	secondSeed uint64  // random unless given
	history    []byte  // the JSON in the path; nil unless given
	multiplier int
	fixedOnly  bool
}

func (o options) settings() (settings, error) {
	s := settings{property: o.getenv(envProperty), secondSeed: rand.Uint64(), multiplier: 1}
	if s.property != "" && !slices.Contains(o.registered, s.property) {
		return s, fmt.Errorf("%s=%q is not a property; choose from %s",
			envProperty, s.property, strings.Join(o.registered, ", "))
	}
	if text := o.getenv(envFixedOnly); text != "" && text != "1" {
		return s, fmt.Errorf("%s=%q is not 1", envFixedOnly, text)
	}
	s.fixedOnly = o.getenv(envFixedOnly) != ""
	if text := o.getenv(envSeed); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return s, fmt.Errorf("%s=%q is not a whole number from 0 to 2^64-1", envSeed, text)
		}
		s.seed = &seed
	}
	if text := o.getenv(envSecondSeed); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return s, fmt.Errorf("%s=%q is not a whole number from 0 to 2^64-1", envSecondSeed, text)
		}
		s.secondSeed = seed
	}
	if text := o.getenv(envMultiplier); text != "" {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > maxMultiplier {
			return s, fmt.Errorf("%s=%q is not a whole number from 1 to %d", envMultiplier, text, maxMultiplier)
		}
		s.multiplier = n
	}
	path := o.getenv(envPath)
	if path == "" {
		return s, nil
	}
	if s.property == "" {
		return s, errors.New(envPath + " needs " + envProperty + "; paste the whole replay command")
	}
	var err error
	s.history, err = decodePath(s.property, path)
	if err != nil {
		return s, fmt.Errorf("%s is not a path of %s; paste the whole replay command: %w", envPath, s.property, err)
	}
	return s, nil
}

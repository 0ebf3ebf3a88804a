// Command exports compares the exported API of the module in the working directory with a baseline.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/types"
	"os"

	"golang.org/x/tools/go/packages"

	"github.com/claimcache/claimcache/internal/api"
)

func main() {
	baseline := flag.String("baseline", "api/go.txt", "the baseline's `path`")
	record := flag.Bool("record", false, "rewrite the baseline")
	flag.Parse()
	promises, err := load(".")
	if err == nil {
		err = api.Check(*baseline, promises, *record)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// load returns the promises of the module in dir.
func load(dir string) ([]string, error) {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, "./...")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 || len(loaded) == 0 {
		return nil, errors.New("the module does not build")
	}
	var all []*types.Package
	for _, p := range loaded {
		all = append(all, p.Types)
	}
	return promisesOf(loaded[0].Module.Path, all), nil
}

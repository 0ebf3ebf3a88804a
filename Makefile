.PHONY: test race race-quick lint api api-baseline bench bench-paths fuzz mutants tla tla-quick soak dist

test:
	go test ./...

# SQLite in Go is about ten times slower under the detector, so the adapters' conformance
# suites, which take minutes there, are left to `make test`.
race:
	go test -race -short -timeout 30m -skip '^TestConformance' ./...

# What CI has time for: the tests in which goroutines share the most.
race-quick:
	go test -race -short -run 'Concurrent|Watch|LiveQuery|Follower|Close|Demand' ./cache
	go test -race -short ./authority ./internal/claim ./internal/notice ./internal/fetch ./internal/sqlite ./oracle/faults

lint:
	go vet ./...
	golangci-lint run ./...

# The baselines in api/ have a promise on each line. Routes are added to theirs by hand.
api:
	go run ./internal/api/exports -baseline api/go.txt
	go test -C cmd/claimcache -run '^TestBaseline$$' -baseline ../../api/cli.txt
	go test ./authority -run '^TestEveryPromisedRouteIsServed$$'

api-baseline:
	go run ./internal/api/exports -baseline api/go.txt -record
	go test -C cmd/claimcache -run '^TestBaseline$$' -baseline ../../api/cli.txt -record

bench:
	go run ./bench $(BENCH_FLAGS)

bench-paths:
	go test -run '^$$' -bench . -timeout 0 ./bench

FUZZ_TIME ?= 10s
fuzz:
	oracle/fuzz $(FUZZ_TIME)

mutants:
	go run ./internal/mutants

tla:
	tla/check full

tla-quick:
	tla/check quick

DURATION ?= 20m
SEED ?= 0
soak:
	go test ./oracle/soak -v -run Soak -timeout 0 -duration $(DURATION) -seed $(SEED)

dist:
	for os in linux darwin windows; do for arch in amd64 arm64; do \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -o dist/$$os-$$arch/ ./cmd/claimcache || exit; \
	done; done

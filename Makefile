.PHONY: test race lint api api-baseline bench bench-paths fuzz mutants tla tla-quick soak dist

test:
	go test ./...

# `go test -race ./...` runs a spread of the tests. Naming them all takes about a quarter of an hour.
race:
	go test -race -short -run . -timeout 0 ./...

lint:
	go vet ./...
	golangci-lint run ./...
	for example in encrypted prometheus; do (cd examples/$$example && go vet . && golangci-lint run .) || exit; done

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

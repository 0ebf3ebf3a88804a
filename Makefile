.PHONY: test check race lint bench bench-paths fuzz mutants mutants-sample matrix tla tla-quick simulate soak dist

test:
	go test ./...

# These read files outside their module, which go test's cache does not watch.
check:
	go test -C tools -count=1 ./...

# SQLite keeps its memory outside Go's heap, where the detector does not look, so building its code
# without the detector's hooks saves most of the time. The driver above it keeps them.
UNWATCHED = modernc.org/sqlite/lib modernc.org/libc/... modernc.org/memory
RACE_PACKAGES ?= ./...
race:
	go test -race -short $(UNWATCHED:%=-gcflags=%=-race=false) $(RACE_FLAGS) $(RACE_PACKAGES)

lint:
	go vet ./...
	golangci-lint run ./...
	for module in tools examples/encrypted examples/prometheus; do (cd $$module && go vet ./... && golangci-lint run ./...) || exit; done

bench:
	go run ./bench $(BENCH_FLAGS)

bench-paths:
	go test -run '^$$' -bench . -timeout 0 ./bench

FUZZ_TIME ?= 10s
fuzz:
	oracle/fuzz $(FUZZ_TIME)

mutants:
	go run -C tools ./mutants

# The same commit picks the same mutants.
mutants-sample:
	go run -C tools ./mutants -sample 10 -seed "$$(git rev-parse HEAD)"

# Every lane against each mutant of the matrix in docs/internals/verification.md.
matrix:
	go run -C tools ./mutants -timeout 20m -matrix . '^(authority|query|pull|zero|backup)-|^outbox-retired-early$$|^engine-stale-writer$$'

tla:
	tla/check full

tla-quick:
	tla/check quick

DURATION ?= 20m
SEED ?= 0
soak:
	go test ./oracle/soak -v -run Soak -timeout 0 -duration $(DURATION) -seed $(SEED)

simulate:
	go test ./oracle -v -run '^TestSimulation$$' -timeout 0 -simulate $(DURATION)

dist:
	for os in linux darwin windows; do for arch in amd64 arm64; do \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -o dist/$$os-$$arch/ ./cmd/claimcache || exit; \
	done; done

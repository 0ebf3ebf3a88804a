.PHONY: test race lint bench mutants tla tla-quick

test:
	go test ./...

# SQLite in Go is about ten times slower under the detector, so the adapters' conformance
# suites, which take minutes there, are left to `make test`.
race:
	go test -race -short -skip '^TestConformance' ./...

lint:
	go vet ./...
	golangci-lint run ./...

bench:
	go test -run '^$$' -bench . -timeout 60m ./bench

mutants:
	go run ./internal/mutants

tla:
	tla/check full

tla-quick:
	tla/check quick

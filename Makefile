.PHONY: test race lint bench mutants tla tla-quick

test:
	go test ./...

race:
	go test -race -short ./...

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

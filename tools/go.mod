module github.com/claimcache/claimcache/tools

go 1.26.0

require (
	github.com/claimcache/claimcache v0.0.0
	github.com/yuin/goldmark v1.8.7
	golang.org/x/mod v0.43.0
	golang.org/x/sync v0.25.0
	golang.org/x/tools v0.53.0
)

require pgregory.net/rapid v1.3.0 // indirect

replace github.com/claimcache/claimcache => ..

//go:build !linux

package dbpath

func birth(string) (facts string, known bool) { return "", false }

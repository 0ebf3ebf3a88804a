// Package transfers checks the laws AtomicRebase and NoFalseConfirm on real processes. Three of
// them, on two files of which one is a copy of the other, make transfers that conserve a sum,
// while they are killed and the server's replies are lost.
//
//	go test ./oracle/transfers -transfers 10000
package transfers

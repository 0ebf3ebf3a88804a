package main

import (
	"fmt"

	"github.com/claimcache/claimcache/source/electric/electrictest"
)

const firstRows = 1000

// startServer stands in for a real Electric server. It repeats the history that the
// client has seen, so that the client can resume, and then adds two todos.
func startServer(seen int) (*electrictest.Server, error) {
	server, err := electrictest.Start(electrictest.Options{})
	if err != nil {
		return nil, err
	}
	row := func(id int) electrictest.Row {
		return electrictest.Row{"id": id, "title": fmt.Sprintf("Task number %d", id), "done": id%3 == 0}
	}
	if err = server.CreateTable("todos", "id int8 primary key, title text, done bool"); err == nil {
		_, err = server.Transact(func(tx *electrictest.Tx) {
			for id := 1; id <= firstRows; id++ {
				tx.Insert("todos", row(id))
			}
		})
	}
	for id := firstRows + 1; id <= seen+2 && err == nil; id++ {
		_, err = server.Insert("todos", row(id))
	}
	if err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

package spool

import (
	"encoding/gob"
)

// A Queue is a [Spool] of values that encoding/gob can store. The zero value is empty.
type Queue[T any] struct {
	stored  Spool
	encoder *gob.Encoder
	count   int
}

// Add stores a copy of *value.
func (q *Queue[T]) Add(value *T) error {
	if q.encoder == nil {
		q.encoder = gob.NewEncoder(&q.stored)
	}
	q.count++
	return q.encoder.Encode(value)
}

// Len returns how many values have been added.
func (q *Queue[T]) Len() int { return q.count }

// Each calls fn with every value in turn, until that fails.
func (q *Queue[T]) Each(fn func(*T) error) error {
	if q.count == 0 {
		return nil
	}
	decoder := gob.NewDecoder(q.stored.Reader())
	for range q.count {
		var value T
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if err := fn(&value); err != nil {
			return err
		}
	}
	return nil
}

// Close drops the values, and leaves the queue empty.
func (q *Queue[T]) Close() {
	q.stored.Close()
	q.encoder, q.count = nil, 0
}

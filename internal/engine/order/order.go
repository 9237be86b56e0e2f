// Package order decides when a delivered message may go to the handler.
//
// The engine takes all that Next gives, after each delivery and each result, and posts it in that order as requests
// become free. So an order decides only by what it holds back.
package order

import "slices"

// Order holds messages until their turn has come. It is not safe for concurrent use.
type Order[M any] interface {
	// Push adds a message that has just been delivered.
	Push(M)
	// Next removes and returns a message whose turn has come, if there is one.
	Next() (m M, ok bool)
	// Done ends the turn of a message that Next has returned.
	Done(M)
	// Drop removes the waiting messages that match. They have had no turn, so Done is not called.
	Drop(matches func(M) bool)
}

// FIFO gives every message its turn at once, in the order of delivery. The zero value is empty.
type FIFO[M any] struct {
	waiting []M
	head    int // those before it have been returned
}

// Push implements Order.
func (f *FIFO[M]) Push(m M) { f.waiting = append(f.waiting, m) }

// Next implements Order.
func (f *FIFO[M]) Next() (m M, ok bool) {
	if f.head == len(f.waiting) {
		return m, false
	}
	m = f.waiting[f.head]
	f.head++
	// Moving the rest down once half has left keeps the slice from growing, at a constant cost for each message.
	if 2*f.head >= len(f.waiting) {
		f.compact()
	}
	return m, true
}

// Done implements Order.
func (*FIFO[M]) Done(M) {}

// Drop implements Order.
func (f *FIFO[M]) Drop(matches func(M) bool) {
	f.compact()
	f.waiting = slices.DeleteFunc(f.waiting, matches)
}

func (f *FIFO[M]) compact() {
	f.waiting = slices.Delete(f.waiting, 0, f.head)
	f.head = 0
}

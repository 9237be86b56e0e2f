// Package acks stands in for the channel on which deliveries are settled.
package acks

import (
	"sync"
	"sync/atomic"
	"testing"
)

// Settlement is what the broker has been told of a delivery.
type Settlement string

// The settlements.
const (
	Unsettled Settlement = ""
	Acked     Settlement = "acked"
	Rejected  Settlement = "rejected"
)

// Recorder records settlements, and fails the test for one that the broker would refuse.
type Recorder struct {
	Closed atomic.Bool
	// OnWire sees each delivery as it is settled. Set it before the first.
	OnWire func(tag uint64, how Settlement)

	t       *testing.T
	mu      sync.Mutex
	settled map[uint64]Settlement
	frames  int
}

// NewRecorder returns an open channel.
func NewRecorder(t *testing.T) *Recorder {
	return &Recorder{t: t, settled: map[uint64]Settlement{}, OnWire: func(uint64, Settlement) {}}
}

func (r *Recorder) record(from, to uint64, how Settlement) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.settled[to] != Unsettled {
		r.t.Errorf("tag %d is settled twice", to)
	}
	r.frames++
	for tag := from; tag <= to; tag++ {
		if r.settled[tag] == Unsettled {
			r.settled[tag] = how
			r.OnWire(tag, how)
		}
	}
	return nil
}

// Ack settles a delivery or, if multiple, all up to it.
func (r *Recorder) Ack(tag uint64, multiple bool) error {
	if multiple {
		return r.record(1, tag, Acked)
	}
	return r.record(tag, tag, Acked)
}

// Reject settles one delivery.
func (r *Recorder) Reject(tag uint64) error { return r.record(tag, tag, Rejected) }

// IsClosed reports Closed.
func (r *Recorder) IsClosed() bool { return r.Closed.Load() }

// Of says how a delivery was settled.
func (r *Recorder) Of(tag uint64) Settlement {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settled[tag]
}

// Counts gives the settled deliveries, and the frames that this took.
func (r *Recorder) Counts() (settled, frames int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.settled), r.frames
}

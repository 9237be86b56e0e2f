package settle

import (
	"sync"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recorder is a channel that records settlements, and fails the test for one that the broker would refuse.
type recorder struct {
	t       *testing.T
	mu      sync.Mutex
	settled map[uint64]settlement
	frames  int
	onWire  func(tag uint64, how settlement)
}

func newRecorder(t *testing.T) *recorder {
	return &recorder{t: t, settled: map[uint64]settlement{}, onWire: func(uint64, settlement) {}}
}

func (r *recorder) record(from, to uint64, how settlement) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.settled[to] != unfinished {
		r.t.Errorf("tag %d is settled twice", to)
	}
	r.frames++
	for tag := from; tag <= to; tag++ {
		if r.settled[tag] == unfinished {
			r.settled[tag] = how
			r.onWire(tag, how)
		}
	}
	return nil
}

func (r *recorder) Ack(tag uint64, multiple bool) error {
	if multiple {
		return r.record(1, tag, acked)
	}
	return r.record(tag, tag, acked)
}
func (r *recorder) Reject(tag uint64) error { return r.record(tag, tag, rejected) }
func (r *recorder) IsClosed() bool          { return false }

func (r *recorder) counts() (settled, frames int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.settled), r.frames
}

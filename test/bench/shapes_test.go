//go:build long && linux

package bench

import (
	"testing"
	"time"

	"amqp-supervisor/internal/config"
)

// shape is a kind of handler, and the settings that someone has guessed for it.
type shape struct {
	name    string
	serve   func(*testing.B, shape) service
	workers int
	work    time.Duration
	slow    time.Duration // if set, what one job in ten takes instead
	refuses bool          // 429 when all workers are busy, in place of a queue
	flaky   bool          // 503 for one request in ten

	concurrency config.Concurrency
	timeout     time.Duration
}

var shapes = []shape{
	{name: "overloaded", serve: newPool, workers: 4, work: 200 * time.Millisecond, concurrency: 64, timeout: 2 * time.Second},
	{name: "refusing", serve: newPool, workers: 16, work: 50 * time.Millisecond, refuses: true, concurrency: 64},
	{name: "flaky", serve: newPool, workers: 32, work: 50 * time.Millisecond, flaky: true, concurrency: 32},
	{name: "roomy", serve: newPool, workers: 100, work: 200 * time.Millisecond, concurrency: 8},
	{name: "uneven", serve: newPool, workers: 40, work: 20 * time.Millisecond, slow: time.Second, concurrency: 8},
	{name: "gunicorn", serve: newGunicorn, workers: 8, work: 100 * time.Millisecond, concurrency: 256, timeout: 2 * time.Second},
}

// jobsIn is how many jobs the workers can do in a period, if no sleep overshoots.
func (s shape) jobsIn(period time.Duration) int {
	mean := s.work
	if s.slow > 0 {
		mean = (9*s.work + s.slow) / 10
	}
	return s.workers * int(period/mean)
}

// service is a running handler of some shape. It stops with the benchmark.
type service struct {
	url    string
	visits func() []visit // those that are over, in the order of their ends
}

// visit is a request as its handler saw it.
type visit struct {
	body                  []byte
	arrived, began, ended time.Time // a worker had it between the last two
	fate                  fate
}

type fate int

const (
	accepted  fate = iota
	abandoned      // done for a client that had left
	refused        // for load
	unlucky        // refused at random
)

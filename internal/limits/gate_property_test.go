package limits

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const longestRequest = time.Second

// world is queues with random requests on one budget. It counts what is in use by itself.
type world struct {
	t           *testing.T
	seed        uint64
	budget      *Budget
	descriptors int
	queues      []*queue

	mu       sync.Mutex
	random   *rand.Rand
	memory   int
	requests int
}

// queue starts requests as the engine does: when one ends, and when it is woken.
type queue struct {
	*world
	gate        *Gate
	concurrency int
	largest     int
	hangs       bool

	left, inFlight int
	next           int // the memory of its next request
	waitingSince   time.Time
	longestWait    time.Duration // with no request in flight
}

func newWorld(t *testing.T, seed uint64, descriptors int) *world {
	return &world{t: t, seed: seed, budget: withMemory(descriptors), descriptors: descriptors, random: rand.New(rand.NewPCG(seed, 0))}
}

func (w *world) addQueue(requests, largest int) *queue {
	q := &queue{world: w, concurrency: 1 << w.random.IntN(8), largest: largest, left: requests, next: w.random.IntN(largest + 1)}
	q.gate = NewGate(w.budget, q.schedule)
	w.queues = append(w.queues, q)
	return q
}

func (w *world) anySize() int { return []int{0, 64 << 10, mib, 8 * mib, 15 * mib}[w.random.IntN(5)] }

func (q *queue) schedule() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.left > 0 && q.inFlight < q.concurrency {
		if q.inFlight == 0 && q.waitingSince.IsZero() {
			q.waitingSince = time.Now()
		}
		permit, shortage := q.gate.TryAcquire(q.next)
		if shortage != None {
			return
		}
		q.start(permit, q.next)
		q.next = q.random.IntN(q.largest + 1)
	}
}

func (q *queue) start(permit Permit, size int) {
	if !q.waitingSince.IsZero() {
		q.longestWait = max(q.longestWait, time.Since(q.waitingSince))
		q.waitingSince = time.Time{}
	}
	q.left--
	q.inFlight++
	q.requests++
	q.memory += size
	if q.memory > q.budget.Memory() || q.requests > q.descriptors {
		q.t.Errorf("seed %d: %d requests of %d are in flight, with %d bytes", q.seed, q.requests, q.descriptors, q.memory)
	}
	if q.hangs {
		return
	}
	time.AfterFunc(1+time.Duration(q.random.Int64N(int64(longestRequest))), func() {
		q.mu.Lock()
		q.inFlight--
		q.requests--
		q.memory -= size
		q.mu.Unlock()
		permit.Release()
		q.schedule()
	})
}

// run lets all happen that will, and requires every queue with a working handler to have finished.
func (w *world) run() {
	for _, q := range w.queues {
		q.schedule()
	}
	time.Sleep(time.Hour)
	synctest.Wait()
	for i, q := range w.queues {
		if q.left > 0 && !q.hangs {
			w.t.Errorf("seed %d: queue %d stopped with %d requests left", w.seed, i, q.left)
		}
	}
}

func TestBudgetIsNeverOverdrawnAndEveryQueueHasItsTurn(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed, 1<<(seed%8))
			for range 2 + w.random.IntN(6) {
				w.addQueue(60, w.anySize())
			}
			w.run()
			for i, q := range w.queues {
				// What is in flight ends, and then each queue that is ahead has one request.
				if q.longestWait > time.Duration(len(w.queues))*longestRequest {
					t.Errorf("seed %d: queue %d of %d waited for %s", seed, i, len(w.queues), q.longestWait)
				}
			}
			b := w.budget
			if b.MemoryInUse() != 0 || b.descriptors.free != w.descriptors || b.descriptors.emptyGates != len(w.queues) || len(b.waiting) > 0 {
				t.Errorf("seed %d: left over are %d bytes, %+v and %d waiting gates", seed, b.MemoryInUse(), b.descriptors, len(b.waiting))
			}
		})
	}
}

func TestHandlerThatHangsStopsNoQueueOfSmallerRequests(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed, 4<<(seed%8))
			w.addQueue(1000, w.anySize()).hangs = true
			// Its request may not fit beside those that hang, and then stays first on the waiting list.
			large := w.addQueue(1, 0)
			large.next = 15 * mib
			large.hangs = true
			for range 1 + w.random.IntN(4) {
				w.addQueue(30, mib)
			}
			w.run()
		})
	}
}

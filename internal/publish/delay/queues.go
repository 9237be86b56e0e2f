package delay

import (
	"context"
	"sync"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// sideQueues is what one connection has shown of a target's queues. It is safe for concurrent use.
type sideQueues struct {
	conn      *pool.Conn
	plan      *topology.Plan
	vanished  func(name string)
	declaring chan struct{} // held to declare

	mu    sync.Mutex
	known map[string]sideQueue // those that exist
}

type sideQueue struct {
	// durableAt is when it is sure to outlive a crash. One that is found may be as new as one that is made.
	durableAt time.Time
	declared  bool // the broker has accepted its arguments
	wasFound  bool // it was there before this process declared it
}

func newSideQueues(conn *pool.Conn, plan *topology.Plan, vanished func(name string)) *sideQueues {
	return &sideQueues{conn: conn, plan: plan, vanished: vanished, declaring: make(chan struct{}, 1), known: map[string]sideQueue{}}
}

func (q *sideQueues) lookUp(name string) (state sideQueue, exists bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	state, exists = q.known[name]
	return state, exists
}

func (q *sideQueues) noteExists(name string, declared bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	state, exists := q.known[name]
	if !exists {
		state.durableAt = time.Now().Add(topology.DurableAfter)
		state.wasFound = !declared
	}
	state.declared = state.declared || declared
	q.known[name] = state
}

// noteMissing has the queue made again when it is next needed.
func (q *sideQueues) noteMissing(name string) {
	q.mu.Lock()
	_, existed := q.known[name]
	delete(q.known, name)
	q.mu.Unlock()
	if existed {
		q.vanished(name)
	}
}

// untilDurable is how long a message that the queue has just confirmed could still be lost in a crash.
func (q *sideQueues) untilDurable(name string) time.Duration {
	state, exists := q.lookUp(name)
	if !exists {
		return topology.DurableAfter
	}
	return max(time.Until(state.durableAt), 0)
}

// untilAck is untilDurable for a copy that the releaser has made. No message is promised before every queue
// that it can need is durable, so only a queue that has had to be made again counts as new.
func (q *sideQueues) untilAck(name string) time.Duration {
	if state, _ := q.lookUp(name); state.wasFound {
		return 0
	}
	return q.untilDurable(name)
}

// ensure makes every queue that a message with so much time left can come to need, and says when all are durable.
// The releaser would have to hold its acks back for a new one, and later messages would wait behind those.
func (q *sideQueues) ensure(ctx context.Context, left time.Duration) (durableAt time.Time, _ error) {
	highest := stepFor(max(left, longestRetryDelay))
	for _, queue := range append([]topology.Queue{q.plan.Queue, *q.plan.Dead}, q.plan.Waits[:highest+1]...) {
		if err := q.declare(ctx, queue); err != nil {
			return time.Time{}, err
		}
		if wait := q.untilDurable(queue.Name); wait > time.Until(durableAt) {
			durableAt = time.Now().Add(wait)
		}
	}
	return durableAt, nil
}

// declare takes turns, so that messages that come together cost one call. When ctx ends, the call goes on without it.
func (q *sideQueues) declare(ctx context.Context, queue topology.Queue) error {
	isDeclared := func() bool {
		state, _ := q.lookUp(queue.Name)
		return state.declared
	}
	if isDeclared() {
		return nil
	}
	select {
	case q.declaring <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if isDeclared() {
		<-q.declaring
		return nil
	}
	return detached(ctx, func() error {
		defer func() { <-q.declaring }()
		if err := declare(q.conn, queue); err != nil {
			return err
		}
		q.noteExists(queue.Name, true)
		return nil
	})
}

// count asks about the queues that are known, and about any other for which isSought is true. Each
// one that is missing costs an error in the broker's log, so the search ends after two in a row.
func (q *sideQueues) count(isSought func(name string) bool) (depths topology.Depths, _ error) {
	missing := 0
	for _, queue := range q.plan.SideQueues() {
		_, isKnown := q.lookUp(queue.Name)
		if !isKnown && (missing >= 2 || !isSought(queue.Name)) {
			continue
		}
		counts, err := inspect(q.conn, queue.Name)
		if pool.IsAbsent(err) {
			q.noteMissing(queue.Name)
		}
		if pool.IsRefusal(err) {
			missing++
			continue
		}
		if err != nil {
			return depths, err
		}
		missing = 0
		q.noteExists(queue.Name, false)
		if queue.Name == q.plan.Dead.Name {
			depths.Dead = counts.Ready
		} else {
			depths.Waiting += counts.Ready
		}
	}
	return depths, nil
}

func declare(conn *pool.Conn, queue topology.Queue) error {
	return conn.WithSpare(func(spare *pool.Spare) error { return queue.Apply(spare) })
}

func inspect(conn *pool.Conn, name string) (counts pool.Counts, err error) {
	err = conn.WithSpare(func(spare *pool.Spare) (err error) {
		counts, err = spare.Inspect(name)
		return err
	})
	return counts, err
}

// canAsk reports whether it is harmless to ask about a queue that may be missing.
func canAsk(conn *pool.Conn, name string) (can bool) {
	_ = conn.WithSpare(func(spare *pool.Spare) error {
		can = spare.CanRefuse(name)
		return nil
	})
	return can
}

// detached waits for call or for the end of ctx. The library cannot interrupt a call, so that goes on to its own deadline.
func detached(ctx context.Context, call func() error) error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

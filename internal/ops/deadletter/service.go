// Package deadletter finds, replays, drops, exports and imports dead letters, with the broker as
// the only store. With the same parts it releases retries from their wait queues.
//
// AMQP cannot browse a queue, so all of it is done by scans: a scan takes the letters one after
// another, and its restorer puts back those that are to stay. One scan makes an index, and the next
// acts on the letters that were chosen from it. See docs/internals/dead-queue-scan.md.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// Why dead letters cannot be had just now, or at all.
var (
	ErrNoDeadQueue = errors.New("this queue has dead_letter: discard, so it keeps no dead letters; remove that key to keep them")
	ErrBusy        = errors.New("the dead queue is being read, by a replay, another replica or some other consumer; try again when that has ended")
	ErrChanged     = errors.New("the dead letters have changed since they were shown, so nothing was done; look again")
)

const (
	// A job waits this long for its turn at a dead queue.
	busyAfter      = 30 * time.Second
	reportInterval = 250 * time.Millisecond
)

// Queues are the consumed queues, by id. See queue.Broker.
type Queues interface {
	Traits(id string) topology.Traits
	RecountDead(id string)
}

// Service serves the dead queues, one job at a time for each: a second would not see the
// letters that the first is holding.
type Service struct {
	dial     dialer
	memory   *memlimit.Budget
	queues   Queues
	indexes  indexCache
	changes  changeLog
	running  sync.RWMutex // each job holds it for reading
	hurrying atomic.Bool  // a shutdown has no more time for scans to complete
	retrying sync.Map     // the ids of the queues whose wait queues a job is reading

	mu         sync.Mutex
	deadQueues map[string]*deadQueue
}

// deadQueue is what the jobs on one dead queue share. Whoever has the turn may use the rest.
type deadQueue struct {
	turn chan struct{}
	// overfull says that the queue has refused the copies of letters that must be returned no more.
	overfull bool
	// The delivery limit at which a probe was last dropped, and when.
	probedLimit int64
	probedAt    time.Time
}

// NewService returns a service that uses the broker of pools.
func NewService(pools *pool.Group, memory *memlimit.Budget, queues Queues) *Service {
	return &Service{
		dial:       poolDialer(pools),
		memory:     memory,
		queues:     queues,
		indexes:    indexCache{claim: memory.NewClaim()},
		deadQueues: map[string]*deadQueue{},
	}
}

// Close gives the jobs, whose contexts have ended, half of patience to finish their scans, and the
// rest to put back the letters in hand. No job starts after it.
func (s *Service) Close(patience time.Duration) {
	hurry := time.AfterFunc(patience/2, func() { s.hurrying.Store(true) })
	defer hurry.Stop()
	ended := make(chan struct{})
	go func() {
		s.running.Lock()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(patience):
	}
}

// Request names the letters that a call is about.
type Request struct {
	Queue  *config.Queue
	Filter Filter
	// Look is from an earlier answer under the same filter, and stands for the letters that it was about.
	Look string
	// Report, if set, is called now and then on the caller's goroutine.
	Report func(Progress)
	// By is who asks, for others who have to wait.
	By string
	// Replay is the number that each message carries which is sent to the queue. See package fate.
	Replay int64

	action  string // what it does to the dead queue, if anything
	imports bool
}

// run does a job that uses the dead queue.
func (s *Service) run(ctx context.Context, r Request, do func(context.Context, *job) error) (Progress, error) {
	if r.Queue.DeadQueue() == "" {
		return Progress{}, ErrNoDeadQueue
	}
	return s.watch(ctx, r, func(ctx context.Context, j *job) error {
		release, err := s.takeTurn(ctx, j)
		if err != nil {
			return err
		}
		defer release()
		defer s.queues.RecountDead(r.Queue.ID())
		if r.action != "" {
			defer s.changes.begin(r, &j.progress)()
		}
		return j.connect(ctx, do)
	})
}

// watch runs a job and reports on it. If an alarm blocks the job, it returns early: the job cannot
// put its letters back until the alarm ends, and stops by itself then.
func (s *Service) watch(ctx context.Context, r Request, do func(context.Context, *job) error) (Progress, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	j := &job{
		service: s,
		queue:   r.Queue,
		imports: r.imports,
		replay:  r.Replay,
		traits:  s.queues.Traits(r.Queue.ID()),
		planned: make(chan Progress, 1),
		removed: map[idHash]bool{},
	}
	ended := make(chan error, 1)
	go func() {
		s.running.RLock()
		defer s.running.RUnlock()
		ended <- do(ctx, j)
	}()
	report := func(p Progress) {
		if r.Report != nil {
			r.Report(p)
		}
	}
	ticks := time.NewTicker(reportInterval)
	defer ticks.Stop()
	for {
		select {
		case p := <-j.planned:
			report(p)
		case <-ticks.C:
			if alarm := j.blockedBy(); alarm != "" {
				return j.progress.get(), alarmError(alarm, "the messages in hand go on once it ends, and the rest stay where they are")
			}
			report(j.progress.get())
		case err := <-ended:
			if len(j.planned) > 0 {
				report(<-j.planned)
			}
			return j.progress.get(), forOperator(err)
		}
	}
}

func (s *Service) takeTurn(ctx context.Context, j *job) (release func(), err error) {
	id := j.queue.Qualify(j.queue.DeadQueue())
	s.mu.Lock()
	j.dead = s.deadQueues[id]
	if j.dead == nil {
		j.dead = &deadQueue{turn: make(chan struct{}, 1)}
		s.deadQueues[id] = j.dead
	}
	s.mu.Unlock()
	for deadline := time.Now().Add(busyAfter); time.Now().Before(deadline); {
		stopWaiting := j.progress.waitFor(s.holderOf(j.queue.ID()))
		select {
		case j.dead.turn <- struct{}{}:
			stopWaiting()
			return func() { <-j.dead.turn }, nil
		case <-time.After(reportInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, fmt.Errorf("gave up waiting for %s: %w", s.holderOf(j.queue.ID()), ErrBusy)
}

// describedError is an error in words for an operator.
type describedError struct{ error }

func (e describedError) Error() string { return pool.Describe(e.error) }
func (e describedError) Unwrap() error { return e.error }

func forOperator(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled):
		return errors.New("it was interrupted, by its client or by a shutdown")
	default:
		return describedError{err}
	}
}

// Package pausequeue keeps pauses in one durable queue of each virtual host, as a pause.Store.
//
// A write adds a message. A read takes all messages and gives them back, which hides them from other readers for a
// moment. So a replica reads only when the queue's count has changed, which a passive declare tells it.
package pausequeue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pause"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// An unchanged count is trusted only if the last one is this recent, and the last reading this recent.
	longestCountGap   = 2 * time.Second
	longestReadingGap = time.Minute
	// Another reader is waited for this long, with a look at most this often.
	turnPatience = 400 * time.Millisecond
	turnGap      = 40 * time.Millisecond

	confirmPatience = 2 * time.Second

	// Under a limit on connections, a call that hangs costs the consumers theirs. So the next waits this long.
	hangRest = time.Minute
)

// Store implements pause.Store. It reads on a consuming connection, which an alarm does not block.
type Store struct {
	queue    topology.Queue
	pool     *pool.Pool
	lease    *pool.Lease
	sender   *pool.Sender
	missing  bool      // the queue was not there at the last look
	works    bool      // the last call did
	failedAt time.Time // when a call last failed
	last     *reading  // nil unless it was whole, and may still hold
	hung     error     // of the last call that hung on a borrowed connection
	hungAt   time.Time
}

type reading struct {
	pause.Contents
	records           int
	readAt, countedAt time.Time
}

// Open returns the store of a queue's virtual host, and does not wait.
func Open(connections *pool.Group, q *config.Queue) *Store {
	p := connections.Open(q.VHost)
	return &Store{queue: topology.PauseQueue(q), pool: p, lease: p.GuestLease(config.PauseQueue), sender: p.Publisher().NewSender()}
}

// Close implements pause.Store.
func (s *Store) Close() {
	s.lease.Release()
	s.pool.Release()
}

// Read implements pause.Store. A missing queue is empty, and is made by the next call: queues that wait for
// this one should not wait for a declare too.
func (s *Store) Read(ctx context.Context) (contents pause.Contents, err error) {
	if err := s.declareIfMissing(ctx); err != nil {
		return contents, err
	}
	giveUp := time.Now().Add(turnPatience)
	for {
		isLastTry := time.Now().After(giveUp)
		err = s.withSpare(ctx, func(spare *pool.Spare) (err error) {
			contents, err = s.read(spare, isLastTry)
			return err
		})
		if err != nil || !contents.IsPartial || isLastTry {
			return contents, err
		}
		time.Sleep(rand.N(turnGap))
	}
}

// read leaves the messages to another reader, unless it is to take what is left.
func (s *Store) read(spare *pool.Spare, takesWhatIsLeft bool) (pause.Contents, error) {
	now := time.Now()
	counts, err := spare.Inspect(s.queue.Name)
	switch {
	case pool.IsAbsent(err):
		s.missing = true
		s.last = nil
		return pause.Contents{}, nil
	case err != nil:
		return pause.Contents{}, err
	case counts.Consumers > 0 && (!takesWhatIsLeft || counts.Ready == 0):
		return pause.Contents{IsPartial: true}, nil
	case s.last.stillHolds(counts, now):
		s.last.countedAt = now
		return s.last.Contents, nil
	}
	s.last = nil
	next := &reading{readAt: now, countedAt: now}
	err = spare.Browse(s.queue.Name, counts, func(bodies [][]byte, isAll bool) (summary int, hasSummary bool) {
		records := make([]pause.Table, len(bodies))
		for i, body := range bodies {
			records[i] = decode(body)
		}
		if isAll {
			summary, hasSummary = findSummary(records, now)
		}
		next.records = len(records)
		next.Contents = pause.Contents{Table: merge(records), IsPartial: !isAll, WantsSummary: isAll && !hasSummary && len(records) >= mostRecords}
		return summary, hasSummary
	})
	if err == nil && !next.IsPartial {
		s.last = next
	}
	return next.Contents, err
}

func (r *reading) stillHolds(counts pool.Counts, now time.Time) bool {
	return r != nil && counts == pool.Counts{Ready: r.records} && now.Sub(r.countedAt) < longestCountGap && now.Sub(r.readAt) < longestReadingGap
}

// Append implements pause.Store.
func (s *Store) Append(ctx context.Context, changes pause.Table) error {
	body, err := encode(changes)
	if err != nil {
		return err
	}
	if err := s.declareIfMissing(ctx); err != nil {
		return err
	}
	if alarm := s.sender.CheckAlarm(ctx); alarm != "" {
		return fmt.Errorf("an alarm blocks publishing (%s)", alarm)
	}
	s.last = nil // under a limit on its length, the count may stay the same
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	message := amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body}
	err = s.sender.Publish(ctx, pool.Publication{Key: s.queue.Name, Message: message})
	if errors.Is(err, context.DeadlineExceeded) {
		err = pool.ErrUnconfirmed
	}
	return s.explain(err)
}

func (s *Store) declareIfMissing(ctx context.Context) error {
	if !s.missing {
		return nil
	}
	return s.withSpare(ctx, func(spare *pool.Spare) error {
		_, err := spare.Inspect(s.queue.Name) // another replica may have made it, with another type
		if pool.IsAbsent(err) {
			_, err = spare.DeclareQueue(s.queue.Name, s.queue.Arguments)
		}
		s.missing = err != nil
		return err
	})
}

var errUntried = errors.New("a refusal would close the connection")

// withSpare waits for a connection. Calls that cost a shared one move to one of their own for a while.
func (s *Store) withSpare(ctx context.Context, use func(*pool.Spare) error) error {
	if time.Since(s.hungAt) < hangRest {
		return s.hung
	}
	err := s.onLease(ctx, func(spare *pool.Spare) error {
		if !s.works && !spare.CanRefuse(s.queue.Name) {
			return errUntried
		}
		return use(spare)
	})
	if errors.Is(err, errUntried) {
		if err := s.tryApart(ctx); pool.IsFatal(err) {
			return pause.Refusal{Err: s.explain(err)}
		} else if err != nil {
			return s.explain(err)
		}
		err = s.onLease(ctx, use)
	}
	s.works = err == nil
	if err != nil {
		s.last = nil
		s.failedAt = time.Now()
	}
	if _, overran := errors.AsType[*pool.OverrunError](err); overran && s.lease.IsBorrowing() {
		s.hung = s.explain(err)
		s.hungAt = time.Now()
	}
	if closedConn := s.lease.Blame(err); closedConn {
		return pause.Refusal{Err: s.explain(err)}
	}
	if s.lease.MayRejoin(s.failedAt) {
		s.lease.Rejoin()
	}
	return s.explain(err)
}

// tryApart is for a virtual host where the broker closes the connection over a refusal; see pool.Spare.CanRefuse.
// It makes the queue and tries to read it, on a short connection of its own.
func (s *Store) tryApart(ctx context.Context) error {
	conn, err := s.pool.Dial(ctx, config.PauseQueue)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.WithSpare(func(spare *pool.Spare) error {
		if _, err := spare.DeclareQueue(s.queue.Name, s.queue.Arguments); err != nil {
			return err
		}
		return spare.Browse(s.queue.Name, pool.Counts{Ready: 1}, func([][]byte, bool) (int, bool) { return 0, false })
	})
}

func (s *Store) onLease(ctx context.Context, use func(*pool.Spare) error) error {
	for ctx.Err() == nil {
		conn, release, err := s.lease.Conn(ctx)
		if err != nil {
			continue // each call waits for another dial
		}
		err = conn.WithSpare(use)
		release()
		return err
	}
	return ctx.Err()
}

func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	described := fmt.Errorf("queue %q: %s", s.queue.Name, pool.Describe(err))
	if code := pool.Code(err); code == amqp.AccessRefused || code == amqp.PreconditionFailed {
		return pause.Refusal{Err: described}
	}
	return described
}

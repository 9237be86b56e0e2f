package settle

import (
	"context"
	"errors"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// A refused declare is tried again after this long, in case permissions have been granted.
const redeclareAfter = time.Minute

var errNoHighWait = errors.New("there is no wait queue for high priorities")

// highWaitState is what is known of a wait queue for high priorities.
type highWaitState struct {
	inUse     bool
	refusedAt time.Time
}

// InUse reports whether this process has put a message in a wait queue for high priorities.
func (s *Settler) InUse(highWait string) bool { return s.highWait(highWait).inUse }

func (s *Settler) highWait(name string) highWaitState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.highWaits[name]
}

func (s *Settler) setHighWait(name string, state highWaitState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.highWaits[name] = state
}

// waitWithPriority publishes to high, and declares it if it is missing. Few queues see
// priorities, and each quorum queue costs the broker memory.
func (s *Settler) waitWithPriority(ctx context.Context, d Delivery, high topology.Queue, pub pool.Publication) error {
	if len(high.Name) > config.MaxNameLength || time.Since(s.highWait(high.Name).refusedAt) < redeclareAfter {
		return errNoHighWait
	}
	pub.Queue = high.Name
	final := func(err error) bool { return IsTooLarge(err) || errors.Is(err, pool.ErrUnroutable) }
	err := s.publishUntilConfirmed(ctx, d, pub, final)
	if errors.Is(err, pool.ErrUnroutable) {
		if err := s.publisher.DeclareQueue(ctx, high.Name, high.Arguments); pool.IsRefusal(err) {
			s.setHighWait(high.Name, highWaitState{refusedAt: time.Now()})
			if s.logLimit.Allow() {
				s.log.Warn("retries of high priority will not go ahead of the backlog; grant the permissions that `supervisor check` lists", "error", pool.Describe(err))
			}
			return errNoHighWait
		}
		err = s.publishUntilConfirmed(ctx, d, pub, final)
	}
	switch {
	case err == nil:
		s.setHighWait(high.Name, highWaitState{inUse: true})
	case errors.Is(err, pool.ErrUnroutable):
		return errNoHighWait
	}
	return err
}

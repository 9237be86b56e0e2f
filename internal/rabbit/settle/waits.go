package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// Most queues never see a retry, and each quorum queue costs the broker memory. So a wait queue is
// declared just before its first message, which also shows that no other kind of queue has its name.

// A refused declare is tried again after this long, in case its cause has been mended.
const redeclareAfter = 5 * time.Second

// A wait queue that has left a copy unconfirmed gets no other for this long. It may have lost its majority,
// or be half made because the broker crashed just then, and each try would keep a message from its handler.
const unconfirmedRest = time.Minute

var errNoWaitQueue = errors.New("the wait queue cannot be used")

// declaration is the outcome of the last declare of a queue that is made when first needed.
type declaration struct {
	arguments amqp.Table // nil after a refusal
	at        time.Time
	vanished  time.Time // when a copy has found it gone since
}

func (w declaration) isValid() bool {
	return w.vanished.IsZero() && (w.arguments != nil || time.Since(w.at) < redeclareAfter)
}

// publishToWait tries once to put a copy in a wait queue.
func (s *Settler) publishToWait(ctx context.Context, d Delivery, wait topology.Queue, copied amqp.Publishing) error {
	if err := s.prepareWait(ctx, wait); err != nil {
		return err
	}
	err := s.publishToSideQueue(ctx, d, pool.Publication{Key: wait.Name, Message: copied, Headroom: brokerHeadroom})
	if errors.Is(err, pool.ErrUnconfirmed) {
		if !s.unconfirming.has(wait.Name) {
			s.log.Warn("a wait queue confirms nothing, so retries wait in place", "wait_queue", wait.Name)
		}
		s.unconfirming.add(wait.Name)
	}
	return err
}

// publishToSideQueue tries once, and notes what that shows of the queue.
func (s *Settler) publishToSideQueue(ctx context.Context, d Delivery, pub pool.Publication) error {
	began := time.Now()
	err := s.publishOnce(ctx, d, pub)
	s.NoteUse(pub.Key)
	s.mu.Lock()
	defer s.mu.Unlock()
	// After a refused declare, it is no news that the queue is missing.
	if state := s.declarations[pub.Key]; errors.Is(err, pool.ErrUnroutable) && state.arguments != nil && !began.Before(state.at) {
		state.vanished = began
		s.declarations[pub.Key] = state
	}
	return err
}

// prepareWait returns nil once a wait queue is there, and fit for retries.
func (s *Settler) prepareWait(ctx context.Context, wait topology.Queue) error {
	traits := s.traits.Load()
	if traits.NoWaitQueues || s.unconfirming.has(wait.Name) {
		return errNoWaitQueue
	}
	state, err := s.ensureDeclared(ctx, wait)
	if err != nil {
		return err
	}
	if state.arguments == nil || traits.LosesRetriesIn(state.arguments) {
		return errNoWaitQueue
	}
	return nil
}

func (s *Settler) declarationOf(name string) declaration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.declarations[name]
}

// ensureDeclared takes turns, so that messages that fail together cost one declare. A refusal is no error.
func (s *Settler) ensureDeclared(ctx context.Context, q topology.Queue) (declaration, error) {
	if state := s.declarationOf(q.Name); state.isValid() {
		return state, nil
	}
	select {
	case s.declaring <- struct{}{}:
		defer func() { <-s.declaring }()
	case <-ctx.Done():
		return declaration{}, ctx.Err()
	}
	before := s.declarationOf(q.Name)
	if before.isValid() {
		return before, nil
	}
	arguments, err := q.Assert(nil, func(arguments amqp.Table) error { return s.publisher.DeclareQueue(ctx, q.Name, arguments) })
	if err != nil && !pool.IsRefusal(err) {
		return declaration{}, fmt.Errorf("declaring it: %w", err)
	}
	s.NoteDeclared(q.Name, arguments)
	state := declaration{arguments: arguments, at: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.declarations[q.Name] = state
	s.uses[q.Name] = topology.Use{Arguments: arguments, Refused: err != nil, Vanished: before.vanished}
	if err != nil {
		signal(s.queueLost)
	}
	return state, nil
}

// NoteDeclared takes a declare that may have made a wait or dead queue. The broker does not say whether it has.
func (s *Settler) NoteDeclared(name string, arguments amqp.Table) {
	if topology.IsQuorum(arguments) {
		s.newQueues.add(name)
	}
}

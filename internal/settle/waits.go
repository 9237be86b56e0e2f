package settle

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

// Most queues never see a retry, and each quorum queue costs the broker memory. So a wait queue is
// declared just before its first message, which also shows that no other kind of queue has its name.

// A refused declare is tried again after this long, in case its cause has been mended.
const redeclareAfter = 5 * time.Second

var errNoWaitQueue = errors.New("the wait queue cannot be used")

// waitState is the outcome of the last declare of a wait queue.
type waitState struct {
	form     amqp.Table // nil after a refusal
	at       time.Time
	vanished time.Time // when a copy has found it gone since
}

func (w waitState) holds() bool {
	return w.vanished.IsZero() && (w.form != nil || time.Since(w.at) < redeclareAfter)
}

// publishToWait tries once to put a copy in a wait queue.
func (s *Settler) publishToWait(ctx context.Context, d Delivery, wait topology.Queue, copied amqp.Publishing) error {
	if err := s.prepareWait(ctx, wait); err != nil {
		return err
	}
	began := time.Now()
	err := s.publishOnce(ctx, d, pool.Publication{Key: wait.Name, Message: copied, Headroom: brokerHeadroom})
	s.noteUse(wait.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.waits[wait.Name]; errors.Is(err, pool.ErrUnroutable) && !began.Before(state.at) {
		state.vanished = began
		s.waits[wait.Name] = state
	}
	return err
}

// prepareWait returns nil once a wait queue is there, and fit for retries.
func (s *Settler) prepareWait(ctx context.Context, wait topology.Queue) (err error) {
	traits, state := s.traits.Load(), s.waitState(wait.Name)
	if traits.NoWaitQueues {
		return errNoWaitQueue
	}
	if !state.holds() {
		if state, err = s.declareWait(ctx, wait); err != nil {
			return err
		}
	}
	if state.form == nil || traits.LosesRetriesIn(state.form) {
		return errNoWaitQueue
	}
	return nil
}

func (s *Settler) waitState(name string) waitState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waits[name]
}

// declareWait takes turns, so that messages that fail together cost one declare.
func (s *Settler) declareWait(ctx context.Context, wait topology.Queue) (waitState, error) {
	select {
	case s.declaring <- struct{}{}:
		defer func() { <-s.declaring }()
	case <-ctx.Done():
		return waitState{}, ctx.Err()
	}
	before := s.waitState(wait.Name)
	if before.holds() {
		return before, nil
	}
	form, err := wait.Assert(nil, func(form amqp.Table) error { return s.publisher.DeclareQueue(ctx, wait.Name, form) })
	if err != nil && !pool.IsRefusal(err) {
		return waitState{}, fmt.Errorf("declaring it: %w", err)
	}
	state := waitState{form: form, at: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits[wait.Name] = state
	s.uses[wait.Name] = topology.Use{Arguments: form, Refused: err != nil, Vanished: before.vanished}
	if err != nil {
		signal(s.queueLost)
	}
	return state, nil
}

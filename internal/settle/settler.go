// Package settle ends a delivery on the broker: by an ack, or by a confirmed copy and then an
// ack. It knows nothing of scheduling.
package settle

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

const (
	// How long an optional copy may take, and any copy once its subscription is released.
	copyGrace = 2 * time.Second
	// A large copy gets longer: one that is given up on may still arrive, and has cost the broker as much.
	gracePerMiB = time.Second
	// On the way out of a wait queue the broker adds x-death and its kin, with queue names in them.
	brokerHeadroom = 2048
)

// Publisher gets a message confirmed by the broker.
type Publisher interface {
	Publish(context.Context, pool.Publication) error
	DeclareQueue(ctx context.Context, name string, arguments amqp.Table) error
	Inspect(ctx context.Context, name string) (pool.Counts, error)
	Alarm() string
}

// Meter counts what only a Settler sees.
type Meter interface {
	ReplyDropped()
}

// Delivery is an unacked message, and the way to ack it.
type Delivery struct {
	*message.Message
	Settings *config.Queue
	Acker    *Acker
	Tag      uint64
	// Released ends when the subscription takes no more work, and a copy is no longer worth waiting for.
	Released context.Context
	// Parked, if set, is the body, which Message then lacks.
	Parked *memlimit.Body
}

func (d Delivery) grace() time.Duration {
	size := len(d.Body)
	if d.Parked != nil {
		size = d.Parked.Size()
	}
	return copyGrace + time.Duration(size>>20)*gracePerMiB
}

// Settler makes one queue's copies and replies. Each method blocks, and returns nil once the
// delivery is settled. After an error it is unacked as before. It is safe for concurrent use.
type Settler struct {
	publisher Publisher
	meter     Meter
	log       *slog.Logger
	logLimit  *rate.Limiter
	turns     chan struct{}
	queueLost chan struct{}
	declaring chan struct{} // held to declare a wait queue
	traits    atomic.Pointer[topology.Traits]
	deadRoom  deadRoom

	mu       sync.Mutex // guards the maps
	blocked  map[*message.Message]health.Condition
	waits    map[string]waitState
	uses     map[string]topology.Use
	refusing map[string]time.Time // reply addresses, with when each last cost a reply
	freeKeys map[string]time.Time // routing keys, with when no queue had that name
}

// New returns a settler for one queue.
func New(publisher Publisher, meter Meter, log *slog.Logger) *Settler {
	s := &Settler{
		publisher: publisher, meter: meter, log: log, logLimit: rate.NewLimiter(rate.Every(10*time.Second), 5),
		turns: make(chan struct{}, pool.MaxPublishes), queueLost: make(chan struct{}, 1), declaring: make(chan struct{}, 1),
		blocked: map[*message.Message]health.Condition{}, waits: map[string]waitState{}, uses: map[string]topology.Use{},
		refusing: map[string]time.Time{}, freeKeys: map[string]time.Time{},
	}
	s.SetTraits(topology.Traits{})
	return s
}

// SetTraits says what the queue really is.
func (s *Settler) SetTraits(traits topology.Traits) { s.traits.Store(&traits) }

// QueueLost signals that a wait or dead queue is missing, and that the settler cannot mend that.
func (s *Settler) QueueLost() <-chan struct{} { return s.queueLost }

// TakeUses names the wait and dead queues that have been needed since the last call.
func (s *Settler) TakeUses() (uses map[string]topology.Use) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.uses) > 0 {
		uses, s.uses = s.uses, map[string]topology.Use{}
	}
	return uses
}

func (s *Settler) noteUse(queue string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, noted := s.uses[queue]; !noted {
		s.uses[queue] = topology.Use{}
	}
}

// Blocked describes the message that has waited longest for the broker to take its copy or reply.
func (s *Settler) Blocked() (oldest health.Condition) {
	s.mu.Lock()
	for _, c := range s.blocked {
		if !oldest.Active() || c.Since.Before(oldest.Since) {
			oldest = c
		}
	}
	s.mu.Unlock()
	if oldest.Active() {
		if alarm := s.publisher.Alarm(); alarm != "" {
			oldest.Reason = "the broker blocks publishing (" + alarm + "), so failed messages and replies cannot move on"
		}
	}
	return oldest
}

func (s *Settler) noteBlocked(d Delivery, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocked[d.Message] = s.blocked[d.Message].Continue(time.Now(), reason)
}

// ackAfter acks the delivery only if publish succeeds.
func (s *Settler) ackAfter(ctx context.Context, d Delivery, publish func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	grace := d.grace()
	defer context.AfterFunc(d.Released, func() { time.AfterFunc(grace, cancel) })()
	err := publish(ctx)
	if err == nil {
		d.Acker.Ack(d.Tag)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.blocked, d.Message)
	return err
}

func (s *Settler) publishOnce(ctx context.Context, d Delivery, pub pool.Publication) error {
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	pub.Parked = d.Parked
	if d.Acker.IsLost() {
		return amqp.ErrClosed // the broker has the original again
	}
	if traits := s.traits.Load(); traits.DeadMayDrop && pub.Key == d.Settings.DeadQueue() {
		return s.deadRoom.publish(ctx, s.publisher, pub, traits.DeadMaxLength)
	}
	return s.publisher.Publish(ctx, pub)
}

func (s *Settler) publishUntilConfirmed(ctx context.Context, d Delivery, pub pool.Publication, final func(error) bool) error {
	return s.untilConfirmed(d, pub.Key, func() error { return s.publishOnce(ctx, d, pub) }, final)
}

// untilConfirmed tries until the broker confirms, the subscription is released, or an
// error is final. Until then the message counts as blocked.
func (s *Settler) untilConfirmed(d Delivery, queue string, publish func() error, final func(error) bool) error {
	s.noteBlocked(d, fmt.Sprintf("the broker has not confirmed a message for %q", queue))
	for gaps := pool.NewBackOff(100*time.Millisecond, 2*time.Second); ; {
		err := publish()
		if err == nil || final(err) {
			return err
		}
		s.noteBlocked(d, fmt.Sprintf("cannot publish to %q: %s", queue, pool.Describe(err)))
		select {
		case <-time.After(gaps.NextBackOff()):
		case <-d.Released.Done():
			return err
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

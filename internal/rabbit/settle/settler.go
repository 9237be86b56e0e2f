// Package settle moves a delivery to a wait queue, a dead queue or the back of its own queue, or publishes its
// reply. Each is a confirmed publish and then an ack, so a crash in between repeats a message and never loses it.
package settle

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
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

// Acker ends deliveries at their source. See acker.Acker.
type Acker interface {
	AckAfter(delay time.Duration, tag uint64)
	RejectAfter(delay time.Duration, tag uint64)
	IsLost() bool
}

// Delivery is an unacked message, and the way to ack it.
type Delivery struct {
	*message.Message
	Settings *config.Queue
	Acker    Acker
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

// settlement is what the broker is told of a delivery.
type settlement uint8

const (
	unfinished settlement = iota
	acked
	rejected
	rejectPending // acked, for a copy that is to be rejected
)

// Settler makes one queue's copies and replies. Each method blocks, and returns nil once the copy is
// confirmed and the original's ack is scheduled. After an error the original is unacked as before. It is safe for concurrent use.
type Settler struct {
	publisher    Publisher
	meter        Meter
	log          *slog.Logger
	logLimit     *rate.Limiter
	publishSlots chan struct{} // bounds the copies that are on their way
	bulkSlots    chan struct{} // likewise, for those that are set aside
	queueLost    chan struct{}
	declaring    chan struct{} // held to declare a queue
	traits       atomic.Pointer[topology.Traits]
	overflow     overflowGuard

	newQueues    recentNames // quorum queues that may not outlive a crash yet
	unconfirming recentNames // wait queues that have left a copy unconfirmed
	refusing     recentNames // reply addresses that have cost a reply
	notQueues    recentNames // routing keys that are no queue's name
	forbidden    recentNames // dead-letter exchanges that this user may not write to
	missing      recentNames // dead-letter exchanges that do not exist

	mu           sync.Mutex // guards the maps
	blocked      map[*message.Message]health.Condition
	declarations map[string]declaration
	uses         map[string]topology.Use
}

// New returns a settler for one queue.
func New(publisher Publisher, meter Meter, log *slog.Logger) *Settler {
	s := &Settler{
		publisher: publisher, meter: meter, log: log, logLimit: rate.NewLimiter(rate.Every(10*time.Second), 5),
		publishSlots: make(chan struct{}, pool.MaxPublishes), queueLost: make(chan struct{}, 1), declaring: make(chan struct{}, 1),
		bulkSlots: make(chan struct{}, pool.MaxBulkPublishes),
		blocked:   map[*message.Message]health.Condition{}, declarations: map[string]declaration{}, uses: map[string]topology.Use{},
	}
	s.newQueues.lifetime = topology.DurableAfter
	s.unconfirming.lifetime = unconfirmedRest
	s.refusing.lifetime = refusalLifetime
	s.notQueues.lifetime = 10 * time.Second
	s.forbidden.lifetime = time.Minute
	s.missing.lifetime = redeclareAfter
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
		uses = s.uses
		s.uses = map[string]topology.Use{}
	}
	return uses
}

// NoteUse has a side queue counted, by way of TakeUses.
func (s *Settler) NoteUse(queue string) {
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

// publishThenAck is storeThenSettle for a delivery that is acked once publish has put its copy in the queue.
func (s *Settler) publishThenAck(ctx context.Context, d Delivery, queue string, publish func(context.Context) error) error {
	_, err := s.storeThenSettle(ctx, d, queue, func(ctx context.Context) (settlement, error) { return acked, publish(ctx) })
	return err
}

// storeThenSettle settles the delivery as store says, if that succeeds. If the queue that may have got a
// copy is too new to outlive a crash, the ack is sent only once it would: up to topology.DurableAfter later.
func (s *Settler) storeThenSettle(ctx context.Context, d Delivery, queue string, store func(context.Context) (settlement, error)) (settlement, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	grace := d.grace()
	defer context.AfterFunc(d.Released, func() { time.AfterFunc(grace, cancel) })()
	how, err := store(ctx)
	s.clearBlocked(d)
	if err != nil {
		return unfinished, err
	}
	untilDurable := s.newQueues.timeLeft(queue)
	if how == rejected {
		d.Acker.RejectAfter(untilDurable, d.Tag)
	} else {
		d.Acker.AckAfter(untilDurable, d.Tag)
	}
	return how, nil
}

func (s *Settler) clearBlocked(d Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.blocked, d.Message)
}

func (s *Settler) publishOnce(ctx context.Context, d Delivery, pub pool.Publication) error {
	slots := s.publishSlots
	if pub.Bulk {
		slots = s.bulkSlots
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	pub.Parked = d.Parked
	if d.Acker.IsLost() {
		return amqp.ErrClosed // the broker has the original again
	}
	if traits := s.traits.Load(); traits.DeadMayDrop && pub.Exchange == "" && pub.Key == d.Settings.DeadQueue() {
		return s.overflow.publish(ctx, s.publisher, pub, traits.DeadMaxLength)
	}
	return s.publisher.Publish(ctx, pub)
}

// untilConfirmed tries until the broker confirms, the subscription is released, or an
// error is final. Until then the message counts as blocked.
func (s *Settler) untilConfirmed(d Delivery, what string, publish func() error, final func(error) bool) error {
	s.noteBlocked(d, "the broker has not confirmed "+what)
	gaps := pool.NewBackOff(100*time.Millisecond, 2*time.Second)
	for {
		err := publish()
		if err == nil || final(err) {
			return err
		}
		s.noteBlocked(d, pool.Describe(err))
		if !clock.Sleep(d.Released, gaps.NextBackOff()) {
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

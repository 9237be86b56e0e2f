package recovery

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// A standby gets no first delivery, so the wait for one has to end.
const firstDeliveryPatience = time.Second

// subscribe starts the session's first consumer. counts is nil for a user who may not ask.
func (l *loop) subscribe(s *session, counts *pool.Counts) error {
	if err := l.probeChannelLimit(s.channel, counts); err != nil {
		return err
	}
	if counts != nil && l.placeholder.exists() {
		counts.Consumers = max(counts.Consumers-1, 0)
	}
	if err := l.awaitTurn(s.channel, counts); err != nil {
		return err
	}
	// The last session may have ended between a delivery and the sample that would have shown it.
	if counts == nil || l.Engine.Flow().LastDelivery.After(l.watch.Stall().Since) {
		l.watch.Forget()
	}
	s.outset = outset{began: time.Now()}
	if counts != nil {
		s.outset.backlog = counts.Ready
	}
	var err error
	switch {
	case l.placeholder.exists() && l.applied.Ordered() && !l.known.traits.SingleActive:
		err = l.consumeAfterFirst(&s.intake, l.takeOverInOrder)
	case l.mayBeginWithOne(counts) && (l.mustCheckReturns(counts) || l.Engine.NeedsSample()):
		err = l.consumeAfterFirst(&s.intake, l.lookAtFirst)
	default:
		err = l.consume(&s.intake)
	}
	if err != nil {
		return err
	}
	l.dropPlaceholder()
	l.known.link.Subscribed = s.subscribed
	before := health.Sample{At: s.subscribed, Consumers: 1} // a user who may not ask must assume another consumer
	if counts != nil {
		before.Ready, before.Consumers = counts.Ready, counts.Consumers
	}
	l.watch.Subscribed(before)
	return nil
}

// probeChannelLimit looks for a limit that would cost the queue its connection, and so its life. That
// can take a second, so it brings counts, which may be nil, up to date.
func (l *loop) probeChannelLimit(ch Channel, counts *pool.Counts) (err error) {
	if !l.known.traits.MayAutoDelete {
		return nil
	}
	l.work(func() {
		if l.VHost.ProbeChannelLimit(); counts != nil {
			*counts, err = ch.Inspect(l.name)
		}
	})
	return err
}

// mayBeginWithOne reports whether there may be a first message to look at, at no cost.
func (l *loop) mayBeginWithOne(counts *pool.Counts) bool {
	// Widening the prefetch takes a new consumer, which would queue up behind a standby.
	mayLoseTurn := l.known.traits.SingleActive && (l.applied.Ordered() || counts == nil || counts.Consumers > 0)
	return (counts == nil || counts.Ready > 0) && !mayLoseTurn
}

// mustCheckReturns reports whether the prefetch depends on how often the first message has been returned.
func (l *loop) mustCheckReturns(counts *pool.Counts) bool {
	if !l.known.traits.CountsReturns() {
		return false
	}
	// The real limit is worth a moment, since it decides what happens to the first messages.
	l.work(l.supervisor.Management.AwaitFirst)
	l.assessIfNews()
	// An ordered queue risks its order by a slow start, so it does that only where no copy can save its messages.
	return l.known.traits.CountsReturns() && (!l.applied.Ordered() || l.mayTakeNoCopies(counts))
}

func (l *loop) mayTakeNoCopies(counts *pool.Counts) bool {
	t := l.known.traits
	// A quorum queue that has been full refuses messages until a fifth of it is free.
	if t.Bounded && (counts == nil || t.MaxLength == topology.NoLimit || int64(counts.Ready) >= t.MaxLength*4/5) {
		return true
	}
	alarm := ""
	if l.applied.plan.Publishes {
		l.work(func() { alarm = l.VHost.CheckAlarm(l.ctx) })
	}
	return alarm != ""
}

// lookAtFirst shows the engine how large the first message is, and whether it has been returned before.
func (l *loop) lookAtFirst(in *intake) error {
	var first *amqp.Delivery
	l.work(func() { first = in.consumer.Peek(firstDeliveryPatience) })
	l.Engine.Sample(first, in.inbox)
	l.Engine.BeginWith(first)
	return nil
}

// takeOverInOrder returns the placeholder's message and the new consumer's, so that delivery
// starts from the head of the queue.
func (l *loop) takeOverInOrder(in *intake) (err error) {
	l.dropPlaceholder()
	l.work(func() { err = requeueFirst(in.consumer) })
	return err
}

// consume starts a consumer on in's channel, under a tag of its own.
func (l *loop) consume(in *intake) error {
	prefetch := l.Engine.Prefetch()
	if err := l.startConsumer(in, prefetch); err != nil {
		return err
	}
	l.attach(in, prefetch)
	return nil
}

// consumeAfterFirst is consume, but takes only one message until handleFirst has dealt with it.
func (l *loop) consumeAfterFirst(in *intake, handleFirst func(*intake) error) (err error) {
	if err = l.startConsumer(in, 1); err == nil {
		err = handleFirst(in)
	}
	prefetch := l.Engine.Prefetch()
	if err == nil && prefetch > 1 {
		in.tag = l.VHost.NewTag(l.name)
		l.work(func() { err = in.consumer.Widen(in.tag, prefetch) })
	}
	if err == nil {
		l.attach(in, prefetch)
	}
	return err
}

func (l *loop) startConsumer(in *intake, prefetch int) (err error) {
	in.tag, in.inbox = l.VHost.NewTag(l.name), l.Engine.NewInbox()
	in.channel.Divert(in.inbox)
	if l.work(func() { in.consumer, err = in.channel.Consume(l.name, in.tag, prefetch) }); err != nil {
		return fmt.Errorf("consuming: %w", err)
	}
	return nil
}

func (l *loop) attach(in *intake, prefetch int) {
	in.subscribed = time.Now()
	in.sub = l.Engine.Attach(in.channel, in.consumer.Deliveries, prefetch, in.inbox)
	l.Meter.Subscribed()
	l.log.Debug("subscribed", "tag", in.tag, "prefetch", prefetch)
}

package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/delivery"
	"amqp-supervisor/internal/health"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
)

const (
	// One queue's share of the publisher's channels.
	maxCopies = 16
	// How long a copy may take that nothing depends on, or whose subscription is ending.
	copyGrace = 2 * time.Second
	// On the way out of a wait queue the broker adds x-death and its kin, with queue names in them.
	brokerHeadroom = 2048
)

// offload runs publish away from the lock and the workers, and then done with the lock held.
// The message stays unacked meanwhile, so prefetch bounds how many of these there are.
func (d *Dispatcher) offload(it *item, publish func(context.Context) error, done func(error)) {
	go func() {
		ctx, cancel := context.WithCancel(d.aborted)
		defer cancel()
		defer context.AfterFunc(it.sub.released, func() { time.AfterFunc(copyGrace, cancel) })()
		err := publish(ctx)

		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.copying, it)
		done(err)
		d.schedule(time.Now())
	}()
}

func (d *Dispatcher) inTurn(ctx context.Context, publish func() error) error {
	select {
	case d.copyTurns <- struct{}{}:
		defer func() { <-d.copyTurns }()
		return publish()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// insist publishes until the broker confirms, or the subscription ends. Until then the
// message counts as blocked.
func (d *Dispatcher) insist(ctx context.Context, it *item, pub pool.Publication) error {
	note := func(reason string) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.copying[it] = d.copying[it].Continue(time.Now(), reason)
	}
	pause := pool.NewBackOff(100*time.Millisecond, 2*time.Second)
	for first := true; ; first = false {
		err := d.inTurn(ctx, func() error {
			if first {
				note(fmt.Sprintf("the broker has not confirmed a message for %q", pub.Queue))
			}
			if it.sub.channel.IsClosed() {
				return amqp.ErrClosed // the broker has the original again
			}
			return d.Publisher.Publish(ctx, pub)
		})
		if err == nil || errors.Is(err, pool.ErrTooLarge) {
			return err
		}
		if errors.Is(err, pool.ErrUnroutable) {
			signal(d.sidesLost)
		}
		note(fmt.Sprintf("cannot publish to %q: %s", pub.Queue, pool.Describe(err)))
		select {
		case <-time.After(pause.NextBackOff()):
		case <-it.sub.released.Done():
			return err
		}
	}
}

// settleIfConfirmed is the usual end of a copy.
func (d *Dispatcher) settleIfConfirmed(it *item, outcome delivery.Outcome) func(error) {
	return func(err error) {
		if err == nil {
			d.copied = d.copied || outcome != delivery.Ack
			d.settle(it, outcome)
		} else {
			d.letGo(it)
		}
	}
}

// wait sets a message aside for delay.
func (d *Dispatcher) wait(it *item, delay time.Duration, now time.Time, outcome delivery.Outcome) {
	it.suspect = false
	inPlace := func() {
		if outcome != "" {
			d.Meter.Outcome(outcome)
		}
		d.waitInPlace(it, now.Add(delay))
	}
	if d.Queue.RetriesInPlace() {
		inPlace()
		return
	}
	d.offload(it, func(ctx context.Context) error {
		return d.insist(ctx, it, pool.Publication{Queue: d.Queue.WaitQueue(delay), Message: it.Copy(), Headroom: brokerHeadroom})
	}, func(err error) {
		if errors.Is(err, pool.ErrTooLarge) {
			inPlace()
		} else {
			d.settleIfConfirmed(it, outcome)(err)
		}
	})
}

// bury dead-letters a message.
func (d *Dispatcher) bury(it *item, answer *delivery.Result, now time.Time) {
	reason := answer.Reason
	logDeath := func() {
		if d.deadLogs.Allow() {
			d.Log.Warn("message dead-lettered", "error", reason, "message_id", it.MessageID, "attempts", it.Attempts)
		}
	}
	if !d.Queue.HasDeadQueue() {
		d.offload(it, func(context.Context) error { logDeath(); return nil }, func(error) {
			it.sub.acks.finish(it.tag, rejected)
			d.countSettled(it, delivery.Dead)
		})
		return
	}
	failure := message.Failure{Status: answer.Status, Error: reason, At: now}
	if answer.Excerpt != "" {
		failure.Error += ": " + answer.Excerpt
	}
	d.offload(it, func(ctx context.Context) error {
		// Where the publisher's headers fill the frame, it is our own that give way.
		err := pool.ErrTooLarge
		for _, letter := range []amqp.Publishing{it.DeadLetter(failure), it.Copy(), it.Bare()} {
			if errors.Is(err, pool.ErrTooLarge) {
				err = d.insist(ctx, it, pool.Publication{Queue: d.Queue.DeadQueue(), Message: letter})
			}
		}
		if errors.Is(err, pool.ErrTooLarge) {
			d.park(it, "a dead letter's headers do not fit in a frame; raise the broker's frame_max")
		} else if err == nil {
			logDeath()
		}
		return err
	}, d.settleIfConfirmed(it, delivery.Dead))
}

// park keeps a message that can go nowhere unacked and in view, until its subscription ends.
func (d *Dispatcher) park(it *item, reason string) {
	d.mu.Lock()
	d.copying[it] = health.Condition{Since: time.Now(), Reason: reason}
	d.mu.Unlock()
	<-it.sub.released.Done()
}

// reply publishes the handler's answer before the request is acked.
func (d *Dispatcher) reply(it *item, reply *delivery.Reply) {
	d.offload(it, func(ctx context.Context) error {
		return d.insist(ctx, it, pool.Publication{Queue: it.ReplyTo, Optional: true, Message: amqp.Publishing{
			CorrelationId: it.CorrelationID, ContentType: reply.ContentType, ContentEncoding: reply.ContentEncoding,
			Body: reply.Body, DeliveryMode: amqp.Persistent,
		}})
	}, d.settleIfConfirmed(it, delivery.Ack))
}

// requeueCopy swaps a message for a fresh copy at the back of its queue, which has its whole
// delivery limit before it. If the broker takes none just now, the original goes on.
func (d *Dispatcher) requeueCopy(it *item) {
	d.offload(it, func(ctx context.Context) error {
		if alarm := d.Publisher.Alarm(); alarm != "" {
			return errors.New(alarm)
		}
		return d.inTurn(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, copyGrace)
			defer cancel()
			return d.Publisher.Publish(ctx, pool.Publication{Queue: d.Queue.Name, Message: it.Copy(), Headroom: brokerHeadroom})
		})
	}, func(err error) {
		if err == nil {
			d.settle(it, "")
		} else {
			d.putBack(it)
		}
	})
}

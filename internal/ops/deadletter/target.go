package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// A replay or an import stops when its queue has been full for this long.
	fullPatience = 10 * time.Second
	// Others publish to the queue too, so a count of it holds only for this long.
	countLife = 20 * time.Millisecond
)

// target is the consumed queue, as a replay, an import or a retry publishes to it.
type target struct {
	job       *job
	credit    int // messages that may go before the queue is counted again
	countedAt time.Time
	refusal   error // the first
}

func (j *job) newTarget() (*target, error) {
	t := &target{job: j}
	if j.cannotPublish != nil {
		return nil, j.cannotPublish
	}
	_, err := t.count()
	return t, err
}

// count takes a queue that this user may not ask about to be empty.
func (t *target) count() (ready int, err error) {
	counts, err := t.job.conn.Inspect(t.job.queue.WorkQueue())
	if pool.Code(err) == amqp.AccessRefused {
		return 0, nil
	}
	return counts.Ready, err
}

// awaitTime waits until a time has come, and then for room. It settles what has been published before it sleeps.
func (t *target) awaitTime(ctx context.Context, window *publishWindow, at time.Time) error {
	if time.Now().Before(at) {
		if err := window.drain(); err != nil {
			return err
		}
		if !clock.Sleep(ctx, time.Until(at)) {
			return ctx.Err()
		}
	}
	return t.awaitRoom(ctx, window)
}

// awaitRoom keeps within a length limit, past which the queue would drop its oldest message or refuse.
// It also ends the job after a refusal.
func (t *target) awaitRoom(ctx context.Context, window *publishWindow) error {
	traits := &t.job.traits
	if time.Since(t.countedAt) > countLife {
		t.credit = 0
	}
	deadline := time.Now().Add(fullPatience)
	for traits.Bounded && t.credit == 0 && t.refusal == nil {
		if err := window.drain(); err != nil {
			return err
		}
		ready, err := t.count()
		t.countedAt = time.Now()
		t.credit = creditFor(traits, ready)
		if err != nil || t.credit > 0 {
			return cmp.Or(err, t.refusal)
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%q is at its length limit with %d messages, and has made no room for %s", t.job.queue.WorkQueue(), ready, fullPatience)
		}
		if err := t.job.waitFor(ctx, "room in the queue, which is at its length limit", 20*time.Millisecond); err != nil {
			return err
		}
	}
	return t.refusal
}

// creditFor takes half of what is free, and leaves a tenth of the queue, for publishers and for messages
// that come back. AMQP does not count bytes, so under a limit on those, one message goes at a time.
func creditFor(traits *topology.Traits, ready int) int {
	switch {
	case traits.LimitsBytes && traits.DropsHead:
		return 1 - min(ready, 1)
	case traits.MaxLength == topology.NoLimit:
		return maxUnconfirmed
	default:
		return max(int(traits.MaxLength-traits.MaxLength/10)-ready+1, 0) / 2
	}
}

// publish sends a message with fresh attempts. See publishWindow.publish for done.
func (t *target) publish(window *publishWindow, m message.Message, done func(refusal error)) error {
	m.StartOver()
	m.Replay = t.job.replay
	return t.publishAsItIs(window, &m, done)
}

// publishAsItIs is publish for a message that keeps its attempts.
func (t *target) publishAsItIs(window *publishWindow, m *message.Message, done func(refusal error)) error {
	fresh := stored.Copy(m)
	if t.job.conn.CheckHeaders(&fresh) != nil {
		fresh = stored.Bare(m)
	}
	t.credit = max(t.credit-1, 0)
	return window.publish(t.job.queue.WorkQueue(), fresh, func(refusal error) {
		if refusal != nil && t.refusal == nil {
			t.refusal = fmt.Errorf("cannot publish to %q: %w", t.job.queue.WorkQueue(), refusal)
		}
		done(refusal)
	})
}

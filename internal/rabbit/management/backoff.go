package management

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/clock"
)

// The gap between two tries starts at shortestGap, and doubles up to longestGap.
const (
	shortestGap = 30 * time.Second
	longestGap  = 10 * time.Minute
)

// backoff spaces out the tries of a default address that gives no reading, since each may cost a
// line in the broker's log. It belongs to the watcher's goroutine; others may call only noteBrokerIsUp.
type backoff struct {
	tries      int
	gap        time.Duration
	brokerIsUp chan struct{}
	earlyTries *rate.Limiter // keeps a broker that flaps from being asked all the time
}

func newBackoff() *backoff {
	return &backoff{brokerIsUp: make(chan struct{}, 1), earlyTries: rate.NewLimiter(rate.Every(longestGap), 3)}
}

func (b *backoff) reset() {
	b.tries = 0
	b.gap = 0
}

func (b *backoff) noteBrokerIsUp() {
	select {
	case b.brokerIsUp <- struct{}{}:
	default:
	}
}

// wait returns when it is time for the next try.
func (b *backoff) wait(ctx context.Context) {
	b.tries++
	b.gap = min(max(2*b.gap, shortestGap), longestGap)
	due := time.After(b.gap)
	clock.Sleep(ctx, shortestInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
			return
		case <-b.brokerIsUp:
			if b.earlyTries.Allow() {
				b.gap = 0
				return
			}
		}
	}
}

package management

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// The gap between two tries of a default address that gives no reading doubles from the one to the other.
const (
	shortestGap = 30 * time.Second
	longestGap  = 10 * time.Minute
)

// absence paces the tries of such an address. Each may cost a line in the broker's log.
// Only noteBrokerIsUp is for other goroutines than the watcher's.
type absence struct {
	tries      int
	gap        time.Duration
	brokerIsUp chan struct{}
	earlyTries *rate.Limiter // or a broker that flaps would be asked all the time
}

func newAbsence() *absence {
	return &absence{brokerIsUp: make(chan struct{}, 1), earlyTries: rate.NewLimiter(rate.Every(longestGap), 3)}
}

func (a *absence) end() {
	a.tries = 0
	a.gap = 0
}

func (a *absence) noteBrokerIsUp() {
	select {
	case a.brokerIsUp <- struct{}{}:
	default:
	}
}

// wait returns when it is time for the next try.
func (a *absence) wait(ctx context.Context) {
	a.tries++
	a.gap = min(max(2*a.gap, shortestGap), longestGap)
	due := time.After(a.gap)
	sleep(ctx, leastInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
			return
		case <-a.brokerIsUp:
			if a.earlyTries.Allow() {
				a.gap = 0
				return
			}
		}
	}
}

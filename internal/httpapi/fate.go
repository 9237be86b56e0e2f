package httpapi

import (
	"context"
	"fmt"
	"time"

	"amqp-supervisor/internal/observe/health"
)

const (
	// The answer to a replay or an import waits this long to see what becomes of the messages.
	fateTimeout      = 2 * time.Second
	fatePollInterval = 25 * time.Millisecond
)

// Fate is what this process has seen on a queue since messages were sent to it. The counts include
// other messages that came meanwhile, and leave out those that other replicas got.
type Fate struct {
	State    health.State `json:"state"`
	Reason   string       `json:"reason"`
	Accepted int          `json:"accepted"`
	Failed   int          `json:"failed"` // attempts that will be made again
	Dead     int          `json:"dead"`
}

func (a *API) queueReport(name string) health.QueueReport {
	for _, q := range a.Supervisor.Report().Queues {
		if q.Name == name {
			return q
		}
	}
	return health.QueueReport{}
}

// awaitFate watches a queue until it has settled as many messages as were sent, or is paused, or the time is up.
func (a *API) awaitFate(ctx context.Context, queue string, before health.Totals, sent int) *Fate {
	ctx, cancel := context.WithTimeout(ctx, fateTimeout)
	defer cancel()
	for {
		q := a.queueReport(queue)
		fate := &Fate{
			State:    q.State,
			Reason:   q.Reason,
			Accepted: increase(before.Ack, q.Totals.Ack),
			Failed:   increase(before.Retry, q.Totals.Retry),
			Dead:     increase(before.Dead, q.Totals.Dead),
		}
		if fate.Accepted+fate.Dead >= sent || fate.State == health.Paused || ctx.Err() != nil {
			return fate
		}
		time.Sleep(fatePollInterval)
	}
}

// increase is 0 for a counter that has started anew, as when a reload removes the queue.
func increase(before, now uint64) int { return int(now - min(now, before)) }

func (f *Fate) describe(sent int) string {
	counts := fmt.Sprintf("So far on this queue, in this process: %d accepted, %d failed attempts, %d dead again.", f.Accepted, f.Failed, f.Dead)
	unsettled := f.Accepted+f.Dead < sent
	switch {
	case f.State == health.Paused:
		return fmt.Sprintf("The queue is paused, so they wait in it (%s).", f.Reason)
	case f.Dead > 0 || f.Failed > 0:
		return "The handler still fails. " + counts
	case unsettled && f.State != health.Flowing && f.State != health.Idle:
		return fmt.Sprintf("They wait, since the queue is %s (%s). %s", f.State, f.Reason, counts)
	case unsettled:
		return counts + " The rest are on their way, or with other replicas."
	default:
		return counts
	}
}

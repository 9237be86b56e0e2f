package move

import (
	"fmt"
	"strings"
	"time"

	"amqp-supervisor/internal/observe/health"
)

// A reason names this many queues for each kind of count.
const namedQueues = 5

// oldCluster is what the queues say of the cluster that is being left.
type oldCluster struct {
	queues  []health.QueueReport
	targets []health.TargetReport
	since   time.Time     // when the change was noticed
	quiet   time.Duration // how long it must deliver nothing
}

// isDrained counts a paused queue's backlog too: after a move, nothing would show it any more.
// It does not wait for retries, which can take days.
func (o oldCluster) isDrained() bool {
	if time.Since(o.since) < o.quiet {
		return false
	}
	for i := range o.queues {
		if q := &o.queues[i]; unfinished(q) > 0 || time.Since(q.LastDelivery) < o.quiet {
			return false
		}
	}
	return true
}

func (o oldCluster) reason() string {
	return fmt.Sprintf("the broker's address now leads to another cluster, which is not consumed until the old one has had "+
		"nothing ready and delivered nothing for %s; on the old one: %s", o.quiet, o.remains())
}

func (o oldCluster) remains() string {
	return strings.Join([]string{
		o.count("ready or unacked", unfinished),
		o.count("in wait queues", func(q *health.QueueReport) int { return orZero(q.Waiting) }),
		o.count("in dead queues", func(q *health.QueueReport) int { return orZero(q.Dead) }),
	}, ", ") + o.delayed()
}

// delayed is empty where no target has delayed messages there.
func (o oldCluster) delayed() (text string) {
	for i := range o.targets {
		if d := &o.targets[i].Delayed; orZero(d.Waiting)+orZero(d.Dead) > 0 {
			text += fmt.Sprintf(", %d waiting and %d dead in %s", orZero(d.Waiting), orZero(d.Dead), d.Queue)
		}
	}
	return text
}

// count gives a text such as "3 in dead queues (orders 2, mail 1)".
func (o oldCluster) count(where string, of func(*health.QueueReport) int) string {
	total := 0
	var shares []string
	for i := range o.queues {
		if count := of(&o.queues[i]); count > 0 {
			total += count
			shares = append(shares, fmt.Sprintf("%s %d", o.queues[i].Name, count))
		}
	}
	if total == 0 {
		return "0 " + where
	}
	if more := len(shares) - namedQueues; more > 0 {
		shares = append(shares[:namedQueues], fmt.Sprintf("and %d more queues", more))
	}
	return fmt.Sprintf("%d %s (%s)", total, where, strings.Join(shares, ", "))
}

// unfinished includes requests that have outlived their subscription.
func unfinished(q *health.QueueReport) int { return orZero(q.Backlog) + max(q.Unacked, q.InFlight) }

func orZero(count *int) int {
	if count == nil {
		return 0
	}
	return *count
}

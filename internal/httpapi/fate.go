package httpapi

import (
	"context"
	"fmt"
	"strings"
	"time"

	"amqp-supervisor/internal/observe/fate"
	"amqp-supervisor/internal/observe/health"
)

const (
	// The answer to a replay or an import waits this long to see what becomes of the messages.
	fateTimeout      = 2 * time.Second
	fatePollInterval = 25 * time.Millisecond
)

// Fate is what has become of the messages of one replay or import, and the state of their queue.
type Fate struct {
	State  health.State `json:"state"`
	Reason string       `json:"reason"`
	fate.Counts
	Unknown int `json:"unknown"` // not settled yet, or by another replica

	isOfTarget bool // they are delayed messages, which go to an exchange and to no handler
}

func (a *API) queueReport(name string) health.QueueReport {
	report := a.Supervisor.Report()
	for _, q := range report.Queues {
		if q.Name == name {
			return q
		}
	}
	return dueQueueReport(report.Publish, name)
}

// awaitFate waits until the messages of a replay are settled, or their queue is paused, or the time is up.
func (a *API) awaitFate(ctx context.Context, queue string, replay int64, sent int) *Fate {
	ctx, cancel := context.WithTimeout(ctx, fateTimeout)
	defer cancel()
	for {
		q := a.queueReport(queue)
		f := &Fate{State: q.State, Reason: q.Reason, Counts: a.Fates.Counts(replay), isOfTarget: a.DueQueue(queue) != nil}
		f.Unknown = max(sent-f.Accepted-f.Dead-f.Filtered, 0)
		if f.Unknown == 0 || f.State == health.Paused || ctx.Err() != nil {
			return f
		}
		time.Sleep(fatePollInterval)
	}
}

func (f *Fate) describe(sent int) string {
	counts := fmt.Sprintf("Of the %d sent: %d accepted, %d dead again", sent, f.Accepted, f.Dead)
	if f.Filtered > 0 {
		counts += fmt.Sprintf(", %d discarded by the queue's filter", f.Filtered)
	}
	if f.Unknown > 0 {
		counts += fmt.Sprintf(", %d not known yet", f.Unknown)
	}
	sentences := []string{counts + "."}
	isFailing := f.Dead > 0 || f.Failed > 0 && f.Unknown > 0
	if isFailing && f.isOfTarget {
		sentences = append(sentences, "They still cannot be routed.")
	} else if isFailing {
		sentences = append(sentences, "The handler still fails.")
	}
	switch {
	case f.Unknown == 0:
	case f.State != health.Flowing && f.State != health.Idle:
		sentences = append(sentences, fmt.Sprintf("The queue is %s (%s).", f.State, f.Reason))
	case !isFailing:
		sentences = append(sentences, "They may be on their way, or with another replica.")
	}
	return strings.Join(sentences, " ")
}

package publish

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/publish/delay"
	"amqp-supervisor/internal/rabbit/management"
)

// startLine starts the releaser of the target's delayed messages. It has a use of the pool to itself, since it may outlast the target.
func (t *target) startLine(entry *config.PublishTarget) {
	s := t.service
	due := entry.DueQueue()
	connections := s.Connections.Open(due.VHost)
	t.line = delay.New(delay.Parts{
		Due: due, Pool: connections, Memory: s.Memory, Fates: s.Fates, Log: t.link.log, Health: s.Health,
		Enabled:     func() bool { return t.settings.Load().MaxDelay > 0 },
		Reading:     func() *management.Reading { return s.Management.Status(due.VHost).Latest },
		IsSettingUp: func() bool { return s.IsSettingUp(due.VHost) },
	})
	ctx, stop := context.WithCancel(s.releasing)
	go func() {
		<-t.stopped
		stop()
	}()
	s.releasers.Go(func() {
		defer connections.Release()
		t.line.Run(ctx)
	})
}

// StopReleasing ends the release of delayed messages, and gives those in hand so long to move on. Requests are still taken.
func (s *Service) StopReleasing(patience time.Duration) {
	s.mu.Lock()
	s.isClosed = true
	s.mu.Unlock()
	s.stopReleasing()
	ended, markEnded := context.WithTimeout(context.Background(), patience)
	go func() {
		s.releasers.Wait()
		markEnded()
	}()
	<-ended.Done()
}

// Line finds a target's delayed messages by the id of their due queue, or returns nil.
func (s *Service) Line(id string) *delay.Line {
	for _, t := range s.targets.Load().inOrder {
		if t.line.Due.ID() == id {
			return t.line
		}
	}
	return nil
}

// warnOfStranded is for a target that a reload has removed.
func (t *target) warnOfStranded() {
	if report := t.line.Report(); report.Waiting != nil && *report.Waiting > 0 {
		t.link.log.Warn("a removed target's delayed messages stay on the broker until a replica has that target again",
			"queue", report.Queue, "waiting", *report.Waiting)
	}
}

// parseDue gives the zero time for a request that asks for no delay.
func parseDue(header http.Header, longest time.Duration) (time.Time, error) {
	switch values := header[delay.Header]; len(values) {
	case 0:
		return time.Time{}, nil
	case 1:
		now := time.Now()
		lead := delay.ClockLead(header.Get("Date"), now)
		due, err := delay.ParseDue(values[0], now.Add(lead), longest)
		return due.Add(-lead), err
	default:
		return time.Time{}, fmt.Errorf("%s: is given more than once", delay.Header)
	}
}

// handOverAt is handOver for a message that is not to arrive before due.
func (t *target) handOverAt(due time.Time, pub *pool.Publication, memory *reservation) *failure {
	if due.IsZero() || !time.Now().Before(due) {
		return t.handOver(pub, memory)
	}
	w, err := t.link.use()
	if err != nil {
		return notStored(err.Error())
	}
	defer w.release()
	ctx, cancel := context.WithTimeoutCause(t.service.cutShort, confirmTimeout, errNoConfirm)
	defer cancel()
	ticket, err := t.line.Prepare(ctx, w.outlet, pub, due)
	if err != nil {
		return t.noteFailure(notStored("the message cannot be delayed: " + pool.Describe(err)))
	}
	isDurable := !time.Now().Before(ticket.DurableAt)
	if failed := t.handOver(&ticket.Publication, memory); failed != nil || isDurable {
		return failed
	}
	return t.awaitDurable(w.outlet, ticket)
}

// awaitDurable waits until a new queue would outlive a crash. A connection from before the publish then shows that there has been none.
func (t *target) awaitDurable(outlet *pool.Outlet, ticket *delay.Ticket) *failure {
	ctx, cancel := context.WithTimeoutCause(t.service.cutShort, confirmTimeout, errNoConfirm)
	defer cancel()
	clock.Sleep(ctx, time.Until(ticket.DurableAt))
	err := context.Cause(ctx)
	if err == nil {
		err = t.lastAlive.prove(ctx, outlet, ticket)
	}
	if err != nil {
		return notKnown("the message is in a new queue, which may not have outlived a crash: " + pool.Describe(err))
	}
	return nil
}

// aliveProof is when an outlet last showed that the broker had not crashed. All requests that wait for the same queues share one.
type aliveProof struct {
	mu     sync.Mutex // held across the call
	outlet *pool.Outlet
	at     time.Time
}

func (p *aliveProof) prove(ctx context.Context, outlet *pool.Outlet, ticket *delay.Ticket) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outlet == outlet && !p.at.Before(ticket.DurableAt) {
		return nil
	}
	began := time.Now()
	if err := outlet.Try(ctx, "", ticket.Key); err != nil {
		return err
	}
	p.outlet = outlet
	p.at = began
	return nil
}

// addDelayed completes a target's report. One whose delayed messages are not released is not ok.
func (t *target) addDelayed(report *health.TargetReport) {
	report.Delayed = t.line.Report()
	if v := report.Delayed.Verdict; report.Status.Worse(v.Status) != report.Status {
		report.State = v.State
		report.Status = v.Status
		report.Reason = v.Reason
		report.Since = v.Since.UTC()
	}
}

package dispatch

import (
	"time"

	"amqp-supervisor/internal/delivery"
)

// A worker stays this long for another request, since a new one has to grow its stack again.
const workerIdleTime = time.Second

// work runs requests until none has come for a while.
func (d *Dispatcher) work(r *request) {
	idle := time.NewTimer(workerIdleTime)
	defer idle.Stop()
	for {
		d.run(r)
		idle.Reset(workerIdleTime)
		select {
		case r = <-d.idleWorkers:
		case <-idle.C:
			return
		}
	}
}

// run makes requests for as long as the end of one allows another.
func (d *Dispatcher) run(r *request) {
	var messages []*delivery.Message
	for r != nil {
		messages = messages[:0]
		for _, e := range r.entries {
			messages = append(messages, &e.Message)
		}
		result := r.setup.sender.Send(d.aborted, delivery.Request{Messages: messages, Caution: r.caution})
		now := time.Now()
		d.parts.Meter.Request(now.Sub(r.try.Began), &result)
		d.logFailure(r, &result)

		d.mu.Lock()
		d.finish(r, &result, now)
		r = d.next(now)
		d.schedule(now)
		d.mu.Unlock()
	}
}

func (d *Dispatcher) logFailure(r *request, result *delivery.Result) {
	// A hold is logged as a change of state, and a dead letter when it is stored.
	if result.Outcome == delivery.Retry && d.aborted.Err() == nil && d.failureLogs.Allow() {
		first := r.entries[0]
		d.parts.Log.Warn("attempt failed", "error", result.Reason, "message_id", first.MessageID, "attempt", first.Attempts+1)
	}
}

package engine

import (
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// A worker stays this long for another request, since a new one has to grow its stack again.
const workerIdleTime = time.Second

// work runs requests until none has come for a while.
func (d *Engine) work(r *request) {
	idle := time.NewTimer(workerIdleTime)
	defer idle.Stop()
	for r != nil {
		d.run(r)
		r = d.awaitRequest(idle)
	}
}

// awaitRequest returns nil if none comes, or if memory_limit has no room for another idle worker.
func (d *Engine) awaitRequest(idle *time.Timer) *request {
	if !d.room.share.TakeIdleWorker() {
		return nil
	}
	defer d.room.share.ReleaseIdleWorker()
	idle.Reset(workerIdleTime)
	select {
	case r := <-d.idleWorkers:
		return r
	case <-idle.C:
		return nil
	}
}

// run makes requests for as long as the end of one allows another.
func (d *Engine) run(r *request) {
	var messages []*delivery.Message
	for r != nil {
		messages = messages[:0]
		for _, e := range r.entries {
			messages = append(messages, &e.Message)
		}
		result := r.send(d.aborted, messages)
		now := time.Now()
		if !result.IsUnsendable() {
			d.parts.Meter.Request(now.Sub(r.try.Began), &result)
		}

		d.mu.Lock()
		d.finish(r, &result, now)
		r = d.next(now)
		d.schedule(now)
		d.unlockAndLog()
	}
}

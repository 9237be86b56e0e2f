package dispatch

import (
	"slices"
	"time"

	"amqp-supervisor/internal/delivery"
)

// request is one attempt in flight.
type request struct {
	items  []*item
	number uint64
	began  time.Time
	probe  bool
}

// schedule starts every request that may start now.
func (d *Dispatcher) schedule(now time.Time) {
	for r := d.next(now); r != nil; r = d.next(now) {
		select {
		case d.idleWorkers <- r:
		default:
			go d.work(r)
		}
	}
}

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
	var payload []*delivery.Message
	for r != nil {
		payload = payload[:0]
		for _, it := range r.items {
			payload = append(payload, &it.Message)
		}
		answer := d.Sender.Send(d.aborted, delivery.Request{Messages: payload})
		now := time.Now()
		d.Meter.Request(now.Sub(r.began))
		d.logFailure(r, &answer)

		d.mu.Lock()
		d.finish(r, &answer, now)
		r = d.next(now)
		d.schedule(now)
		d.mu.Unlock()
	}
}

func (d *Dispatcher) logFailure(r *request, answer *delivery.Result) {
	// A hold is logged as a change of state, and a dead letter when it is stored.
	if answer.Outcome == delivery.Retry && d.aborted.Err() == nil && d.failureLogs.Allow() {
		first := r.items[0]
		d.Log.Warn("attempt failed", "error", answer.Reason, "message_id", first.MessageID, "attempt", first.Attempts+1)
	}
}

// next takes the messages for one request. If only time stands in the way, it sets the alarm.
func (d *Dispatcher) next(now time.Time) *request {
	if len(d.ready) == 0 || len(d.requests) >= d.Queue.Concurrency || d.stopping || d.paused || d.hold.probing {
		return nil
	}
	from, count, notBefore := 0, 1, now
	if d.hold.Holds() {
		from, notBefore = d.hold.nextProbe(d.ready)
	} else if d.Queue.Batched() {
		count, notBefore = d.nextBatch(now)
	}
	if !notBefore.After(now) && d.limiter != nil && !d.limiter.AllowN(now, 1) {
		seconds := min((1-d.limiter.TokensAt(now))/d.Queue.RateLimit, time.Hour.Seconds())
		notBefore = now.Add(time.Duration(seconds*float64(time.Second)) + 1)
	}
	if notBefore.After(now) {
		d.wakeAt(notBefore, now)
		return nil
	}

	d.started++
	r := &request{items: slices.Clone(d.ready[from : from+count]), number: d.started, began: now, probe: d.hold.Holds()}
	if from == 0 {
		clear(d.ready[:count])
		d.ready = d.ready[count:]
	} else {
		d.ready = slices.Delete(d.ready, from, from+count)
	}
	d.hold.probing = r.probe
	d.requests[r] = struct{}{}
	return r
}

// nextBatch says how many ready messages go together, and when.
func (d *Dispatcher) nextBatch(now time.Time) (count int, notBefore time.Time) {
	batch, first := d.Queue.Batch, d.ready[0]
	size := 0
	for i, it := range d.ready {
		size += d.Sender.BatchSize(&it.Message)
		if it.alone || size > int(batch.MaxBytes) {
			return max(i, 1), now
		}
		if i+1 == batch.Size {
			return batch.Size, now
		}
	}
	if len(d.ready) >= first.sub.prefetch {
		return len(d.ready), now // no more can come
	}
	return len(d.ready), first.arrived.Add(batch.Wait)
}

func (d *Dispatcher) wakeAt(at, now time.Time) {
	if !d.alarmAt.IsZero() && !at.Before(d.alarmAt) {
		return
	}
	d.alarmAt = at
	if d.alarm != nil {
		d.alarm.Reset(at.Sub(now))
		return
	}
	d.alarm = time.AfterFunc(at.Sub(now), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.alarmAt = time.Time{}
		d.schedule(time.Now())
	})
}

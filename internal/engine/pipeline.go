package engine

import "time"

// A message's way through the engine:
//
//   - Subscription.Receive puts it in the ledger, and in the queue's Order.
//   - admit makes it ready once the Order lets it go, and pick chooses it for a request.
//   - deliver, below, posts it and acts on the result.
//   - An ack is one call to the Source. A retry, a dead letter or a reply goes through settleAtSource, on a
//     goroutine of its own, so that a slow broker holds up no worker.

// deliver runs on a worker. It makes requests for as long as the end of one allows another.
func (e *Engine) deliver(r *request) {
	for r != nil {
		// 1. Post the messages to the handler. Only this step runs without the lock.
		r.post(e.aborted, e.parts.Meter)

		e.mu.Lock()
		now := time.Now()
		e.endRequest(r, now)
		for i, m := range r.entries {
			// 2. Find out whose fault a failure is: the message's or the handler's.
			result := r.resultFor(i)
			finding := e.observe(r, m, result, now)
			// 3. Ack the message, retry it, dead-letter it, or have it go again at no cost.
			e.judgeAndAct(m, result, &finding, now)
		}
		e.afterRequest(r, now)
		r.recycle()

		// 4. Take the messages whose turn is next, as far as window, rate limit and memory allow.
		r = e.nextRequest(now)
		e.startRequests(now)
		e.unlockAndLog()
	}
}

// startRequests hands every request that may start now to an idle worker, or to a new one.
func (e *Engine) startRequests(now time.Time) {
	for r := e.nextRequest(now); r != nil; r = e.nextRequest(now) {
		select {
		case e.idleWorkers <- r:
		default:
			go e.work(r)
		}
	}
	e.setAsideKeys(now)
	e.makeWay(now)
}

// A worker stays this long for another request, since a new one has to grow its stack again.
const workerIdleTime = time.Second

// work is a worker's life.
func (e *Engine) work(r *request) {
	idle := time.NewTimer(workerIdleTime)
	defer idle.Stop()
	for r != nil {
		e.deliver(r)
		r = e.awaitRequest(idle)
	}
}

// awaitRequest returns nil if none comes, or if memory_limit has no room for another idle worker.
func (e *Engine) awaitRequest(idle *time.Timer) *request {
	if !e.memory.share.TakeIdleWorker() {
		return nil
	}
	defer e.memory.share.ReleaseIdleWorker()
	idle.Reset(workerIdleTime)
	select {
	case r := <-e.idleWorkers:
		return r
	case <-idle.C:
		return nil
	}
}

package memlimit

import (
	"fmt"
	"os"

	"amqp-supervisor/internal/config"
)

// These are measured, by the benchmarks of make bounds.
const (
	// The process with no queue in it.
	baseCost = 24 << 20
	// A queue at rest: its goroutines, channel and metrics.
	queueCost = 80 << 10
	// A small message that waits. It cannot be parked.
	smallMessageCost = 3 << 10
	// The goroutine of a request, and its buffers.
	workerCost = 24 << 10
	// A connection to a handler. TLS and HTTP/2 have larger buffers.
	plainConnectionCost = 8 << 10
	largeConnectionCost = 48 << 10
)

// RequestCost is what any request of a queue takes, however small its message.
func RequestCost(q *config.Queue) int { return workerCost + connectionCost(&q.Handler) }

func connectionCost(h *config.Handler) int {
	if h.URL.Reveal().Scheme != "https" && h.Protocol != config.ProtocolHTTP2 {
		return plainConnectionCost
	}
	if authorities, err := os.Stat(h.TLS.CAFile); err == nil {
		return largeConnectionCost + int(authorities.Size()) // each connection loads them anew
	}
	return largeConnectionCost
}

// costOfQueues includes one request for each queue, so that no queue can be left without any.
func costOfQueues(queues []config.Queue) (cost int) {
	for i := range queues {
		q := &queues[i]
		cost += queueCost + RequestCost(q)
		// Its prefetch cannot be lowered, since that would upset the order of a quorum queue.
		if q.Ordered() && q.Type != config.TypeClassic {
			cost += q.Prefetch * smallMessageCost
		}
	}
	return cost
}

// forMessages is two thirds of what the process and its queues leave. The other third is for garbage and idle connections.
func forMessages(limit int, queues []config.Queue) int {
	return max((limit-baseCost-costOfQueues(queues))/3*2, minForMessages)
}

// Check refuses queues that would leave too little of limit for their messages. A limit of 0 is none.
// A container's limit below the least memory_limit is checked as if it were that, since a few queues do run in less.
func Check(limit int, queues []config.Queue) error {
	needed := baseCost + costOfQueues(queues) + minForMessages/2*3
	if limit == 0 || needed <= max(limit, minLimit) {
		return nil
	}
	return fmt.Errorf("memory_limit: %d queues need at least %d MiB, and the limit is %s; "+
		"raise it, lower the prefetch of ordered queues, or share the queues among several processes",
		len(queues), needed>>20+1, formatBytes(limit))
}

// Plan sets aside what the queues take with no message in them, and bounds what stays idle between requests.
func (b *Budget) Plan(queues []config.Queue) {
	if b == nil {
		return
	}
	b.counts.SetMemory(forMessages(b.limit, queues))
	b.queues.Store(int64(len(queues)))
	costliest := plainConnectionCost
	for i := range queues {
		costliest = max(costliest, connectionCost(&queues[i].Handler))
	}
	// Beyond each queue's one connection, these take a part of what is left for garbage.
	spare := b.counts.Memory() / 8
	b.counts.LimitIdle(len(queues) + spare/costliest)
	b.maxIdleWorkers.Store(int64(spare / workerCost))
}

// RestingPrefetch is the most that a queue with no recent messages may ask for: small messages can
// come to all queues at once, faster than any prefetch can be lowered.
func (s *Share) RestingPrefetch() int {
	return max(s.budget.counts.BufferSize()/smallMessageCost/max(int(s.budget.queues.Load()), 1), 1)
}

// TakeIdleWorker reports whether a request's goroutine may stay for another request.
func (s *Share) TakeIdleWorker() bool {
	if s != nil && s.budget.idleWorkers.Add(1) > s.budget.maxIdleWorkers.Load() {
		s.ReleaseIdleWorker()
		return false
	}
	return true
}

// ReleaseIdleWorker undoes a TakeIdleWorker.
func (s *Share) ReleaseIdleWorker() {
	if s != nil {
		s.budget.idleWorkers.Add(-1)
	}
}

package config

import (
	"cmp"
	"math"
	"strings"
	"time"
)

// A declare that outgrows a frame closes the connection, and other queues share it.
const maxArgumentsSize = 32 << 10

func (r *report) validateQueue(path string, q, defaults *Queue) {
	r.checkName(path+".name", q.Name)
	if q.Declare && strings.HasPrefix(q.Name, "amq.") {
		r.add(path+".name", "names that start with amq. are the broker's; choose another, or set declare: false")
	}
	r.validateType(path, q)
	r.validateStream(path, q, defaults.Stream)
	if q.SidePrefix == "" && q.Stream.Group != "" {
		q.SidePrefix = q.Name + "." + q.Stream.Group
	}
	q.SidePrefix = cmp.Or(q.SidePrefix, q.Name)
	r.checkArgumentsSize(path+".arguments", q.Arguments)
	r.validateBindings(path+".bindings", q.Bindings)
	r.validatePrefetch(path, q)
	r.validateSelectors(path, q)
	r.validateCombinations(path, q)
	if q.Retry.Delays == nil {
		q.Retry.Delays = q.defaultDelays()
	}
	if len(q.Retry.Delays) == 0 {
		r.add(path+".retry.delays", "is empty; list at least one delay, or set max_attempts: 1 for no retries")
	}
	for i, delay := range q.Retry.Delays {
		if delay%time.Millisecond != 0 {
			r.add(index(path+".retry.delays", i), "is finer than the broker can wait; write whole milliseconds")
		}
	}
	r.validateHandler(path+".handler", &q.Handler)
}

// validateType reconciles the keys that stand for an argument with the argument itself.
func (r *report) validateType(path string, q *Queue) {
	at := path + ".type"
	q.Type = strings.ToLower(strings.TrimSpace(q.Type))
	if written, ok := q.Arguments["x-queue-type"].(string); ok {
		if q.Type != "" && q.Type != written {
			r.add(at, "is %q but the argument x-queue-type is %q; keep one", q.Type, written)
		}
		q.Type = written
	}
	switch q.Type {
	case "", TypeClassic, TypeQuorum, TypeStream:
	default:
		r.add(at, "%q is not a type; write classic, quorum or stream, or leave it out", q.Type)
	}
	if written, ok := q.Arguments[singleActiveArgument].(bool); ok {
		if q.SingleActiveConsumer && !written {
			r.add(path+".single_active_consumer", "is true but the argument %s is false; keep one", singleActiveArgument)
		}
		q.SingleActiveConsumer = written
	}
}

func (r *report) checkArgumentsSize(path string, arguments Arguments) {
	if wireSize(arguments) > maxArgumentsSize {
		r.add(path, "are larger than the limit of %d KiB; write fewer or shorter ones", maxArgumentsSize>>10)
	}
}

func (r *report) validatePrefetch(path string, q *Queue) {
	q.PrefetchIsDerived = q.Prefetch == 0
	q.Prefetch = q.fixedPrefetch()
	if q.Prefetch > math.MaxUint16 {
		r.add(path+".concurrency", "times batch.size is %d, above AMQP's largest prefetch of %d; lower one of them", q.Prefetch, math.MaxUint16)
	}
}

func (r *report) validateCombinations(path string, q *Queue) {
	switch at := path + ".dead_queue"; {
	case q.OwnersDeadQueue == "":
	case !q.Rejects():
		r.add(at, "names where a dead-letter exchange puts dead letters, so it needs dead_letter: reject; "+
			"to name the supervisor's own dead queue, set side_prefix")
	case q.OwnersDeadQueue == q.Name:
		r.add(at, "is the queue itself; name the queue that its dead-letter exchange routes to")
	default:
		r.checkName(at, q.OwnersDeadQueue)
	}
	if !q.Batched() {
		return
	}
	if q.Ordered() {
		r.add(path+".order_by", "cannot go with batch.size above 1, since part of a batch may fail while later messages of its key succeed; drop one")
	}
	if q.Reply {
		r.add(path+".reply", "cannot go with batch.size above 1, since one answer cannot be the reply to several messages; drop one")
	}
	if q.Handler.URL.HasPlaceholders() {
		r.add(path+".handler.url", "has a placeholder, which cannot go with batch.size above 1, since the messages of a batch share one URL; drop one")
	}
	if q.Handler.Format == FormatCloudEvents {
		r.add(path+".handler.format", "cloudevents cannot go with batch.size above 1, since binary mode carries one event in a request; drop one")
	}
}

// place identifies a queue on the broker.
type place struct{ vhost, name string }

// validateQueueIDs makes sure that no queue is listed twice. It returns the index of each consumed queue.
func (r *report) validateQueueIDs(queues []Queue) (consumed map[place]int) {
	consumed = map[place]int{}
	ids := map[string]int{}
	for i := range queues {
		q := &queues[i]
		at := index("queues", i) + ".name"
		first, isTaken := ids[q.ID()]
		switch {
		case !isTaken:
			ids[q.ID()] = i
			consumed[place{q.VHost, q.Name}] = i
		case queues[first].VHost == q.VHost:
			r.add(at, "%q is a duplicate of %s; list each queue once", q.ID(), r.origins.entry("queues", first))
		default:
			r.add(at, "would be %q in commands and metrics, as is %s in another virtual host; put another virtual host in broker.urls",
				q.ID(), r.origins.entry("queues", first))
		}
	}
	return consumed
}

// validateQueueNames makes sure that no queue, wait queue or dead queue is claimed twice.
// Consuming another queue's dead queue is allowed.
func (r *report) validateQueueNames(queues []Queue) {
	consumed := r.validateQueueIDs(queues)
	side := map[place]int{}
	for i := range queues {
		q := &queues[i]
		path := index("queues", i)
		if r.seen[path+".name"] {
			continue
		}
		if q.Name == PauseQueue {
			r.add(path+".name", "%q is where supervisors keep their pauses, and cannot be consumed", q.Name)
		}
		// If the config consumes NAME.dead of a queue that rejects, that is where its dead-letter exchange leads.
		if consumer, isConsumed := consumed[place{q.VHost, q.DeadQueue()}]; isConsumed && consumer != i && q.Rejects() {
			q.OwnersDeadQueue = q.DeadQueue()
		}
		at := path + ".side_prefix"
		for _, name := range q.SideQueues() {
			consumer, isConsumed := consumed[place{q.VHost, name}]
			owner, isTaken := side[place{q.VHost, name}]
			switch {
			case len(name) > MaxNameLength:
				r.add(at, "a wait or dead queue's name would be %d bytes long, and AMQP allows %d; set a shorter side_prefix", len(name), MaxNameLength)
			case strings.HasPrefix(name, "amq."):
				r.add(at, "%q would start with amq., which is the broker's; set another side_prefix", name)
			case isTaken:
				r.add(at, "%q belongs to %s already; give each queue its own side_prefix", name, r.origins.entry("queues", owner))
			case isConsumed && (name != q.DeadQueue() || consumer == i || queues[consumer].Declare):
				r.add(at, "%q is consumed as %s; set another side_prefix, or consume a dead queue with declare: false", name, r.origins.entry("queues", consumer))
			}
			side[place{q.VHost, name}] = i
		}
		r.checkName(at, q.SidePrefix)
	}
}

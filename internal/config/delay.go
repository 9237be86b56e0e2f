package config

import (
	"strings"
	"time"
)

const (
	// DuePrefix comes before the target's name in the name of its due queue.
	DuePrefix = "delayed."
	// DelayInfix comes between the name of a due queue and the delay of one of its wait queues.
	DelayInfix = ".wait."
)

// DueQueue describes the queue in which the target's delayed messages arrive after each wait. It is
// no queue of the config, but its dead letters are served like theirs.
func (t *PublishTarget) DueQueue() *Queue {
	name := DuePrefix + t.Name
	return &Queue{
		Name: name, SidePrefix: name, VHost: t.VHost, Elsewhere: t.Elsewhere,
		Type: TypeQuorum, Declare: true, DeadLetter: DeadLetterQueue, Retry: Retry{QueueType: TypeQuorum},
	}
}

// DelayWaitQueue is the name of the queue in which the messages of a due queue wait for delay.
func (q *Queue) DelayWaitQueue(delay time.Duration) string {
	return q.Name + DelayInfix + InLargestUnit(delay)
}

// validateDelayQueues sees to it that nothing else in the config uses the queues of a target's delayed messages.
func (r *report) validateDelayQueues(cfg *Config) {
	for i := range cfg.Publish {
		t := &cfg.Publish[i]
		path := index("publish", i) + ".name"
		due := t.DueQueue()
		if over := len(due.DelayWaitQueue(500*time.Millisecond)) - MaxNameLength; over > 0 && !r.seen[path] {
			r.add(path, "is %d bytes too long for the names of the queues that hold its delayed messages; shorten it", over)
		}
		if name := firstClash(cfg, due); name != "" {
			r.add(path, "its delayed messages need the queue %q, which the config uses for something else; rename one of them", name)
		}
	}
}

// firstClash allows a queue of the config that consumes the dead letters, and leaves declaring to others.
func firstClash(cfg *Config, due *Queue) (name string) {
	isOurs := func(name string) bool {
		return name == due.Name || name == due.DeadQueue() || strings.HasPrefix(name, due.Name+DelayInfix)
	}
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		switch {
		case q.VHost != due.VHost:
		case isOurs(q.Name) && (q.Name != due.DeadQueue() || q.Declare):
			return q.Name
		case q.SidePrefix == due.Name:
			return due.DeadQueue()
		}
	}
	for i := range cfg.Publish {
		other := &cfg.Publish[i]
		itsDue := other.DueQueue().Name
		switch {
		case other.VHost != due.VHost:
		case isOurs(other.Queue):
			return other.Queue
		case isOurs(itsDue) && itsDue != due.Name:
			return itsDue
		}
	}
	return ""
}

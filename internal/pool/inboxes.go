package pool

import (
	"io"
	"maps"
	"sync"

	"amqp-supervisor/internal/limits/memlimit"
)

// inboxes says, by consumer tag, where a connection's large bodies go.
type inboxes struct {
	mu    sync.Mutex
	byTag map[string]*memlimit.Inbox
}

// Divert has the large bodies of the channel's later consumers go to inbox, which closes with the
// channel. With a nil one they stay in their deliveries.
func (c *Channel) Divert(inbox *memlimit.Inbox) { c.inbox.Store(inbox) }

// TakeBody returns a delivery's diverted body, which the caller frees, or nil. Do not call it after Close.
func (c *Channel) TakeBody(tag uint64) *memlimit.Body {
	body, _ := c.inbox.Load().Take(tag)
	return body
}

func (all *inboxes) add(consumerTag string, inbox *memlimit.Inbox) {
	if inbox != nil {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.byTag[consumerTag] = inbox
	}
}

func (all *inboxes) remove(inbox *memlimit.Inbox) {
	if inbox != nil {
		all.mu.Lock()
		defer all.mu.Unlock()
		maps.DeleteFunc(all.byTag, func(_ string, other *memlimit.Inbox) bool { return other == inbox })
	}
}

// forget is for a cancelled consumer, to which nothing more is sent.
func (all *inboxes) forget(consumerTag string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byTag, consumerTag)
}

func (all *inboxes) divert(consumerTag string, deliveryTag uint64, size int) io.Writer {
	all.mu.Lock()
	inbox := all.byTag[consumerTag]
	all.mu.Unlock()
	if inbox == nil {
		return nil
	}
	return inbox.Arrive(deliveryTag, size)
}

package pool

import (
	"sync/atomic"
	"time"
)

const (
	callTimeout = 5 * time.Second
	// Making a quorum queue takes an election and several writes to disk.
	declareTimeout = 20 * time.Second
	// Heartbeats and replies come to less than this in one callTimeout. Message bodies come to more.
	leastBodyBytes = 8 << 10
	// The slowest link to the broker that a large publish is waited for on, in bytes a second.
	slowestUplink = 32 << 10
)

// call runs one blocking library call under a deadline. The library cannot abandon a call, so one
// that overruns costs the connection. ch is nil for a call on the connection itself.
func (c *Conn) call(ch *Channel, name string, timeout time.Duration, do func() error) error {
	ended := make(chan struct{})
	defer close(ended)
	var overrun atomic.Pointer[OverrunError]
	began := c.trafficOf(ch)
	timer := time.AfterFunc(timeout+c.uploadTime(), func() {
		if c.awaitLateReply(ch, began, ended) {
			return
		}
		overrun.Store(&OverrunError{Call: name, Heard: c.socket.received.Load() > began.bytes})
		c.overrun.CompareAndSwap(nil, overrun.Load())
		c.socket.Close()
	})
	err := do()
	timer.Stop()
	if late := overrun.Load(); late != nil {
		return late
	}
	return err
}

// uploadTime is how long the unconfirmed bodies may take to reach the broker. What is written now
// waits behind them, and a write returns long before its bytes have left the buffers.
func (c *Conn) uploadTime() time.Duration {
	return time.Duration(c.unconfirmedBytes.Load()/slowestUplink) * time.Second
}

// traffic is what a connection had received at some moment.
type traffic struct {
	bytes         int64
	deliveries    int64
	ownDeliveries int64 // on the channel of the call
}

func (c *Conn) trafficOf(ch *Channel) traffic {
	t := traffic{bytes: c.socket.received.Load(), deliveries: c.deliveries.Load()}
	if ch != nil {
		t.ownDeliveries = ch.deliveries.Load()
	}
	return t
}

// awaitLateReply waits for as long as something explains the delay, and reports whether the call ended.
//
// A reply waits behind the bodies that were sent before it, which can take minutes on a narrow link.
// So the wait goes on while bodies arrive. But no more than the prefetch can be ahead of a reply:
// once twice as many messages have overtaken it, it is not coming.
func (c *Conn) awaitLateReply(ch *Channel, began traffic, ended <-chan struct{}) bool {
	previous := began
	// Channels take turns on the link, so the others' messages may pass again and again while this
	// one's bodies last. They count only from its latest delivery on.
	atLastOwnDelivery := began
	for {
		now := c.trafficOf(ch)
		if now.ownDeliveries > previous.ownDeliveries {
			atLastOwnDelivery = now
		}
		ownAhead := now.ownDeliveries - began.ownDeliveries
		othersAhead := now.deliveries - atLastOwnDelivery.deliveries
		bodiesArrive := now.bytes-previous.bytes >= leastBodyBytes
		behindBodies := bodiesArrive && max(ownAhead, othersAhead) <= 2*c.totalPrefetch()
		if !behindBodies && c.Alarm() == "" {
			return false
		}
		previous = now
		select {
		case <-ended:
			return true
		case <-time.After(callTimeout):
		}
	}
}

func (c *Conn) totalPrefetch() (total int64) {
	c.channelsMu.Lock()
	defer c.channelsMu.Unlock()
	for _, ch := range c.channels { // a closed one's deliveries may still be on their way
		total += ch.prefetch.Load()
	}
	return total
}

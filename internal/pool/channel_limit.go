package pool

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/rabbit/errtext"
)

// The broker's count of channels trails an open or a close by a moment.
const channelCountLag = 50 * time.Millisecond

// channelLimit is a user's or a node's limit on channels. The broker reveals one only by closing
// the connection that passes it (530 NOT_ALLOWED). From then on, until the limit is raised, the
// process keeps one spare channel for all its connections, and one publishing channel in each
// virtual host. Consumers get the rest.
type channelLimit struct {
	reached  atomic.Pointer[errtext.ChannelLimit] // nil while no limit is known
	capacity atomic.Int64                         // how many channels this process may have
	closedAt atomic.Int64                         // when the last channel ended, in Unix nanoseconds

	probes       rate.Sometimes // of ProbeChannelLimit
	firstRecheck time.Duration  // how long after a refusal to ask whether the limit has been raised
	recheckNow   chan struct{}

	// While a limit is known, mu is held to use a spare channel, to open a consumer's channel, and
	// to probe. So none of those takes the place that another needs.
	mu        sync.Mutex
	refusedAt time.Time // when a probe for one more consumer last failed
	grantedAt time.Time // and when one last succeeded
}

func (l *channelLimit) isKnown() bool { return l.reached.Load() != nil }

// lockIfKnown locks mu if a limit is known. That limit then stays known until the caller unlocks.
func (l *channelLimit) lockIfKnown() (locked bool) {
	if !l.isKnown() {
		return false
	}
	l.mu.Lock()
	if !l.isKnown() {
		l.mu.Unlock()
		return false
	}
	return true
}

// describe names the limit for an operator, and is empty while none is known.
func (l *channelLimit) describe() string {
	reached := l.reached.Load()
	switch {
	case reached == nil:
		return ""
	case reached.PerNode:
		return fmt.Sprintf("the broker's limit of %d channels on a node (channel_max_per_node) is reached", reached.Max)
	default:
		return fmt.Sprintf("the broker's limit of %d channels for this user (max-channels) is reached", reached.Max)
	}
}

func (l *channelLimit) noteClose() { l.closedAt.Store(time.Now().UnixNano()) }

// awaitCount returns once the broker has had time to count the last close.
func (l *channelLimit) awaitCount() {
	time.Sleep(time.Until(time.Unix(0, l.closedAt.Load()).Add(channelCountLag)))
}

// openWithinLimit opens a channel, and learns from a refusal.
func (c *Conn) openWithinLimit(use channelUse) (*Channel, error) {
	limit := c.pool.channelLimit
	wasKnown := limit.isKnown()
	var before channelCounts
	if wasKnown {
		limit.awaitCount()
		before = c.pool.group.countChannels()
	}
	ch, err := c.open(use)
	reached, isReached := errtext.ChannelLimitReached(err)
	if !isReached || c.role == forCheck {
		return ch, err
	}
	limit.noteClose()
	if wasKnown {
		limit.capacity.Store(int64(before.staying)) // other processes have the rest
	} else {
		limit.capacity.Store(int64(reached.Max))
	}
	if limit.reached.CompareAndSwap(nil, &reached) {
		c.pool.log.Warn("using as few channels as possible from now on", "limit", limit.describe())
		c.pool.group.closeIdleChannels()
		go c.pool.group.recheckChannelLimit()
	}
	return nil, err
}

// closeIdleChannels does not wait, since its caller may hold a spare channel.
func (g *Group) closeIdleChannels() {
	for _, p := range g.pools() {
		go p.publisher.closeIdle(0, 1)
	}
	go func() {
		g.channelLimit.mu.Lock()
		defer g.channelLimit.mu.Unlock()
		g.closeSpares(nil)
	}()
}

// closeSpares closes the spare channel of every connection but one. The caller holds channelLimit.mu.
func (g *Group) closeSpares(except *Conn) {
	for _, conn := range g.openConns() {
		if conn != except && conn.Alarm() == "" { // a blocked connection would not answer
			conn.spare.close()
		}
	}
}

// Channel opens a channel for a consumer, which the caller closes. Under a limit on channels it
// returns ErrNoChannel rather than leave none for declaring or publishing.
func (c *Conn) Channel() (*Channel, error) {
	p := c.pool
	if !p.channelLimit.lockIfKnown() {
		return c.openWithinLimit(consuming)
	}
	defer p.channelLimit.mu.Unlock()

	// The spare and publishing channels are opened first, so that no consumer can take their places.
	p.group.closeSpares(c)
	reserved := 1
	for _, member := range p.group.pools() {
		reserved += member.publisher.keepChannel() + channelsOfOutlet*len(member.outlets())
	}
	if err := c.spare.open(); err != nil {
		return nil, err
	}
	if !p.makeRoomForConsumer(reserved) {
		return nil, noChannelError(fmt.Sprintf("%s; each queue needs one, and the process %d more", p.channelLimit.describe(), reserved))
	}
	return c.openWithinLimit(consuming)
}

// channelCounts errs on the safe side about a channel that is closing. That may still take room, so it
// is among consumers. But it does not prove that there is room, so it is not among staying.
type channelCounts struct {
	consumers int
	staying   int // of any use
}

func (g *Group) countChannels() (counts channelCounts) {
	for _, conn := range g.openConns() {
		for _, ch := range conn.openChannels() {
			if ch.use == consuming {
				counts.consumers++
			}
			if !ch.closing.Load() {
				counts.staying++
			}
		}
	}
	return counts
}

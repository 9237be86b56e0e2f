package pool

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/rabbit/errtext"

	"golang.org/x/time/rate"
)

const (
	// The broker's count of channels trails an open or a close by a moment.
	channelCountLag = 50 * time.Millisecond
	// On a broker that has just started, the count can stand still for some tenths of a second.
	channelCountStall = time.Second
	// How often to find out whether the limit has been raised, or another process has made room.
	roomCheckInterval = 5 * time.Second
	// With this many channels to spare, no limit is near.
	channelMargin = 8
)

// channelLimit is a user's or a node's limit on channels. The broker reveals one only by closing
// the connection that passes it. From then on the process keeps one spare channel and, in each
// virtual host, one for publishing, and gives consumers the room that is left.
type channelLimit struct {
	reason   atomic.Pointer[string] // nil until the limit is hit
	room     atomic.Int64           // how many channels this process may have
	closedAt atomic.Int64           // when the last channel ended, in Unix nanoseconds

	soundings rate.Sometimes
	turn      sync.Mutex // held for any use of a spare channel, and to open a consumer's

	// When a test last found no room, and last found some. Guarded by turn.
	refusedAt, grantedAt time.Time
}

func (l *channelLimit) isKnown() bool { return l.reason.Load() != nil }
func (l *channelLimit) noteClose()    { l.closedAt.Store(time.Now().UnixNano()) }

func (l *channelLimit) awaitCount() {
	time.Sleep(time.Until(time.Unix(0, l.closedAt.Load()).Add(channelCountLag)))
}

// openWithinLimit opens a channel, and learns from a refusal.
func (c *Conn) openWithinLimit(use channelUse) (*Channel, error) {
	p, limit := c.pool, c.pool.channelLimit
	known, before := limit.isKnown(), 0
	if known {
		limit.awaitCount()
		_, before = p.countChannels()
	}
	ch, err := c.open(use)
	reached, isReached := errtext.ChannelLimitReached(err)
	if !isReached || c.role == forCheck {
		return ch, err
	}
	limit.noteClose()
	if known {
		limit.room.Store(int64(before)) // other processes have the rest
		return nil, err
	}
	room := int64(reached.Max)
	reason := fmt.Sprintf("the broker's limit of %d channels for this user (max-channels) is reached", room)
	if reached.PerNode {
		reason = fmt.Sprintf("the broker's limit of %d channels on a node (channel_max_per_node) is reached", room)
	}
	limit.room.Store(room)
	if limit.reason.CompareAndSwap(nil, &reason) {
		p.log.Warn("using as few channels as possible from now on", "limit", reason)
		for _, member := range p.group.pools() {
			go member.publisher.closeIdle(0, 1)
		}
		go func() {
			limit.turn.Lock()
			defer limit.turn.Unlock()
			p.closeSpares(nil)
		}()
	}
	return nil, err
}

// openConsuming opens a consumer's channel only where the spare and the publishing one remain possible.
func (c *Conn) openConsuming() (ch *Channel, err error) {
	p := c.pool
	if !p.channelLimit.isKnown() {
		return c.openWithinLimit(consuming)
	}
	// With those open, no consumer can take their place.
	err = c.WithSpare(func(spare *Spare) (err error) {
		reserved := 1
		for _, member := range p.group.pools() {
			reserved += member.publisher.keepChannel()
		}
		if _, err = spare.channel(); err != nil {
			return err
		}
		if !p.hasRoom(reserved) {
			return noChannelError(fmt.Sprintf("%s; each queue needs one, and the process %d more", *p.channelLimit.reason.Load(), reserved))
		}
		ch, err = c.openWithinLimit(consuming)
		return err
	})
	return ch, err
}

// hasRoom reports whether another consumer fits. The caller has the limit's turn.
func (p *Pool) hasRoom(reserved int) bool {
	limit := p.channelLimit
	limit.awaitCount()
	consumers, kept := p.countChannels()
	needed := consumers + reserved + 1
	if int64(needed) <= limit.room.Load() {
		return true
	}
	if time.Since(limit.refusedAt) < roomCheckInterval {
		return false
	}
	try := p.tryChannelsTwice
	if time.Since(limit.grantedAt) < roomCheckInterval {
		try = p.tryChannels // a raised limit lets in queue after queue, and only the first waits
	}
	more := max(needed-kept, 1)
	if !try(more, (*Conn).open) {
		limit.refusedAt = time.Now()
		return false
	}
	limit.grantedAt = time.Now()
	// A channel that has closed meanwhile may be what made the room, so they are counted again.
	consumers, kept = p.countChannels()
	room := max(limit.room.Load(), int64(kept+more))
	limit.room.Store(room)
	return int64(consumers+reserved+1) <= room
}

// ProbeChannelLimit finds out whether a limit is near, for a queue that would not outlast the
// connection that is closed over it.
func (p *Pool) ProbeChannelLimit() {
	p.channelLimit.soundings.Do(func() {
		if !p.channelLimit.isKnown() {
			p.tryChannelsTwice(channelMargin, (*Conn).openWithinLimit)
		}
	})
}

// ProbeChannels makes a limit known that so many more channels would pass, so that it does not
// cost a job its connection.
func (p *Pool) ProbeChannels(count int) {
	if !p.channelLimit.isKnown() {
		p.tryChannels(count, (*Conn).openWithinLimit)
		p.channelLimit.awaitCount()
	}
}

// CanSpareChannels finds out whether so many more channels can be opened. It asks only once, so it
// is for a job with a connection of its own, which a wrong answer would end.
func (p *Pool) CanSpareChannels(count int) bool {
	defer p.channelLimit.awaitCount()
	return !p.channelLimit.isKnown() && p.tryChannels(count+channelMargin, (*Conn).open)
}

type channelOpener func(*Conn, channelUse) (*Channel, error)

// tryChannelsTwice believes a refusal at once, but a grant only if it is repeated, since a stalled
// count grants everything. It holds no channel in between, when another process may need one.
func (p *Pool) tryChannelsTwice(count int, open channelOpener) (granted bool) {
	if !p.tryChannels(count, open) {
		return false
	}
	select {
	case <-time.After(channelCountStall):
		return p.tryChannels(count, open)
	case <-p.ctx.Done():
		return false
	}
}

// tryChannels asks for channels on a connection that can be lost at no cost.
func (p *Pool) tryChannels(count int, open channelOpener) (granted bool) {
	conn, err := p.dial(p.ctx, p.connectionName("testing the channel limit"), nil)
	if err != nil {
		return false
	}
	defer p.channelLimit.noteClose()
	defer conn.Close()
	for opened := range count {
		if opened == count-1 {
			time.Sleep(channelCountLag) // or the last is granted only because the others are not counted yet
		}
		if _, err := open(conn, serving); err != nil {
			return false
		}
	}
	return true
}

// countChannels errs on the safe side: a channel that is closing may still take room, so it is among
// the consumers, but it proves no room, so it is not among those kept.
func (p *Pool) countChannels() (consumers, kept int) {
	for _, conn := range p.group.openConns() {
		conn.channelsMu.Lock()
		for _, ch := range conn.channels {
			if ch.IsClosed() {
				continue
			}
			if ch.use == consuming {
				consumers++
			}
			if !ch.closing.Load() {
				kept++
			}
		}
		conn.channelsMu.Unlock()
	}
	return consumers, kept
}

// closeSpares closes the spare channel of every connection but one. The caller has the limit's turn.
func (p *Pool) closeSpares(except *Conn) {
	for _, conn := range p.group.openConns() {
		if conn != except && conn.Alarm() == "" { // a blocked connection would not answer
			conn.spare.close()
		}
	}
}

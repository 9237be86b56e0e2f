package pool

import (
	"errors"
	"slices"
	"time"
)

// A publishing channel is closed after this long without a message, unless it is the last.
const publishChannelIdleTime = 2 * time.Second

// borrow returns an open channel for a message on that route, until giveBack.
func (p *Publisher) borrow(conn *Conn, to route) (*publishChannel, error) {
	mayOpen := !p.pool.channelLimit.isKnown()
	for {
		ch := p.choose(conn, to, mayOpen)
		err := ch.open()
		if err == nil {
			return ch, nil
		}
		p.giveBack(ch)
		if !mayOpen || !errors.Is(err, ErrNoChannel) {
			return nil, err
		}
		mayOpen = false // share one that is open already
	}
}

// choose gives each queue a channel to itself, as far as there are channels to be had.
func (p *Publisher) choose(conn *Conn, to route, mayOpen bool) (chosen *publishChannel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.channels = slices.DeleteFunc(p.channels, (*publishChannel).hasEnded)
	for _, ch := range p.channels {
		if ch.conn != conn {
			continue
		}
		if ch.route == to {
			chosen = ch
			break
		}
		if chosen == nil || ch.users < chosen.users {
			chosen = ch
		}
	}
	if chosen == nil || mayOpen && chosen.users > 0 && chosen.route != to {
		chosen = newPublishChannel(conn)
		p.channels = append(p.channels, chosen)
	}
	chosen.users++
	chosen.route = to
	return chosen
}

func (p *Publisher) giveBack(ch *publishChannel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ch.users--
	if ch.users == 0 {
		ch.idleSince = time.Now()
		if opened := ch.opened.Load(); opened != nil {
			opened.returns.forget()
		}
		if ch.isStale() {
			// It stays listed until it has closed, so that its successor fits within a limit. A
			// message that takes it meanwhile fails unsent.
			go ch.opened.Load().Close()
		}
	}
	if len(p.channels) > 1 && !p.sweepDue {
		p.sweepDue = true
		time.AfterFunc(publishChannelIdleTime, p.sweep)
	}
}

// sweep closes idle channels, and comes again for as long as there is more than one.
func (p *Publisher) sweep() {
	idleTime := publishChannelIdleTime
	if p.pool.channelLimit.isKnown() {
		idleTime = 0
	}
	p.closeIdle(idleTime, 1)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweepDue = len(p.channels) > 1
	if p.sweepDue {
		time.AfterFunc(publishChannelIdleTime, p.sweep)
	}
}

// closeIdle closes the channels that have been unused for idleTime, except for keep of them. It prefers
// to keep one with a marker, and then the newest.
func (p *Publisher) closeIdle(idleTime time.Duration, keep int) {
	var idle []*publishChannel
	p.mu.Lock()
	p.channels = slices.DeleteFunc(p.channels, (*publishChannel).hasEnded)
	if i := slices.IndexFunc(p.channels, func(ch *publishChannel) bool { return ch.marker.Load() != nil }); i >= 0 {
		last := len(p.channels) - 1
		p.channels[i], p.channels[last] = p.channels[last], p.channels[i]
	}
	for _, ch := range p.channels[:max(len(p.channels)-keep, 0)] {
		if ch.users == 0 && time.Since(ch.idleSince) >= idleTime {
			idle = append(idle, ch)
		}
	}
	p.channels = slices.DeleteFunc(p.channels, func(ch *publishChannel) bool { return slices.Contains(idle, ch) })
	p.mu.Unlock()
	for _, ch := range idle {
		ch.opened.Load().Close()
	}
}

// keepChannel opens a channel ahead of need, and says how many the publisher needs.
func (p *Publisher) keepChannel() (needed int) {
	if p.started.Load() == nil {
		return 0
	}
	if conn := p.openConn(); conn != nil && conn.Alarm() == "" {
		if ch, err := p.borrow(conn, route{}); err == nil {
			p.giveBack(ch)
		}
	}
	return 1
}

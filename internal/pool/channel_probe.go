package pool

import "time"

// AMQP has no call that reads a limit on channels. So a probe opens channels on a connection that
// can be lost at no cost, and sees whether the broker closes it.

const (
	// On a broker that has just started, the count of channels can stand still for some tenths of a second.
	channelCountStall = time.Second
	// How often a queue without a channel finds out whether there is room for it now.
	roomCheckInterval = 5 * time.Second
	// With this many channels unused, no limit is near.
	channelMargin = 8

	// A probe takes all the room for a moment, and another replica may need some just then. So the
	// wait between two that ask whether the limit is raised doubles from the first to the longest.
	firstLimitRecheck   = 15 * time.Second
	longestLimitRecheck = 10 * time.Minute
)

// ProbeChannelLimit finds out whether a limit is near. It is for a queue that would not outlast
// the connection that the broker closes over one.
func (p *Pool) ProbeChannelLimit() {
	p.channelLimit.probes.Do(func() {
		if !p.channelLimit.isKnown() {
			p.twice(func() bool { return p.tryChannels(channelMargin, (*Conn).openWithinLimit) })
		}
	})
}

// ProbeChannels makes a limit known if so many more channels would pass it, so that it does not
// cost a job its connection.
func (p *Pool) ProbeChannels(count int) {
	if !p.channelLimit.isKnown() {
		p.tryChannels(count, (*Conn).openWithinLimit)
		p.channelLimit.awaitCount()
	}
}

// CanSpareChannels finds out whether so many more channels can be opened. It asks only once and may
// be wrong, so it is only for a job with a connection of its own.
func (p *Pool) CanSpareChannels(count int) bool {
	defer p.channelLimit.awaitCount()
	return !p.channelLimit.isKnown() && p.tryChannels(count+channelMargin, (*Conn).open)
}

// makeRoomForConsumer reports whether one more consumer fits beside the reserved channels. If the
// known capacity is used up, it probes for more. The caller holds channelLimit.mu.
func (p *Pool) makeRoomForConsumer(reserved int) bool {
	limit := p.channelLimit
	limit.awaitCount()
	counts := p.group.countChannels()
	needed := counts.consumers + reserved + 1
	if int64(needed) <= limit.capacity.Load() {
		return true
	}
	if time.Since(limit.refusedAt) < roomCheckInterval {
		return false
	}
	more := max(needed-counts.staying, 1)
	probe := func() bool { return p.tryChannels(more, (*Conn).open) }
	var granted bool
	if time.Since(limit.grantedAt) < roomCheckInterval {
		granted = probe() // a raised limit lets in queue after queue, and only the first waits for a second probe
	} else {
		granted = p.twice(probe)
	}
	if !granted {
		limit.refusedAt = time.Now()
		return false
	}
	limit.grantedAt = time.Now()

	// A channel that has closed meanwhile may be what made the room, so they are counted again.
	counts = p.group.countChannels()
	capacity := max(limit.capacity.Load(), int64(counts.staying+more))
	limit.capacity.Store(capacity)
	if capacity > int64(limit.reached.Load().Max) {
		select {
		case limit.recheckNow <- struct{}{}:
		default:
		}
	}
	return int64(counts.consumers+reserved+1) <= capacity
}

// recheckChannelLimit runs for as long as a limit is known, and forgets it once it no longer matters.
func (g *Group) recheckChannelLimit() {
	limit := &g.channelLimit
	pause := NewBackOff(limit.firstRecheck, longestLimitRecheck)
	timer := time.NewTimer(pause.NextBackOff())
	defer timer.Stop()
	recheckNow := limit.recheckNow
	for {
		select {
		case <-timer.C:
			timer.Reset(pause.NextBackOff())
			recheckNow = limit.recheckNow
		case <-recheckNow:
			recheckNow = nil // once in each pause, or a limit that is raised too little would cost a probe for each queue
		case <-g.closed.Done():
			return
		}
		if p := g.anyConnected(); p != nil && p.twice(p.tryUnlimitedUse) {
			break
		}
	}
	limit.mu.Lock()
	defer limit.mu.Unlock()
	limit.reached.Store(nil)
	g.log.Info("the broker's limit on channels is no longer near")
}

// tryUnlimitedUse probes for all the channels that the process may use while it knows of no limit:
// a consuming and a publishing one for each queue, and a spare one for each connection. If it asked
// for fewer, the process would forget a limit only to meet it again, and lose a connection each time.
func (p *Pool) tryUnlimitedUse() (granted bool) {
	g := p.group
	g.channelLimit.mu.Lock()
	defer g.channelLimit.mu.Unlock()
	wanted := len(g.openConns())
	for _, member := range g.pools() {
		member.publisher.keepChannel() // a publisher that needed one during the probe would lose its connection
		wanted += 2 * member.countLeases()
	}
	missing := max(wanted-g.countChannels().staying, 0)
	return p.tryChannels(missing+channelMargin, (*Conn).open)
}

// twice believes a probe's refusal at once, but a grant only if it is repeated, since a stalled
// count grants everything. No channel is held in between, when another process may need one.
func (p *Pool) twice(probe func() bool) (granted bool) {
	if !probe() {
		return false
	}
	select {
	case <-time.After(channelCountStall):
		return probe()
	case <-p.ctx.Done():
		return false
	}
}

// tryChannels is one probe. With openWithinLimit for open, a refusal makes the limit known.
func (p *Pool) tryChannels(count int, open func(*Conn, channelUse) (*Channel, error)) (granted bool) {
	conn, err := p.dial(p.ctx, p.connectionName("testing the channel limit"), forJob, nil)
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

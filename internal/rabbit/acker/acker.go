// Package acker sends the acks of one channel, as few as it can.
package acker

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// An ack waits this long for others to join it.
	ackLinger = 5 * time.Millisecond
	// Behind an unfinished message it is passed over by this many flushes, in the hope of a multiple ack.
	mostPasses = 4
)

// Channel is where deliveries are settled.
type Channel interface {
	Ack(tag uint64, multiple bool) error
	Reject(tag uint64) error
	IsClosed() bool
}

type settlement uint8

const (
	unfinished settlement = iota
	acked
	rejected
)

type unsent struct {
	tag        uint64
	settlement settlement
	passes     uint8
}

// Acker settles one channel's deliveries. Each ack costs a write here and work on the
// broker, so a finished run goes as one multiple ack. That never reaches past an unfinished
// message, and those finished behind one are acked singly a moment later.
type Acker struct {
	channel Channel
	group   int // this many finished messages are worth a flush
	wake    chan struct{}
	linger  *time.Timer
	stop    chan struct{}
	stopped chan struct{}
	revoked atomic.Bool

	holding   sync.WaitGroup // settlements that finishAfter has yet to let go
	heldBack  atomic.Int32   // how many those are
	abandoned chan struct{}  // closed when those are of no more use

	mu       sync.Mutex
	open     []unsent // in tag order: every delivery that the broker has not been told about
	finished int      // of those
	fresh    int      // finished since the last flush
	flushed  time.Time
}

// New returns an acker that lets up to group acks wait for each other. The caller closes it.
func New(ch Channel, group int) *Acker {
	a := &Acker{
		channel: ch, group: group, linger: time.NewTimer(ackLinger),
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}), abandoned: make(chan struct{}),
	}
	go a.run()
	return a
}

// Revoke says that the broker has cancelled the consumer, and may have taken its messages back.
func (a *Acker) Revoke() { a.revoked.Store(true) }

// IsLost reports whether the broker may deliver the unacked messages again, so that a copy would double one.
func (a *Acker) IsLost() bool { return a.revoked.Load() || a.channel.IsClosed() }

// Expect announces a delivery. Tags come in rising order, and none is left out.
func (a *Acker) Expect(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open = append(a.open, unsent{tag: tag})
}

// Ack settles a message that its handler accepted, or of which the broker has a copy.
func (a *Acker) Ack(tag uint64) { a.finish(tag, acked) }

func (a *Acker) finish(tag uint64, how settlement) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i, _ := slices.BinarySearchFunc(a.open, tag, func(u unsent, tag uint64) int { return cmp.Compare(u.tag, tag) })
	a.open[i].settlement = how
	a.finished++
	a.fresh++
	// With none left to wait for, an ack goes at once, unless more are likely to follow.
	if a.fresh >= a.group || a.finished == len(a.open) && time.Since(a.flushed) >= ackLinger {
		select {
		case a.wake <- struct{}{}:
		default:
		}
	} else if a.finished == 1 {
		a.linger.Reset(ackLinger)
	}
}

// AckAfter is Ack for a message that must stay with the broker for a little longer.
func (a *Acker) AckAfter(delay time.Duration, tag uint64) { a.finishAfter(delay, tag, acked) }

// RejectAfter is AckAfter for a message that is left to its queue's dead-letter exchange.
func (a *Acker) RejectAfter(delay time.Duration, tag uint64) { a.finishAfter(delay, tag, rejected) }

func (a *Acker) finishAfter(delay time.Duration, tag uint64, how settlement) {
	if delay == 0 {
		a.finish(tag, how)
		return
	}
	a.heldBack.Add(1)
	a.holding.Go(func() {
		defer a.heldBack.Add(-1)
		select {
		case <-time.After(delay):
			a.finish(tag, how)
		case <-a.abandoned:
		}
	})
}

// HeldBack counts the settlements that wait out the delay of AckAfter or RejectAfter.
func (a *Acker) HeldBack() int { return int(a.heldBack.Load()) }

// Unacked counts the deliveries that take up the prefetch, including those whose ack has yet to be sent.
func (a *Acker) Unacked() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.open)
}

// Close sends what is left, each in its time. Nothing may be settled after it is called.
func (a *Acker) Close() {
	if a.IsLost() {
		close(a.abandoned)
	}
	a.holding.Wait()
	close(a.stop)
	<-a.stopped
}

func (a *Acker) run() {
	defer close(a.stopped)
	defer a.linger.Stop()
	var due []unsent
	for stopping := false; !stopping; {
		select {
		case <-a.wake:
		case <-a.linger.C:
		case <-a.stop:
			stopping = true
		}
		var runEnd uint64
		due, runEnd = a.take(due[:0], stopping || a.group == 1)
		// A write fails only with the channel, and then the broker has the messages again.
		// Rejects go before the multiple ack, which would otherwise cover them.
		for _, u := range due {
			if u.settlement == rejected {
				_ = a.channel.Reject(u.tag)
			}
		}
		if runEnd != 0 {
			_ = a.channel.Ack(runEnd, true)
		}
		for _, u := range due {
			if u.settlement == acked {
				_ = a.channel.Ack(u.tag, false)
			}
		}
	}
}

// take removes what is to be sent now: the last ack of the leading run, and the settlements
// that go singly.
func (a *Acker) take(single []unsent, all bool) (_ []unsent, runEnd uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	kept := a.open[:0]
	patience := uint8(mostPasses)
	if a.finished > a.group+a.group/2 {
		patience = 1 // they would soon take up the prefetch that requests need
	}
	a.finished = 0
	a.fresh = 0
	for _, u := range a.open {
		switch {
		case u.settlement == unfinished:
			kept = append(kept, u)
		case u.settlement == acked && len(kept) == 0:
			runEnd = u.tag
		case u.settlement == rejected || u.passes >= patience || all:
			single = append(single, u)
		default:
			u.passes++
			kept = append(kept, u)
			a.finished++
		}
	}
	if len(kept) < len(a.open) {
		a.flushed = time.Now()
	}
	a.open = kept
	if a.finished > 0 {
		a.linger.Reset(ackLinger)
	}
	return single, runEnd
}

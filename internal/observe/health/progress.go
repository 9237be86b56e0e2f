package health

import (
	"time"

	"amqp-supervisor/internal/config"
)

// One subscription that ends with nothing settled is bad luck.
const lossesToStall = 2

// Progress finds the stall that no single subscription shows: each one ends before a message is settled.
type Progress struct {
	stall   Stall
	losses  int
	first   time.Time     // when the first of those subscriptions began
	longest time.Duration // that any of them lasted
	backlog int           // at the start of the last
}

// LostSubscription has ended with nothing settled, although messages waited.
type LostSubscription struct {
	Began, Ended time.Time
	Backlog      int // ready when it began
	Cause        string
}

// Lost records a subscription that ended with nothing settled.
func (p *Progress) Lost(cfg config.Health, lost LostSubscription) {
	if p.losses == 0 {
		p.first = lost.Began
	}
	p.losses++
	p.longest = max(p.longest, lost.Ended.Sub(lost.Began))
	if p.stall.Active() && lost.Backlog < p.backlog {
		p.stall.BacklogFell = lost.Ended
	}
	p.backlog = lost.Backlog
	if p.losses >= lossesToStall && lost.Ended.Sub(p.first) >= cfg.StallAfter {
		p.stall.Condition = p.stall.Continue(lost.Ended, "each subscription ends before a message is settled; the last one by: "+lost.Cause)
	}
}

// Lasted records the age of the present subscription. Once it has clearly outlived those that were lost,
// the stall is over, even if its first job takes hours.
func (p *Progress) Lasted(cfg config.Health, age time.Duration) {
	if age > p.longest+cfg.StallAfter {
		p.Reset()
	}
}

// Reset forgets the losses, because a message was settled or something else explains why none was.
func (p *Progress) Reset() { *p = Progress{} }

// SettledAt records the time of the latest settled message.
func (p *Progress) SettledAt(at time.Time) {
	if at.After(p.first) {
		p.Reset()
	}
}

// Losses counts the subscriptions in a row that have ended with nothing settled.
func (p *Progress) Losses() int { return p.losses }

// Stall returns the stall in force, if any.
func (p *Progress) Stall() Stall { return p.stall }

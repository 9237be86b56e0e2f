package topology

import (
	"cmp"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/errtext"
)

// A round goes over a plan's wait and dead queues. It leaves out a wait queue that nobody is known
// to have made: asking about a missing queue costs a channel, and an error in the broker's log.

// Use is what copies have shown of a wait or dead queue. The zero value says only that it may have grown.
type Use struct {
	Arguments amqp.Table // with which it was made or found
	Refused   bool
	Vanished  time.Time // when a copy found it gone, which has been mended since
}

// NoteUse has the next round count a queue, and every round keep it in being.
func (f *Found) NoteUse(name string, use Use) {
	side := f.Sides[name]
	side.needed, side.recounts = true, max(side.recounts, 1)
	if use.Arguments != nil {
		side.Arguments, side.asserted = use.Arguments, true
	}
	side.asserted = side.asserted && !use.Refused
	side.noteVanished(use.Vanished)
	f.Sides[name] = side
}

// ScheduleRecount has the next two rounds count a queue, since the broker's count may trail what was done to it.
func (f *Found) ScheduleRecount(name string) {
	side := f.Sides[name]
	side.recounts = 2
	f.Sides[name] = side
}

// Seek has the next round ask whether a wait queue exists.
func (f *Found) Seek(name string) {
	side := f.Sides[name]
	side.sought = true
	f.Sides[name] = side
}

// NeedsRecount reports whether Recount has anything to ask.
func (f *Found) NeedsRecount() bool {
	for _, side := range f.Sides {
		if side.isDue() {
			return true
		}
	}
	return false
}

func (s *Side) isDue() bool { return s.sought || s.recounts > 0 }

// Recount is a round of only those queues whose counts may have moved.
func (p *Plan) Recount(ch Declarer, f *Found) error { return p.round(ch, f, false) }

func (p *Plan) round(ch Declarer, f *Found, whole bool) error {
	planned := p.SideQueues()
	maps.DeleteFunc(f.Sides, func(name string, _ Side) bool {
		return !slices.ContainsFunc(planned, func(q Queue) bool { return q.Name == name })
	})
	var depths Depths
	var refusal error
	for _, q := range planned {
		side := f.Sides[q.Name]
		// Where the broker cannot safely be asked whether a queue exists, it is made at once.
		canSeek := ch.CanRefuse(q.Name)
		wanted := q.role == deadRole || side.needed || q.role == waitRole && !canSeek
		isKnown := side.Arguments != nil || side.Refusal != nil
		if q.IsFallback() {
			if err := f.countFallback(ch, q, whole); err != nil {
				return err
			}
			side = f.Sides[q.Name]
		} else if side.isDue() || whole && (wanted || isKnown) {
			if err := p.visit(ch, f, q, wanted || !canSeek); err != nil {
				return err
			}
			// A wait queue for high priorities is never made without the ordinary one.
			if side.sought && q.role == waitRole && canSeek && f.Sides[q.Name].Arguments != nil {
				p.seekHighWait(f, q)
			}
			side = f.Sides[q.Name]
		}
		if q.isDead() {
			depths.Dead = side.ready
		} else {
			depths.Waiting += side.ready
		}
		if q.role != highWaitRole {
			refusal = cmp.Or(refusal, side.Refusal)
		}
	}
	f.Depths, f.sides = depths, refusal
	return nil
}

// countFallback only asks, since the queue may be someone else's. While it is missing, it is asked
// about once, and again when a letter or a dead command has been for it.
func (f *Found) countFallback(ch Declarer, q Queue, whole bool) error {
	side, askedBefore := f.Sides[q.Name]
	if !ch.CanRefuse(q.Name) || askedBefore && !side.isDue() && (!whole || !side.asserted) {
		return nil
	}
	counts, err := ch.Inspect(q.Name)
	if err != nil && !pool.IsRefusal(err) {
		return err
	}
	side.sought = false
	side.asserted = err == nil
	side.count(counts, true)
	f.Sides[q.Name] = side
	return nil
}

func (p *Plan) seekHighWait(f *Found, ordinary Queue) {
	if name := ordinary.Name + highSuffix; slices.ContainsFunc(p.HighWaits, func(q Queue) bool { return q.Name == name }) {
		f.Seek(name)
	}
}

// visit returns an error only where the queue cannot be consumed.
func (p *Plan) visit(ch Declarer, f *Found, q Queue, wanted bool) error {
	side := f.Sides[q.Name]
	counts, err := side.apply(ch, q, wanted)
	kind := "wait queue"
	if q.role == deadRole {
		kind = "dead queue"
	}
	err = explain(err, kind, q.Name, sideHints)
	if err != nil && !pool.IsRefusal(err) {
		return err
	}
	side.sought, side.Refusal = false, err
	side.count(counts, q.role == deadRole)
	f.Sides[q.Name] = side
	// A limit on queues needs no change of config, and the queue itself is there.
	if f.Consumed || errtext.IsQueueLimit(err) {
		return nil
	}
	return err
}

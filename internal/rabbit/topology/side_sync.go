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

// A sync goes over a plan's wait and dead queues: it counts them, and makes those that are needed and
// missing. It leaves out a wait queue that nobody is known to have made, since asking about a missing
// queue costs a channel, and an error in the broker's log.

// Use is what publishing to it has shown of a wait or dead queue. The zero value says only that it may have grown.
type Use struct {
	Arguments amqp.Table // with which it was made or found
	Refused   bool
	Vanished  time.Time // when a copy found it gone, which has been mended since
}

// NoteUse has the next sync count a queue, and every sync make it again if it is missing.
func (f *Found) NoteUse(name string, use Use) {
	side := f.Sides[name]
	side.used = true
	side.recounts = max(side.recounts, 1)
	if use.Arguments != nil {
		side.Arguments = use.Arguments
		side.verified = true
	}
	if use.Refused {
		side.verified = false
	}
	side.noteVanished(use.Vanished)
	f.Sides[name] = side
}

// ScheduleRecount has the next two syncs count a queue, since the broker's count may trail what was done to it.
func (f *Found) ScheduleRecount(name string) {
	side := f.Sides[name]
	side.recounts = 2
	f.Sides[name] = side
}

// ScheduleLookup has the next sync ask whether a wait queue exists.
func (f *Found) ScheduleLookup(name string) {
	side := f.Sides[name]
	side.mayExist = true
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

func (s *Side) isDue() bool { return s.mayExist || s.recounts > 0 }

// Recount is a sync of only those queues whose counts may have moved.
func (p *Plan) Recount(ch Declarer, f *Found) error { return p.syncSides(ch, f, false) }

// syncSides goes over all side queues in use or, unless whole, only those that are due.
func (p *Plan) syncSides(ch Declarer, f *Found, whole bool) error {
	planned := p.SideQueues()
	maps.DeleteFunc(f.Sides, func(name string, _ Side) bool { return !hasName(planned, name) && !hasName(p.Lanes, name) })
	var depths Depths
	var refusal error
	for _, q := range planned {
		if q.role == laneRole {
			continue
		}
		sync := p.syncSide
		if q.IsFallback() {
			sync = countFallback
		}
		if err := sync(ch, f, q, whole); err != nil {
			return err
		}
		side := f.Sides[q.Name]
		if q.isDead() {
			depths.Dead = side.ready
		} else {
			depths.Waiting += side.ready
		}
		if q.role != highWaitRole {
			refusal = cmp.Or(refusal, side.Refusal)
		}
	}
	var err error
	if depths.SetAside, err = p.syncLanes(ch, f, whole); err != nil {
		return err
	}
	f.Depths = depths
	f.sideRefusal = refusal
	return nil
}

// syncSide returns an error only where the plan's queue cannot be consumed.
func (p *Plan) syncSide(ch Declarer, f *Found, q Queue, whole bool) error {
	side := f.Sides[q.Name]
	// Where the broker cannot safely be asked whether a queue exists, it is made at once.
	canAsk := ch.CanRefuse(q.Name)
	wanted := q.role == deadRole || side.used || q.role == waitRole && !canAsk
	isInUse := wanted || side.Arguments != nil || side.Refusal != nil
	if isDue := side.isDue() || whole && isInUse; !isDue {
		return nil
	}

	counts, err := side.apply(ch, q, wanted || !canAsk)
	kind := "wait queue"
	if q.role == deadRole {
		kind = "dead queue"
	}
	err = explain(err, kind, q.Name, sideHints)
	if err != nil && !pool.IsRefusal(err) {
		return err
	}
	wasSought := side.mayExist
	side.mayExist = false
	side.Refusal = err
	side.count(counts, q.role == deadRole)
	if q.role != deadRole && counts.Consumers > 0 {
		side.recounts = 2 // a retry command holds messages that it will put back
	}
	f.Sides[q.Name] = side
	// A refusal stops only a first start. A limit on queues does not even then: it needs no change
	// of config, and the consumed queue is there.
	if err != nil && !f.Consumed && !errtext.IsQueueLimit(err) {
		return err
	}

	// Whoever made this wait queue may have made the one for high priorities too.
	high := q.Name + highSuffix
	if wasSought && canAsk && side.Arguments != nil && hasName(p.HighWaits, high) {
		f.ScheduleLookup(high)
	}
	return nil
}

// countFallback never declares, since a queue of that name may be someone else's. While it is missing,
// it is asked about once, and again when a letter or a dead command has been for it.
func countFallback(ch Declarer, f *Found, q Queue, whole bool) error {
	side, askedBefore := f.Sides[q.Name]
	isDue := !askedBefore || side.isDue() || whole && side.verified
	if !isDue || !ch.CanRefuse(q.Name) {
		return nil
	}
	counts, err := ch.Inspect(q.Name)
	if err != nil && !pool.IsRefusal(err) {
		return err
	}
	side.mayExist = false
	side.verified = err == nil
	side.count(counts, true)
	f.Sides[q.Name] = side
	return nil
}

func hasName(queues []Queue, name string) bool {
	return slices.ContainsFunc(queues, func(q Queue) bool { return q.Name == name })
}

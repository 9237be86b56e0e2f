package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	mathrand "math/rand/v2"
	"strconv"
	"time"

	"amqp-supervisor/internal/rabbit/stored"

	amqp "github.com/rabbitmq/amqp091-go"
)

// letter is a dead letter in hand.
type letter struct {
	*stored.Letter
	number uint64 // among the deliveries of its lap
}

// inHand is about what a letter of that size takes of memory once it is decoded.
func inHand(size int) int { return size + 2<<10 }

// visitor is given each of the queue's letters once, in the order in which the broker has them.
type visitor interface {
	// visit must lead to lap.keep or lap.remove for the letter, at the latest in end.
	visit(context.Context, *lap, letter) error
	// end is told whether the lap has seen every letter.
	end(ctx context.Context, p *lap, whole bool) error
}

// lap is one pass over the letters that were in the dead queue when it began.
type lap struct {
	*keeper
	visitor visitor
	stopped bool
	began   time.Time

	seen, total int
	repeats     int // how many of its own copies it has met since the last other letter
	lastPlace   int64
	stamps      map[stamp]struct{} // nil if there is no memory to tell letters apart
	ids         map[uint64]int     // by hash, how many letters have asked for each
}

// errCrowded means that another reader began at the same moment.
var errCrowded = errors.New("two readers")

var errOvertaken = errors.New("a look cannot reach the letters of priority 0, which the broker keeps behind its own copies; " +
	"none was lost; have broker.management.url show that the dead queue has no delivery limit")

// After a long lap a job lets go for this long, so that others get a turn and new letters can be counted.
const breathingTime = 3 * time.Second

// lap waits until the dead queue has no consumer, and then reads it.
func (j *job) lap(ctx context.Context, v visitor) error {
	if j.lapTook >= longestActing {
		if err := sleep(ctx, breathingTime); err != nil {
			return err
		}
	}
	defer func(began time.Time) { j.lapTook = time.Since(began) }(time.Now())
	counting, err := j.countsReturns()
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(busyAfter); time.Now().Before(deadline); {
		if err := j.tryLap(ctx, v, counting); !errors.Is(err, errCrowded) {
			return err
		}
		if err := j.waitFor(ctx, otherReader, 20*time.Millisecond+mathrand.N(200*time.Millisecond)); err != nil {
			return err
		}
	}
	return ErrBusy
}

func (j *job) tryLap(ctx context.Context, v visitor, counting bool) error {
	ch, err := j.conn.OpenChannel()
	if err != nil {
		return err
	}
	p := &lap{
		keeper: newKeeper(j, ch, counting), visitor: v, began: time.Now(),
		stamps: map[stamp]struct{}{}, ids: map[uint64]int{},
	}
	defer p.close()
	for id := range j.spent {
		p.ids[id] = 1
	}
	counts, err := ch.Inspect(p.queue)
	switch {
	case err != nil && !j.isNotMadeYet(err):
		return err
	case counts.Consumers > 0:
		return errCrowded
	case counts.Ready == 0:
		return cmp.Or(v.end(ctx, p, true), ctx.Err())
	}
	if err := j.room.lap.cover((counts.Ready + len(j.spent)) * lapCost); err != nil {
		if !j.dropsAll {
			return fmt.Errorf("the dead queue has %d letters, so %w; raise the limit, or drop them all", counts.Ready, err)
		}
		p.stamps = nil
	}
	if err := p.checkKeeping(counts.Ready); err != nil {
		return err
	}
	if counting || j.removes {
		p.spread(counts.Ready)
	}
	return p.run(ctx)
}

func (p *lap) run(ctx context.Context) error {
	if _, err := p.ask(1); err != nil {
		return err
	}
	portion, _, err := p.receive()
	if err != nil {
		return err
	}
	counts, err := p.ch.Inspect(p.queue)
	if err != nil {
		return err
	}
	if counts.Consumers > 1 {
		for i := range portion {
			d, unread := p.load(portion[i])
			if unread != nil {
				return unread
			}
			err = cmp.Or(err, p.keep(p.decode(d)))
		}
		return cmp.Or(err, p.finish(false), errCrowded)
	}
	p.total = len(portion) + counts.Ready
	whole, err := p.readAll(ctx, portion)
	if err == nil {
		err = p.visitor.end(ctx, p, whole)
	}
	if err == nil {
		err = p.finish(whole)
	}
	if err == nil && p.overfull {
		return errOverfull
	}
	if err == nil && !whole && p.isCircling() {
		return errOvertaken
	}
	return cmp.Or(err, ctx.Err())
}

// readAll asks for each portion before it works on the one before, and never for more than is left to see,
// but for its own copies where those are in the way.
func (p *lap) readAll(ctx context.Context, portion []amqp.Delivery) (whole bool, err error) {
	for {
		goesOn, asked := p.goesOn(ctx), 0
		left := p.total - p.seen - len(portion) + min(p.repeats, p.copies)
		if goesOn && left > 0 && p.seen < p.total {
			if asked, err = p.ask(left); err != nil {
				return false, err
			}
		}
		if err := p.work(ctx, portion, asked); err != nil {
			return false, err
		}
		portion = nil
		switch {
		case asked > 0:
			var dry bool
			if portion, dry, err = p.receive(); err != nil {
				return false, err
			}
			if dry {
				return true, p.work(ctx, portion, 0)
			}
		case p.seen >= p.total:
			return true, nil
		case !goesOn:
			return false, nil
		}
	}
}

func (p *lap) goesOn(ctx context.Context) bool {
	switch {
	case p.overfull, p.isCircling(), p.job.service.hurrying.Load():
		return false
	case p.rotates() && p.repeats == 0:
		return true // even if nobody waits for it any more, so as to leave the letters in the order in which it found them
	default:
		return ctx.Err() == nil && !p.stopped
	}
}

// isCircling reports whether the lap has met each of its copies twice, and nothing else in between.
func (p *lap) isCircling() bool {
	return p.repeats > 2*(p.copies+len(p.aside)+len(p.outbox.pending)+p.returned)
}

func (p *lap) work(ctx context.Context, portion []amqp.Delivery, asked int) error {
	metOwnCopy := false
	for i := range portion {
		d, err := p.load(portion[i])
		if err != nil {
			return err
		}
		p.noteDisorder(d)
		l := p.decode(d)
		if p.isOwnCopy(l) {
			metOwnCopy = true
			p.repeats++
			if err := p.keepAgain(l); err != nil {
				return err
			}
			continue
		}
		p.repeats = 0
		switch {
		case isCanary(d), p.isDouble(l):
			p.seen++
			p.ack(l)
		case l.Foreign:
			p.seen++
			err = p.keep(l)
		default:
			// A letter of high priority that has just come is served ahead of those that were counted.
			if l.Priority == 0 || !l.Stamped || l.Place < p.began.UnixNano() {
				p.seen++
			}
			p.identify(l)
			err = p.visitor.visit(ctx, p, l)
		}
		if err != nil {
			return err
		}
	}
	p.job.progress.update(func(now *Progress) { now.Read, now.Of = p.seen, p.total })
	switch {
	case metOwnCopy:
		return p.recount(asked)
	case p.seen <= 1:
		return p.drain() // a full queue then shows before many letters are in hand
	default:
		return p.acks.flush()
	}
}

// recount ends the lap where letters have gone meanwhile, as by a purge or an expiry, and only its own copies are left.
func (p *lap) recount(asked int) error {
	if err := p.drain(); err != nil {
		return err
	}
	counts, err := p.ch.Inspect(p.queue)
	if counts.Ready+asked <= p.copies {
		p.total = p.seen
	}
	return err
}

func (p *lap) decode(d *amqp.Delivery) letter {
	read := stored.FromDeadLetter
	if p.shared {
		read = stored.FromRejected
	}
	l := letter{read(p.job.queue.Name, d), d.DeliveryTag}
	if !l.Stamped {
		// It sorts after the stamped letters of its second, which were ahead of it when they got theirs.
		p.lastPlace = max(p.lastPlace+1, time.Now().UnixNano())
		l.Place = p.lastPlace
	}
	return l
}

// stamp tells a letter from any other. It takes in the message, since a publisher may have copied the headers of a letter.
type stamp struct {
	place int64
	rest  uint64
}

var stampSeed = maphash.MakeSeed()

// isDouble recognises a letter that a crash has left twice, as the original and as its renewal.
func (p *lap) isDouble(l letter) bool {
	if !l.Stamped || l.Foreign || p.stamps == nil {
		return false
	}
	own := stamp{l.Place, maphash.Bytes(stampSeed, l.Body) ^ maphash.Comparable(stampSeed, [...]string{l.ID, l.MessageID, l.RoutingKey})}
	_, double := p.stamps[own]
	p.stamps[own] = struct{}{}
	return double
}

// identify numbers the ids of letters that are the same in every byte.
func (p *lap) identify(l letter) {
	if p.stamps == nil {
		return
	}
	for wanted := l.ID; p.ids[hashOf(l.ID)] > 0; {
		p.ids[hashOf(wanted)]++
		l.ID = wanted + "-" + strconv.Itoa(p.ids[hashOf(wanted)])
	}
	p.ids[hashOf(l.ID)] = 1
}

func hashOf(id string) uint64 { return maphash.String(stampSeed, id) }

// finish puts back what was set aside, and acks all that is due.
func (p *lap) finish(whole bool) error {
	if err := p.drain(); err != nil {
		return err
	}
	if p.shared && !p.overflowed && len(p.aside) > 0 {
		if err := p.flyCanary(); err != nil {
			return err
		}
	}
	if err := p.keepLast(); err != nil {
		return err
	}
	if !whole && !p.overfull && p.repeats == 0 {
		p.leaveSign()
	}
	// A classic queue takes back unharmed what the acks make it send, so its consumer stays until the channel closes.
	return p.flushAll(p.counting)
}

// remove takes a letter out of the dead queue for good.
func (p *lap) remove(l letter) {
	p.ack(l)
	if !l.Stamped && p.stamps != nil {
		p.job.spent[hashOf(l.ID)] = true
	}
	p.job.progress.handled()
}

// stop says that the visitor needs no more letters. It may still be given some.
func (p *lap) stop() { p.stopped = true }

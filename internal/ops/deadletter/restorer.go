package deadletter

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// A returned letter must survive this many more returns, by crashes or by other tools.
	spareReturns = 2
	// Where a letter cannot be copied and no policy can be seen, the delivery limit is taken to be this.
	assumedDeliveryLimit = 2
)

var errOverfull = errors.New("the dead queue is past its length limit, so a look cannot copy its letters, " +
	"and returning them again could lose them; lift the limit, replay or drop them all, " +
	"or have broker.management.url show that it has no delivery limit")

// restorer puts back the letters that are to stay. Returning a letter counts toward a quorum queue's
// delivery limit, which a policy may set without AMQP showing it. So a letter is returned only where
// that is known to be safe. Otherwise it is swapped for a confirmed copy, whose count is 0.
type restorer struct {
	*reader
	job    *job
	window *publishWindow
	name   string // marks this scan's copies

	countsReturns bool  // the queue may have a delivery limit
	isOwners      bool  // the queue is someone else's, and may have other queues' letters
	safeReturns   int64 // how many a letter is known to survive

	held        []letter // in memory until the end of the scan
	heldBytes   int
	heldTooMany bool // an owner's queue has more letters than can be held for probeDeliveryLimit
	// fallback, if set, is the replay that takes the stranded letters: those that can be neither copied nor held.
	fallback *action
	stranded []letter
	overfull bool // the scan must end, before it takes more letters that cannot be copied

	copies   int // of this scan's, in the queue
	returned int
}

func newRestorer(j *job, ch channel, countsReturns bool) *restorer {
	return &restorer{
		reader:        newReader(j.conn, ch, j.queue.DeadQueue(), j.memory),
		job:           j,
		window:        j.newPublishWindow(ch),
		name:          rand.Text()[:10],
		countsReturns: countsReturns,
		isOwners:      !j.queue.HasDeadQueue(),
		safeReturns:   j.traits.DeadDeliveryLimit,
		fallback:      j.replayOfAll,
	}
}

// copiesLetters reports whether letters may go back as copies, at the end of the queue.
func (r *restorer) copiesLetters() bool { return r.countsReturns && r.job.cannotPublish == nil }

// checkRestorable refuses a scan that could put letters back neither way.
func (r *restorer) checkRestorable(letters int) error {
	j := r.job
	maxLength := j.traits.DeadMaxLength
	switch {
	case !r.countsReturns, j.emptiesQueue, r.safeReturns >= topology.OutOfReach:
		return nil
	case j.cannotPublish != nil:
		return fmt.Errorf("a look has to copy the letters, since the dead queue may have a delivery limit (broker.management.url would show), and %w",
			j.cannotPublish)
	// A quorum queue takes a few more than its limit.
	case maxLength > 0 && int64(letters) > maxLength+maxLength/5+1:
		return errOverfull
	case j.dead.overfull:
		taken, err := r.publishProbe()
		j.dead.overfull = !taken
		if !taken {
			return cmp.Or(err, errOverfull)
		}
	}
	return nil
}

// mayReturn reports whether a letter goes back by a return, and not by a copy.
func (r *restorer) mayReturn(l letter) bool {
	if !r.copiesLetters() {
		return true
	}
	// An owner's letters are changed as little as can be. But returns scramble a quorum queue, so
	// each of ours is copied once, to store its place.
	return r.isOwners && (l.Foreign || l.Stamped) && l.Returns+1+spareReturns <= r.safeReturns
}

// keep puts a letter back, now or at the end of the scan.
func (r *restorer) keep(l letter) error {
	switch {
	case r.mayReturn(l):
		r.leaveUnacked(l)
	case r.isOwners && !r.heldTooMany:
		// probeDeliveryLimit may yet show a return to be safe, but only if every letter is held.
		if !r.tryHold(l) {
			return r.stopHoldingAll(l)
		}
	case l.Priority != 0 && r.tryHold(l):
		// Its copy would go ahead of the letters that are still to be read.
	default:
		return r.copyNow(l, stored.WithoutPriority(l.Replacement(r.name)))
	}
	return nil
}

func (r *restorer) stopHoldingAll(latest letter) error {
	r.heldTooMany = true
	for _, l := range append(r.takeHeld(), latest) {
		if err := r.keep(l); err != nil {
			return err
		}
	}
	return nil
}

// keepOwnCopy is keep for a copy that this scan has made. On RabbitMQ 4.3 that may have overtaken
// letters of a low priority, as its own copy would again. So it is held, or else given the lowest priority.
func (r *restorer) keepOwnCopy(l letter) error {
	r.copies--
	switch {
	case r.mayReturn(l):
		r.leaveUnacked(l)
	case !r.tryHold(l):
		return r.copyNow(l, stored.WithLowestPriority(l.Replacement(r.name)))
	}
	return nil
}

// swap publishes a letter's replacement, and acks the letter once the broker has confirmed that.
func (r *restorer) swap(l letter, replacement amqp.Publishing, onRefusal func(error)) error {
	return r.window.publish(r.queue, replacement, func(refusal error) {
		if refusal != nil {
			onRefusal(refusal)
			return
		}
		r.copies++
		r.ack(l.handle)
	})
}

// copyNow holds a letter whose copy is refused, since a full queue may have room by the end of the scan.
func (r *restorer) copyNow(l letter, replacement amqp.Publishing) error {
	return r.swap(l, replacement, func(refusal error) {
		if errors.Is(refusal, pool.ErrNacked) && l.Returns >= r.mostReturns() && r.fallback == nil {
			r.overfull = true
		}
		r.keepWithoutPublishing(l)
	})
}

// keepWithoutPublishing is keep for a callback of the publish window.
func (r *restorer) keepWithoutPublishing(l letter) {
	if !r.tryHold(l) {
		r.lastResort(l)
	}
}

// lastResort is for a letter that can be neither copied nor held.
func (r *restorer) lastResort(l letter) {
	if r.fallback != nil {
		r.stranded = append(r.stranded, l)
		return
	}
	r.leaveUnacked(l)
	if r.countsReturns && l.Returns+1 >= r.mostReturns() {
		r.job.dead.overfull = true
	}
}

// mostReturns is how often a letter may be returned where there is no other way.
func (r *restorer) mostReturns() int64 { return cmp.Or(r.safeReturns, assumedDeliveryLimit) }

// leaveUnacked has a letter return when its channel closes. Its body may not be used any more.
func (r *restorer) leaveUnacked(l letter) {
	r.returned++
	r.freeBody(l.handle)
}

// tryHold holds a letter if there is memory for it. The first is held whatever its size.
func (r *restorer) tryHold(l letter) bool {
	bytes := r.heldBytes + decodedSize(l.Size)
	if len(r.held) > 0 && (bytes > r.memory.mostHeld || r.memory.held.cover(bytes) != nil) {
		return false
	}
	r.hold(l)
	return true
}

func (r *restorer) hold(l letter) {
	r.held = append(r.held, l)
	r.heldBytes += decodedSize(l.Size)
}

func (r *restorer) takeHeld() []letter {
	held := r.held
	r.held = nil
	r.heldBytes = 0
	return held
}

// restoreHeld puts back the held letters, with their priorities.
func (r *restorer) restoreHeld() error {
	held := r.takeHeld()
	if !r.isOwners {
		// Where a full queue takes only some copies, the letters nearest to a delivery limit need them most.
		slices.SortStableFunc(held, func(a, b letter) int { return cmp.Compare(b.Returns, a.Returns) })
	}
	for _, l := range held {
		if r.mayReturn(l) {
			r.leaveUnacked(l)
			continue
		}
		replacement := l.Replacement(r.name)
		if r.conn.CheckHeaders(&replacement) != nil {
			replacement = l.Replacement("") // its headers leave no room for ours
		}
		if err := r.swap(l, replacement, func(error) { r.lastResort(l) }); err != nil {
			return err
		}
	}
	return r.window.drain()
}

// How long a quorum queue gets to take back the letters of a closed channel.
const returnPatience = 5 * time.Second

// close returns the unacked letters, and waits until the queue has them.
func (r *restorer) close() {
	r.reader.close()
	if r.returned > 0 && r.countsReturns && !r.awaitReady(r.returned+r.copies, returnPatience) {
		r.job.returnsAreLate = true
	}
}

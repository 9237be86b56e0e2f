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
	unseenLimit = 2
)

// keeper puts back the letters that are to stay. Returning a letter counts toward a quorum queue's
// delivery limit, which a policy may set without AMQP showing it. So a letter is returned only where
// that is known to be safe, and is otherwise renewed: swapped for a confirmed copy, whose count is 0.
type keeper struct {
	*reader
	job    *job
	outbox *outbox
	name   string // marks this lap's copies

	counting bool // the queue may have a delivery limit
	shared   bool // it is someone else's
	canCopy  bool
	survives int64 // returns, as far as is known

	aside      []letter
	asideBytes int
	overflowed bool
	overfull   bool // the lap must end, before it takes more letters that cannot be copied
	disorder
	copies   int // of this lap's, in the queue
	returned int
}

func newKeeper(j *job, ch channel, counting bool) *keeper {
	r := newReader(j.conn, ch, j.queue.DeadQueue(), j.room)
	return &keeper{
		reader: r, job: j, outbox: &outbox{ch: ch, settled: r.acks.flush, mostBytes: j.room.unconfirmed}, name: rand.Text()[:10],
		counting: counting, shared: !j.queue.HasDeadQueue(), canCopy: j.cannotPublish == nil, survives: j.traits.DeadSurvives,
	}
}

var errOverfull = errors.New("the dead queue is past its length limit, so a look cannot copy its letters, and returning them again could lose them; " +
	"lift the limit, replay or drop them all, or have broker.management.url show that it has no delivery limit")

// checkKeeping refuses a lap that could put letters back neither way.
func (k *keeper) checkKeeping(letters int) error {
	j := k.job
	switch longest := j.traits.DeadMaxLength; {
	case !k.counting, j.keepsNone, k.survives >= topology.OutOfReach:
		return nil
	case !k.canCopy:
		return fmt.Errorf("a look has to copy the letters, since the dead queue may have a delivery limit (broker.management.url would show), and %w", j.cannotPublish)
	// A quorum queue takes a few more than its limit.
	case longest > 0 && int64(letters) > longest+longest/5+1:
		return errOverfull
	case j.dead.overfull:
		taken, err := k.sendCanary()
		if j.dead.overfull = !taken; !taken {
			return cmp.Or(err, errOverfull)
		}
	}
	return nil
}

type way uint8

const (
	byReturn  way = iota
	byRenewal     // at once
	atTheEnd      // it is set aside, and keepLast decides
)

// wayBack decides how a letter goes back. The first case that applies holds.
func (k *keeper) wayBack(l letter, ending bool) way {
	switch {
	case !k.counting, !k.canCopy:
		return byReturn
	// Returns scramble a quorum queue, so only a stamp keeps the order of its letters.
	case k.shared && (l.Foreign || l.Stamped) && l.Returns+1+spareReturns <= k.survives:
		return byReturn
	case ending:
		return byRenewal
	// The canary may yet show a return to be safe.
	case k.shared && !k.overflowed:
		return atTheEnd
	// Its copy would go ahead of the letters that are still to be read.
	case l.Priority != 0 && k.hasRoomFor(l):
		return atTheEnd
	default:
		return byRenewal
	}
}

func (k *keeper) keep(l letter) error {
	switch k.wayBack(l, false) {
	case byReturn:
		k.giveBack(l)
		return nil
	case atTheEnd:
		if k.hasRoomFor(l) {
			k.setAside(l)
			return nil
		}
		k.overflowed = true
		aside := append(k.takeAside(), l)
		for _, l := range aside {
			if err := k.keep(l); err != nil {
				return err
			}
		}
		return nil
	default:
		return k.renew(l, stored.WithoutPriority(l.Renewal(k.mark())))
	}
}

func (k *keeper) renew(l letter, renewal amqp.Publishing) error {
	return k.outbox.send(k.queue, renewal, func(refusal error) {
		if k.noteRenewal(l, refusal) != nil {
			k.overfull = k.overfull || errors.Is(refusal, pool.ErrNacked) && l.Returns >= k.mostReturns()
			k.keepLater(l) // a full queue may have room by the end
		}
	})
}

// keepLater is keep for where nothing may be published just now. With no room to set the letter aside, it has to be returned.
func (k *keeper) keepLater(l letter) {
	if k.hasRoomFor(l) {
		k.setAside(l)
	} else {
		k.returnUnwillingly(l)
	}
}

// giveBack leaves a letter unacked, to return when its channel closes. Its body may not be used any more.
func (k *keeper) giveBack(l letter) {
	k.returned++
	k.freeBody(l.number)
}

// mostReturns is how often a letter may be returned where there is no other way.
func (k *keeper) mostReturns() int64 { return cmp.Or(k.survives, unseenLimit) }

func (k *keeper) returnUnwillingly(l letter) {
	k.giveBack(l)
	k.job.dead.overfull = k.job.dead.overfull || k.counting && l.Returns+1 >= k.mostReturns()
}

// keepAgain is keep for a copy that this lap has made. That may have overtaken letters of a low
// priority, as it would again, so it is held back or else given the lowest priority.
func (k *keeper) keepAgain(l letter) error {
	k.copies--
	switch {
	case k.wayBack(l, false) == byReturn:
		return k.keep(l)
	case k.hasRoomFor(l):
		k.setAside(l)
		return nil
	default:
		return k.renew(l, stored.WithLowestPriority(l.Renewal(k.mark())))
	}
}

func (k *keeper) noteRenewal(l letter, refusal error) error {
	if refusal == nil {
		k.copies++
		k.ack(l)
		if l.Stamped && !l.Foreign {
			k.lastRenewed = l.number
		}
	}
	return refusal
}

func (k *keeper) hasRoomFor(l letter) bool {
	room, bytes := k.job.room, k.asideBytes+inHand(l.Size)
	return len(k.aside) == 0 || bytes <= room.held && room.aside.cover(bytes) == nil
}

func (k *keeper) setAside(l letter) {
	k.aside, k.asideBytes = append(k.aside, l), k.asideBytes+inHand(l.Size)
	k.markDisorder()
}

func (k *keeper) takeAside() (aside []letter) {
	aside, k.aside, k.asideBytes = k.aside, nil, 0
	return aside
}

// rotates reports whether letters go back at the end of the queue.
func (k *keeper) rotates() bool { return k.counting && k.canCopy }

func (k *keeper) drain() error { return k.outbox.drain() }

// keepLast puts back what was set aside.
func (k *keeper) keepLast() error {
	aside := k.takeAside()
	if !k.shared {
		// Where a full queue takes only some, those nearest a limit need it most.
		slices.SortStableFunc(aside, func(a, b letter) int { return cmp.Compare(b.Returns, a.Returns) })
	}
	for _, l := range aside {
		if k.wayBack(l, true) == byReturn {
			k.giveBack(l)
			continue
		}
		renewal := l.Renewal(k.mark())
		if k.conn.CheckHeaders(&renewal) != nil {
			renewal = l.Renewal("")
		}
		err := k.outbox.send(k.queue, renewal, func(refusal error) {
			if k.noteRenewal(l, refusal) != nil {
				k.returnUnwillingly(l)
			}
		})
		if err != nil {
			return err
		}
	}
	return k.drain()
}

// close returns the unacked letters. It then lets the next lap see them all: a quorum queue takes
// them back only after the close has been answered.
func (k *keeper) close() {
	for _, ch := range k.acks.channels {
		ch.Close()
	}
	k.freeBodies()
	if k.returned == 0 || !k.counting {
		return
	}
	for range 100 {
		if counts, err := k.conn.Inspect(k.queue); err != nil || counts.Ready >= k.returned+k.copies {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

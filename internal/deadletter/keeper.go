package deadletter

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/topology"
)

const (
	// A returned letter must survive this many more returns, by crashes or by other tools.
	spareReturns = 2
	// The keeper sets aside letters up to this size in all.
	maxAsideBytes = 32 << 20
)

// keeper puts back the letters that are to stay. Returning a letter counts toward a quorum queue's
// delivery limit, which a policy may set without AMQP showing it. So a letter is returned only where
// that is known to be safe, and is otherwise renewed: swapped for a confirmed copy, whose count is 0.
type keeper struct {
	*reader
	outbox *outbox
	name   string // marks this lap's copies

	counting bool // the queue may have a delivery limit
	shared   bool // it is someone else's
	canCopy  bool
	survives int64 // returns, as far as is known

	aside       []letter
	asideBytes  int
	overflowed  bool
	disordered  bool
	lastRenewed uint64 // a tag
	copies      int    // of this lap's, in the queue
	returned    int
}

func newKeeper(j *job, ch *pool.Pipeline, counting bool) *keeper {
	r := newReader(j.conn, ch, j.queue.DeadQueue(), counting || j.removes)
	return &keeper{
		reader: r, outbox: &outbox{ch: ch, settled: r.acks.flush}, name: rand.Text()[:10],
		counting: counting, shared: !j.queue.HasDeadQueue(), canCopy: j.cannotPublish == nil, survives: j.traits.DeadSurvives,
	}
}

// checkKeeping refuses a lap that could put letters back neither way.
func (j *job) checkKeeping() error {
	if j.cannotPublish == nil || j.traits.DeadSurvives >= topology.OutOfReach {
		return nil
	}
	return fmt.Errorf("a look has to copy the letters, since the dead queue may have a delivery limit (broker.management.url would show), and %w", j.cannotPublish)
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
	case l.Priority != 0 && !k.overflowed:
		return atTheEnd
	default:
		return byRenewal
	}
}

func (k *keeper) keep(l letter) error {
	switch k.wayBack(l, false) {
	case byReturn:
		k.returned++
		return nil
	case atTheEnd:
		if k.setAside(l) {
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
		return k.outbox.send(k.queue, message.WithoutPriority(l.Renewal(k.name)), func(refusal error) {
			if k.noteRenewal(l, refusal) != nil {
				k.keepLater(l) // a full queue may have room by the end
			}
		})
	}
}

// keepLater is keep for where nothing may be published just now.
func (k *keeper) keepLater(l letter) {
	if !k.setAside(l) {
		k.returned++
	}
}

// keepAgain is keep for a copy that this lap has made.
func (k *keeper) keepAgain(l letter) error {
	k.copies--
	return k.keep(l)
}

func (k *keeper) noteRenewal(l letter, refusal error) error {
	if refusal == nil {
		k.copies, k.lastRenewed = k.copies+1, l.tag
		k.acks.ack(l.tag)
	}
	return refusal
}

func (k *keeper) setAside(l letter) (fits bool) {
	if len(k.aside) > 0 && k.asideBytes+inHand(l.Size) > maxAsideBytes {
		return false
	}
	k.aside, k.asideBytes = append(k.aside, l), k.asideBytes+inHand(l.Size)
	return true
}

func (k *keeper) takeAside() (aside []letter) {
	aside, k.aside, k.asideBytes = k.aside, nil, 0
	return aside
}

// rotates reports whether letters go back at the end of the queue. Such a lap goes on even if nobody
// waits for it any more, and so leaves them in the order in which it found them.
func (k *keeper) rotates() bool { return k.counting && k.canCopy }

// A lap that is cut short leaves newer letters ahead of older ones. The sign of that is a returned
// letter at the head, and later laps hand it on by starting their names with this.
const disorderMark = "~"

func (k *keeper) noteHead(head *amqp.Delivery) {
	if k.counting && (head.Redelivered || strings.HasPrefix(message.LapOf(head), disorderMark)) {
		k.disordered, k.name = true, disorderMark+k.name
	}
}

// leaveSign returns the letter that was renewed last. It is then there twice, until the next lap.
func (k *keeper) leaveSign() {
	k.acks.due = slices.DeleteFunc(k.acks.due, func(tag uint64) bool { return tag == k.lastRenewed })
}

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
			k.returned++
			continue
		}
		renewal := l.Renewal(k.name)
		if k.conn.CheckHeaders(&renewal, 0) != nil {
			renewal = l.Renewal("")
		}
		err := k.outbox.send(k.queue, renewal, func(refusal error) {
			if k.noteRenewal(l, refusal) != nil {
				k.returned++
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
	if k.returned == 0 || !k.counting {
		return
	}
	_ = k.conn.WithSpare(func(spare *pool.Spare) error {
		for range 100 {
			if counts, err := spare.Inspect(k.queue); err != nil || counts.Ready >= k.returned+k.copies {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	})
}

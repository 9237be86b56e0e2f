package deadletter

import (
	"cmp"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
)

const (
	maxPortion      = 256
	maxPortionBytes = 4 << 20
	// After this long without a delivery, the reader asks whether any is to come.
	idleTime = 200 * time.Millisecond
	// It gives up on a queue that has letters and delivers none for this long.
	stallTime = 15 * time.Second
)

var errStalled = errors.New("the dead queue has letters but delivers none; it may have lost its majority")

// reader takes a queue's messages in portions, so that few bodies are in memory however many
// letters stay unacked. It always has a consumer, which tells other replicas to wait.
type reader struct {
	ch    *pool.Pipeline
	queue string

	live     *pool.Portion // its deliveries must not be acked, or it would be sent more
	liveFrom uint64        // the first tag of live
	lastTag  uint64
	size     int // of the next portion

	acked    []bool   // by tag
	unacked  uint64   // the lowest tag that the broker still counts
	dueToAck []uint64 // tags
}

func newReader(ch *pool.Pipeline, queue string) *reader {
	return &reader{ch: ch, queue: queue, size: 1, unacked: 1, acked: []bool{true}}
}

// ask orders the next portion, of at most wanted letters, and returns how many that is. The last
// letter comes alone, since the last portion is acked only at the end.
func (r *reader) ask(wanted int) (int, error) {
	next, err := r.ch.Portion(r.queue, min(r.size, max(wanted-1, 1)))
	if err != nil {
		return 0, err
	}
	previous := r.live
	r.live, r.liveFrom = next, r.lastTag+1
	if previous != nil {
		err = previous.Cancel()
	}
	return next.Size, err
}

// receive waits for the portion that was asked for. It is short if the queue has run dry.
func (r *reader) receive() (portion []amqp.Delivery, dry bool, err error) {
	idle, largest := time.NewTimer(idleTime), 1
	defer idle.Stop()
	for heardAt := time.Now(); len(portion) < r.live.Size; idle.Reset(idleTime) {
		select {
		case d, open := <-r.live.Deliveries:
			if !open {
				return nil, false, cmp.Or(r.ch.Err(), errors.New("the dead queue was deleted"))
			}
			portion, largest, heardAt = append(portion, d), max(largest, len(d.Body)), time.Now()
			r.note(d.DeliveryTag)
		case <-idle.C:
			counts, err := r.ch.Inspect(r.queue)
			switch {
			case err != nil:
				return nil, false, err
			case counts.Ready == 0 && time.Since(heardAt) > 2*idleTime:
				rest, err := r.cancel()
				return append(portion, rest...), true, err
			case time.Since(heardAt) > stallTime:
				return nil, false, errStalled
			}
		}
	}
	r.size = max(min(2*r.size, maxPortion, maxPortionBytes/largest), 1)
	return portion, false, nil
}

// cancel ends the live consumer, and returns what was still on its way.
func (r *reader) cancel() (rest []amqp.Delivery, err error) {
	if r.live == nil {
		return nil, nil
	}
	if err := r.live.Cancel(); err != nil {
		return nil, err
	}
	for d := range r.live.Deliveries {
		rest = append(rest, d)
		r.note(d.DeliveryTag)
	}
	r.live = nil
	return rest, nil
}

// get takes one message outside any portion.
func (r *reader) get() (amqp.Delivery, bool, error) {
	d, found, err := r.ch.Get(r.queue)
	if found {
		r.note(d.DeliveryTag)
	}
	return d, found, err
}

func (r *reader) note(tag uint64) {
	r.lastTag = max(r.lastTag, tag)
	r.acked = append(r.acked, make([]bool, int(r.lastTag)+1-len(r.acked))...)
}

// ack marks a letter for removal, which the next flush carries out.
func (r *reader) ack(tag uint64) { r.dueToAck = append(r.dueToAck, tag) }

// flush acks what is due and not of the live portion. A leading run goes as one multiple ack.
func (r *reader) flush() error {
	var now, later []uint64
	for _, tag := range r.dueToAck {
		if r.live != nil && tag >= r.liveFrom {
			later = append(later, tag)
		} else {
			now, r.acked[tag] = append(now, tag), true
		}
	}
	r.dueToAck = later
	for r.unacked <= r.lastTag && r.acked[r.unacked] {
		r.unacked++
	}
	var runEnd uint64
	var err error
	for _, tag := range now {
		if tag < r.unacked {
			runEnd = max(runEnd, tag)
		} else {
			err = cmp.Or(err, r.ch.Ack(tag, false))
		}
	}
	if runEnd != 0 {
		err = cmp.Or(err, r.ch.Ack(runEnd, true))
	}
	return err
}

// flushAll acks the live portion too, and waits until the broker has the acks. With cancel, that
// does not make it send more.
func (r *reader) flushAll(cancel bool) error {
	if cancel && len(r.dueToAck) > 0 {
		if _, err := r.cancel(); err != nil {
			return err
		}
	}
	r.live = nil
	if err := r.flush(); err != nil {
		return err
	}
	_, err := r.ch.Inspect(r.queue)
	return err
}

package deadletter

import (
	"cmp"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

const (
	maxPortion           = 256
	maxUnackedPerChannel = 1024
	maxMoreChannels      = 128
	// After this long without a delivery, the reader asks whether any is to come.
	idleTime = 200 * time.Millisecond
	// It gives up on a queue that has letters and delivers none for this long.
	stallTime = 15 * time.Second
)

var errStalled = errors.New("the dead queue has letters but delivers none; it may have lost its majority")

// reader takes a queue's messages in portions, so that few bodies are in memory however many
// letters stay unacked. It always has a consumer, which tells other replicas to wait.
type reader struct {
	conn  connection
	ch    channel // the first channel, which also publishes
	queue string
	acks  *acks
	// moreChannels is how many it may still open. What an ack costs the broker grows with what its channel has unacked.
	moreChannels int

	room   *room
	bodies map[uint64]*memlimit.Body // by number, the large ones of the letters in hand
	latest *memlimit.Body

	live *consumer
	size int // of the next portion
}

type consumer struct {
	Deliveries <-chan amqp.Delivery
	Cancel     func() error
	Size       int
}

func newReader(conn connection, ch channel, queue string, room *room) *reader {
	ch.Divert(room.share.NewInbox())
	return &reader{conn: conn, ch: ch, queue: queue, acks: newAcks(ch), room: room, bodies: map[uint64]*memlimit.Body{}, size: 1}
}

// spread allows more channels for a queue of that length. It asks first, since the broker reveals a
// limit only by closing the connection.
func (r *reader) spread(letters int) {
	if wanted := min(letters/maxUnackedPerChannel, maxMoreChannels); wanted > 1 && r.conn.CanOpenChannels(wanted) {
		r.moreChannels = wanted
	}
}

// ask orders the next portion, of at most wanted letters, and returns how many that is. The last
// letter comes alone, since the last portion is acked only at the end.
func (r *reader) ask(wanted int) (int, error) {
	if r.moreChannels > 0 && r.acks.newest().unacked > maxUnackedPerChannel {
		switch ch, err := r.conn.OpenChannel(); {
		case err == nil:
			ch.Divert(r.room.share.NewInbox())
			r.acks.addChannel(ch)
			r.moreChannels--
		case errors.Is(err, pool.ErrNoChannel):
			r.moreChannels = 0
		default:
			return 0, err
		}
	}
	next := &consumer{Size: min(r.size, max(wanted-1, 1))}
	var err error
	next.Deliveries, next.Cancel, err = r.acks.newest().Consume(r.queue, next.Size)
	if err != nil {
		return 0, err
	}
	previous := r.live
	r.live = next
	if previous != nil {
		err = previous.Cancel()
	}
	r.acks.holdBackNext()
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
				return nil, false, cmp.Or(r.acks.newest().Err(), errors.New("the dead queue was deleted"))
			}
			size := r.expect(&d)
			portion, largest, heardAt = append(portion, d), max(largest, size), time.Now()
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
	r.size = max(min(2*r.size, r.room.portionSize, r.room.portionBytes/largest), 1)
	return portion, false, nil
}

// expect numbers a delivery, and returns what it takes of memory.
func (r *reader) expect(d *amqp.Delivery) int {
	body := r.acks.newest().TakeBody(d.DeliveryTag)
	*d = r.acks.expect(*d)
	size := len(d.Body) + stored.MemorySize(d.Headers)
	if body == nil {
		return size
	}
	r.bodies[d.DeliveryTag] = body
	return size + body.Size()
}

// load returns a delivery with its body, which lasts until freeBody. A parked one is mapped, and only
// the latest stays resident, so a letter of any size can be read.
func (r *reader) load(d amqp.Delivery) (_ *amqp.Delivery, err error) {
	if body := r.bodies[d.DeliveryTag]; body != nil {
		if r.latest != nil {
			r.latest.Evict()
		}
		r.latest = body
		d.Body, err = body.View()
	}
	return &d, err
}

// ack removes a letter from the queue, at the next flush. Its body may not be used any more.
func (r *reader) ack(l letter) {
	r.acks.ack(l.number)
	r.freeBody(l.number)
}

func (r *reader) freeBody(number uint64) {
	r.bodies[number].Free()
	delete(r.bodies, number)
}

func (r *reader) freeBodies() {
	for _, body := range r.bodies {
		body.Free()
	}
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
		r.expect(&d)
		rest = append(rest, d)
	}
	r.live = nil
	r.acks.release()
	return rest, nil
}

// flushAll acks the live portion too, and waits until the broker has the acks. With cancel, that
// does not make it send more.
func (r *reader) flushAll(cancel bool) error {
	if cancel && len(r.acks.due) > 0 {
		if _, err := r.cancel(); err != nil {
			return err
		}
	}
	r.acks.release()
	err := r.acks.flush()
	for _, ch := range r.acks.channels {
		_, unanswered := ch.Inspect(r.queue)
		err = cmp.Or(err, unanswered)
	}
	return err
}

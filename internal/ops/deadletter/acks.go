package deadletter

import (
	"cmp"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// acks settles a lap's deliveries. It numbers them from 1 across the lap's channels, of which only
// the newest gets any.
type acks struct {
	channels []*ackChannel
	settled  []bool // by number
	due      []uint64
	// heldFrom is the first number of the live portion, for each ack of which the broker would send another letter.
	heldFrom uint64
}

type ackChannel struct {
	channel
	base    uint64 // a delivery's number less its tag
	lowest  uint64 // the lowest number that may be unsettled
	unacked int
}

func newAcks(first channel) *acks {
	a := &acks{settled: []bool{true}}
	a.addChannel(first)
	return a
}

func (a *acks) next() uint64        { return uint64(len(a.settled)) }
func (a *acks) newest() *ackChannel { return a.channels[len(a.channels)-1] }
func (a *acks) holdBackNext()       { a.heldFrom = a.next() }
func (a *acks) release()            { a.heldFrom = math.MaxUint64 }

func (a *acks) addChannel(ch channel) {
	a.channels = append(a.channels, &ackChannel{channel: ch, base: a.next() - 1, lowest: a.next()})
}

// expect returns the delivery with its number in place of its channel's tag.
func (a *acks) expect(d amqp.Delivery) amqp.Delivery {
	ch := a.newest()
	ch.unacked++
	d.DeliveryTag += ch.base
	for a.next() <= d.DeliveryTag {
		a.settled = append(a.settled, false)
	}
	return d
}

// ack marks a letter for removal, which the next flush carries out.
func (a *acks) ack(number uint64) { a.due = append(a.due, number) }

// requeue returns a delivery of the newest channel at once.
func (a *acks) requeue(number uint64) error { return a.newest().Requeue(number - a.newest().base) }

// flush sends the acks that are due and not held back.
func (a *acks) flush() (err error) {
	slices.Sort(a.due)
	count, _ := slices.BinarySearch(a.due, a.heldFrom)
	now := a.due[:count]
	for _, ch := range slices.Backward(a.channels) {
		first, _ := slices.BinarySearch(now, ch.base+1)
		err, now = cmp.Or(err, a.send(ch, now[first:])), now[:first]
	}
	a.due = slices.Delete(a.due, 0, count)
	return err
}

// send acks a leading run by one multiple ack, and the rest singly.
func (a *acks) send(ch *ackChannel, numbers []uint64) (err error) {
	if len(numbers) == 0 {
		return nil
	}
	for _, number := range numbers {
		a.settled[number] = true
	}
	ch.unacked -= len(numbers)
	for ch.lowest < a.next() && a.settled[ch.lowest] {
		ch.lowest++
	}
	run, _ := slices.BinarySearch(numbers, ch.lowest)
	if run > 0 {
		err = ch.Ack(numbers[run-1]-ch.base, true)
	}
	for _, number := range numbers[run:] {
		err = cmp.Or(err, ch.Ack(number-ch.base, false))
	}
	return err
}

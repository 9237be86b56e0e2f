package deadletter

import (
	"cmp"
	"time"

	"amqp-supervisor/internal/rabbit/stored"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// canaryHeader marks a canary, so that a later lap removes one that a crash has left.
	canaryHeader = "x-supervisor-canary"
	// A letter that has been returned about this often is renewed, whatever the limit.
	maxCanaryReturns = 50
)

// A delivery limit that a canary has met stands for this long. The broker may dead-letter a canary that it drops.
const limitMemory = time.Hour

// isCanary does not go by the header alone, which a publisher could set. Any real letter has a record of its death.
func isCanary(d *amqp.Delivery) bool {
	return d.Headers[canaryHeader] != nil && len(d.Body) == 0 && !stored.IsDeadLettered(d)
}

// sendCanary publishes an empty message to the dead queue.
func (k *keeper) sendCanary() (taken bool, _ error) {
	err := k.outbox.send(k.queue, amqp.Publishing{Headers: amqp.Table{canaryHeader: k.name}}, func(refusal error) { taken = refusal == nil })
	err = cmp.Or(err, k.drain())
	return taken, err
}

// flyCanary finds out how many returns a letter survives, so that other queues' letters need not be
// copied. While the lap holds every letter, it returns a canary again and again.
func (p *lap) flyCanary() error {
	var needed int64
	for _, l := range p.aside {
		needed = max(needed, min(l.Returns+1+spareReturns, maxCanaryReturns))
	}
	dead := p.job.dead
	if time.Since(dead.limitAt) < limitMemory && needed > dead.limit {
		return nil
	}
	if counts, err := p.ch.Inspect(p.queue); err != nil || counts.Ready > 0 {
		return err
	}
	if taken, err := p.sendCanary(); !taken {
		return err
	}
	_, err := p.ask(1)
	for returns := int64(0); err == nil; {
		var portion []amqp.Delivery
		if portion, _, err = p.receive(); len(portion) == 0 {
			dead.limit, dead.limitAt = returns-1, time.Now()
			break
		}
		d, unread := p.load(portion[0])
		if unread != nil {
			return unread
		}
		l := p.decode(d)
		switch {
		case !isCanary(d): // a letter that has just come
			p.setAside(l)
			_, err = p.ask(1)
		case returns >= needed, p.live == nil:
			p.survives = max(p.survives, l.Returns)
			p.ack(l)
			return nil
		default:
			returns++
			err = p.acks.requeue(l.number)
		}
	}
	return err
}

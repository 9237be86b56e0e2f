package deadletter

import (
	"cmp"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// canaryHeader marks a canary, so that a later lap removes one that a crash has left.
	canaryHeader = "x-supervisor-canary"
	// A letter that has been returned about this often is renewed, whatever the limit.
	maxCanaryReturns = 50
)

// flyCanary finds out how many returns a letter survives, so that other queues' letters need not be
// copied. While the lap holds every letter, it publishes an empty message and returns it again and again.
func (p *lap) flyCanary() error {
	var needed int64
	for _, l := range p.aside {
		needed = max(needed, min(l.Returns+1+spareReturns, maxCanaryReturns))
	}
	if counts, err := p.ch.Inspect(p.queue); err != nil || counts.Ready > 0 {
		return err
	}
	// If the queue refuses it, none comes.
	if err := cmp.Or(p.outbox.send(p.queue, amqp.Publishing{Headers: amqp.Table{canaryHeader: p.name}}, func(error) {}), p.drain()); err != nil {
		return err
	}
	for sent := int64(0); ; sent++ {
		canary, err := p.awaitCanary()
		if canary == nil {
			return err
		}
		if p.survives = max(p.survives, canary.Returns); sent >= needed {
			p.acks.ack(canary.tag)
			return nil
		}
		if err := p.acks.requeue(canary.tag); err != nil {
			return err
		}
	}
}

// awaitCanary returns nil if the broker has dropped it. It sets aside the letters that arrive meanwhile.
func (p *lap) awaitCanary() (*letter, error) {
	for deadline := time.Now().Add(2 * idleTime); time.Now().Before(deadline); {
		d, found, err := p.get()
		switch {
		case err != nil:
			return nil, err
		case !found:
			time.Sleep(5 * time.Millisecond)
		case d.Headers[canaryHeader] != nil:
			return new(p.decode(&d)), nil
		default:
			p.aside = append(p.aside, p.decode(&d))
		}
	}
	return nil, nil
}

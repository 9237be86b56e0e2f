package deadletter

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/stored"
)

// A probe is an empty message that tests the dead queue, so that no letter has to.

const (
	// probeHeader marks a probe, so that a later scan removes one that a crash has left.
	probeHeader = "x-supervisor-canary"
	// A letter that has been returned about this often is copied, whatever the limit.
	maxProbeReturns = 50
	// A delivery limit that a probe has met is remembered for this long, since the broker may
	// dead-letter each probe that it drops.
	probedLimitLife = time.Hour
)

// isProbe does not go by the header alone, which a publisher could set. Any real letter has a record of its death.
func isProbe(d *amqp.Delivery) bool {
	return d.Headers[probeHeader] != nil && len(d.Body) == 0 && !stored.IsDeadLettered(d)
}

// publishProbe reports whether the dead queue has taken one.
func (r *restorer) publishProbe() (taken bool, _ error) {
	probe := amqp.Publishing{Headers: amqp.Table{probeHeader: r.name}}
	if err := r.window.publish(r.queue, probe, func(refusal error) { taken = refusal == nil }); err != nil {
		return false, err
	}
	err := r.window.drain()
	return taken, err
}

// probeDeliveryLimit finds out how many returns a letter survives, so that other queues' letters need
// not be copied. While the scan holds every letter, it returns a probe again and again.
func (s *scan) probeDeliveryLimit() error {
	var needed int64
	for _, l := range s.held {
		needed = max(needed, min(l.Returns+1+spareReturns, maxProbeReturns))
	}
	dead := s.job.dead
	if time.Since(dead.probedAt) < probedLimitLife && needed > dead.probedLimit {
		return nil
	}
	if counts, err := s.counts(); err != nil || counts.Ready > 0 {
		return err
	}
	if taken, err := s.publishProbe(); !taken {
		return err
	}
	if _, err := s.request(1); err != nil {
		return err
	}
	var returns int64
	for {
		batch, empty, err := s.receive()
		if err != nil {
			return err
		}
		if len(batch) == 0 { // the broker has dropped the probe
			dead.probedLimit = returns - 1
			dead.probedAt = time.Now()
			return nil
		}
		l, err := s.decode(batch[0])
		if err != nil {
			return err
		}
		switch {
		case !isProbe(&batch[0].Delivery): // a letter that has just come
			s.hold(l)
			_, err = s.request(1)
		case returns >= needed, empty:
			s.safeReturns = max(s.safeReturns, l.Returns)
			s.ack(l.handle)
			return nil
		default:
			returns++
			err = l.handle.consumer.ch.Requeue(l.handle.tag)
		}
		if err != nil {
			return err
		}
	}
}

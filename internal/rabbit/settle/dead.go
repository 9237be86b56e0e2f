package settle

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// DeadLetter ends a message as dead_letter says. A letter that can go nowhere stays unacked, and
// shows as blocked. If it succeeds and is not done, the message comes once more, as PendingReject.
func (s *Settler) DeadLetter(ctx context.Context, d Delivery, failure message.Failure) (done bool, err error) {
	how, err := s.storeThenSettle(ctx, d, d.Settings.DeadQueue(), func(ctx context.Context) (how settlement, err error) {
		try := func() (err error) {
			how, err = s.storeDeadLetter(ctx, d, failure)
			return err
		}
		err = s.untilConfirmed(d, "a dead letter", try, IsTooLarge)
		if IsTooLarge(err) {
			s.noteBlocked(d, "a dead letter cannot be stored until a limit is raised: "+err.Error())
			<-d.Released.Done()
		}
		return how, err
	})
	return err == nil && how != rejectPending, err
}

// TryDeadLetter is DeadLetter for a message that can go on just as well. It tries once, briefly.
func (s *Settler) TryDeadLetter(ctx context.Context, d Delivery, failure message.Failure) (done bool, err error) {
	how, err := s.storeThenSettle(ctx, d, d.Settings.DeadQueue(), func(ctx context.Context) (how settlement, err error) {
		err = s.briefly(ctx, d, func(ctx context.Context) (err error) {
			how, err = s.storeDeadLetter(ctx, d, failure)
			return err
		})
		return how, err
	})
	return err == nil && how != rejectPending, err
}

// storeDeadLetter tries once, and says what the broker is to be told of the original.
func (s *Settler) storeDeadLetter(ctx context.Context, d Delivery, failure message.Failure) (settlement, error) {
	switch {
	case d.Settings.DeadLetter == config.DeadLetterDiscard:
		return acked, nil
	case !d.Settings.Rejects():
		return acked, s.copyToDeadQueue(ctx, d, failure)
	case d.PendingReject != nil:
		return rejected, nil
	default:
		return s.tryReject(ctx, d, failure)
	}
}

// copyToDeadQueue tries once.
func (s *Settler) copyToDeadQueue(ctx context.Context, d Delivery, failure message.Failure) error {
	name := d.Settings.DeadQueue()
	if d.Settings.Rejects() && d.Settings.HasDeadQueue() {
		// A queue of that name that has other arguments, or that this user may not declare, serves as well.
		if _, err := s.ensureDeclared(ctx, topology.DeadQueue(d.Settings)); err != nil {
			return describeCopy(name, err)
		}
	}
	err := publishLetter(d, stored.DeadLetter(d.Message, failure), func(letter amqp.Publishing) error {
		return s.publishToSideQueue(ctx, d, pool.Publication{Key: name, Message: letter})
	})
	if errors.Is(err, pool.ErrUnroutable) {
		signal(s.queueLost)
	}
	return describeCopy(name, err)
}

// publishLetter leaves our headers out, as far as the publisher's leave no room for them in a frame.
func publishLetter(d Delivery, whole amqp.Publishing, publish func(amqp.Publishing) error) (err error) {
	for _, letter := range []amqp.Publishing{whole, stored.Copy(d.Message), stored.Bare(d.Message)} {
		if err = publish(letter); !IsTooLarge(err) {
			break
		}
	}
	return err
}

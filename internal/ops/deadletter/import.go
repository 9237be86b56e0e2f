package deadletter

import (
	"cmp"
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// Import publishes messages to a queue in order, with fresh attempts. It needs no dead queue.
func (s *Service) Import(ctx context.Context, r Request, u *Upload) (Progress, error) {
	r.imports = true
	progress, err := s.watch(ctx, r, func(ctx context.Context, j *job) error {
		return j.connect(ctx, func(ctx context.Context, j *job) error { return j.importToQueue(ctx, u) })
	})
	progress.Chosen = u.count
	return progress, err
}

func (j *job) importToQueue(ctx context.Context, u *Upload) error {
	target, err := j.newTarget()
	if err != nil {
		return err
	}
	if err := j.checkHeaders(u, func(line Line) amqp.Publishing { return stored.Bare(&line.Message) }); err != nil {
		return err
	}
	err = j.publishLines(ctx, u, func(window *publishWindow, line Line) error {
		if err := target.awaitRoom(ctx, window); err != nil {
			return err
		}
		line.Queue = j.queue.Name
		return target.publish(window, line.Message, func(refusal error) {
			if refusal == nil {
				j.progress.handled()
			}
		})
	})
	return cmp.Or(err, target.refusal)
}

// checkHeaders names the first line whose headers, as they would be published, are too large for the broker.
func (j *job) checkHeaders(u *Upload, asPublished func(Line) amqp.Publishing) error {
	return u.each(func(line Line) error {
		if err := j.conn.CheckHeaders(new(asPublished(line))); err != nil {
			return &LineError{line.Number, err}
		}
		return nil
	})
}

// publishLines gives each line to send until that fails, and then waits for the confirms.
func (j *job) publishLines(ctx context.Context, u *Upload, send func(*publishWindow, Line) error) error {
	ch, err := j.conn.OpenChannel()
	if err != nil {
		return err
	}
	defer ch.Close()
	window := j.newPublishWindow(ch)
	err = u.each(func(line Line) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return send(window, line)
	})
	if drainErr := window.drain(); drainErr != nil {
		err = drainErr
	}
	if err != nil && !pool.IsRefusal(err) && len(window.unconfirmed) > 0 {
		return fmt.Errorf("%w; up to %d more may have arrived", err, len(window.unconfirmed))
	}
	return err
}

package deadletter

import (
	"cmp"
	"context"
	"fmt"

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
	err = u.each(func(line Line) error {
		if err := j.conn.CheckHeaders(new(stored.Bare(&line.Message))); err != nil {
			return &LineError{line.Number, err}
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = j.publishLines(ctx, u, func(out *outbox, line Line) error {
		if err := target.awaitRoom(ctx, out); err != nil {
			return err
		}
		line.Queue = j.queue.Name
		return target.send(out, line.Message, func(refusal error) {
			if refusal == nil {
				j.progress.handled()
			}
		})
	})
	return cmp.Or(err, target.refusal)
}

// publishLines gives each line to send until that fails, and then waits for the confirms.
func (j *job) publishLines(ctx context.Context, u *Upload, send func(*outbox, Line) error) error {
	ch, err := j.conn.OpenChannel()
	if err != nil {
		return err
	}
	defer ch.Close()
	out := &outbox{ch: ch, settled: func() error { return nil }, mostBytes: j.room.unconfirmed}
	err = u.each(func(line Line) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return send(out, line)
	})
	err = cmp.Or(out.drain(), err)
	if err != nil && !pool.IsRefusal(err) && len(out.pending) > 0 {
		return fmt.Errorf("%w; up to %d more may have arrived", err, len(out.pending))
	}
	return err
}

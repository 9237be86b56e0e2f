package deadletter

import (
	"cmp"
	"context"
	"fmt"

	"amqp-supervisor/internal/pool"
)

// Import publishes messages to a queue in order, with fresh attempts. It needs no dead queue.
func (s *Service) Import(ctx context.Context, r Request, lines []Line) (Progress, error) {
	progress, err := s.watch(ctx, r, func(ctx context.Context, j *job) error {
		return j.connect(ctx, func(ctx context.Context, j *job) error { return j.publishAll(ctx, lines) })
	})
	progress.Chosen = len(lines)
	return progress, err
}

func (j *job) publishAll(ctx context.Context, lines []Line) error {
	target, err := j.newTarget()
	if err != nil {
		return err
	}
	for i := range lines {
		lines[i].Queue = j.queue.Name
		if err := j.conn.CheckHeaders(new(lines[i].Bare()), 0); err != nil {
			return &LineError{lines[i].Number, err}
		}
	}
	ch, err := j.conn.Pipeline()
	if err != nil {
		return err
	}
	defer ch.Close()
	out := &outbox{ch: ch, settled: func() error { return nil }}
	for i := 0; i < len(lines) && err == nil; i++ {
		if err = cmp.Or(ctx.Err(), target.awaitRoom(ctx, out)); err == nil {
			err = target.send(out, lines[i].Message, func(refusal error) {
				if refusal == nil {
					j.progress.handled()
				}
			})
		}
	}
	if err = cmp.Or(out.drain(), err, target.refusal); err != nil && !pool.IsRefusal(err) && len(out.pending) > 0 {
		return fmt.Errorf("%w; up to %d more may have arrived", err, len(out.pending))
	}
	return err
}

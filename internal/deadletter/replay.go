package deadletter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool"
)

const publishTimeout = 15 * time.Second

// Progress is how far a replay has got.
type Progress struct {
	Replayed int `json:"replayed"`
	Total    int `json:"total"`
}

// Replay moves up to limit dead letters back to their queue, in order and with their attempts
// reset. It takes only those that were there when it began, so it ends even if they fail again.
// It may be cancelled at any time: a letter is acked only once its copy is confirmed.
func (s *Service) Replay(ctx context.Context, q *config.Queue, limit int, report func(Progress)) (Progress, error) {
	var progress Progress
	err := s.withJob(ctx, q, func(j job) error {
		progress.Total = min(limit, j.total)
		for report(progress); progress.Replayed < progress.Total; report(progress) {
			if err := ctx.Err(); err != nil {
				return err
			}
			delivery, found, err := j.channel.Get(q.DeadQueue())
			if err != nil || !found {
				return err
			}
			m, _ := message.FromDeadLetter(q.Name, &delivery)
			if err := s.republish(ctx, &m); err != nil {
				return fmt.Errorf("cannot publish to %q: %w", q.Name, err)
			}
			if err := j.channel.Ack(delivery.DeliveryTag, false); err != nil {
				return err
			}
			progress.Replayed++
		}
		return nil
	})
	return progress, err
}

// republish is not cut short with ctx, which would leave a copy and its original behind.
func (s *Service) republish(ctx context.Context, m *message.Message) error {
	publisher := s.pool.Publisher()
	if alarm := publisher.Alarm(); alarm != "" {
		return fmt.Errorf("the broker blocks publishing (%s)", alarm)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), publishTimeout)
	defer cancel()
	m.Attempts, m.Deferrals = 0, 0
	err := publisher.Publish(ctx, pool.Publication{Queue: m.Queue, Message: m.Copy()})
	if errors.Is(err, pool.ErrTooLarge) {
		return publisher.Publish(ctx, pool.Publication{Queue: m.Queue, Message: m.Bare()})
	}
	return err
}

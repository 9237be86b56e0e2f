package deadletter

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

// ErrRetryBusy says that the wait queues cannot be had just now.
var ErrRetryBusy = errors.New("a wait queue is being read, by another retry or some other consumer; try again when that has ended")

// RetryRequest says whose retries are to be due now.
type RetryRequest struct {
	Queue     *config.Queue
	PerSecond float64 // 0 for no limit
	DryRun    bool
	// Report, if set, is called now and then on the caller's goroutine.
	Report func(Progress)
}

// Retry moves failed messages from their wait queues to their own queue, with their attempts. Those that wait for
// `later` stay. It takes only those that had failed when it began, so it ends even if they fail again.
// It may be cancelled at any time: a message is acked only once its copy is confirmed.
func (s *Service) Retry(ctx context.Context, r RetryRequest) (Progress, error) {
	delays := r.Queue.WaitDelays()
	if len(delays) == 0 {
		return Progress{}, nil
	}
	retry := &retrier{RetryRequest: r, began: time.Now(), pace: newPace(r.PerSecond)}
	return s.watch(ctx, Request{Queue: r.Queue, Report: r.Report}, func(ctx context.Context, j *job) error {
		err := j.awaitWaitQueues(ctx, func() (bool, error) {
			_, isRunning := s.retrying.LoadOrStore(r.Queue.ID(), true)
			return !isRunning, nil
		})
		if err != nil {
			return err
		}
		defer s.retrying.Delete(r.Queue.ID())
		return j.connect(ctx, func(ctx context.Context, j *job) error { return retry.run(ctx, j, delays) })
	})
}

// retrier is what the passes of one retry share.
type retrier struct {
	RetryRequest
	job    *job
	target *target
	began  time.Time
	pace   *rate.Limiter
}

func (r *retrier) run(ctx context.Context, j *job, delays []time.Duration) (err error) {
	r.job = j
	if r.target, err = j.newTarget(); err != nil {
		return err
	}
	// The longest delay goes first, since its messages gain most.
	for _, delay := range slices.Backward(delays) {
		for _, name := range slices.Backward(topology.WaitQueue(r.Queue, delay).WithHigh()) {
			if err := r.readWaitQueue(ctx, name, delay); err != nil {
				return err
			}
		}
	}
	return nil
}

// readWaitQueue makes passes until one has released all that it met.
func (r *retrier) readWaitQueue(ctx context.Context, name string, delay time.Duration) error {
	keptElsewhere := r.job.progress.get().Kept
	mayCopy := true
	for {
		waiting, err := r.countWhenAlone(ctx, name)
		if err != nil || waiting == 0 {
			return err
		}
		r.job.progress.update(func(p *Progress) { p.Kept = keptElsewhere }) // each pass counts them anew
		pass := &waitPass{retrier: r, delay: delay, total: waiting, mayCopy: mayCopy}
		if err := pass.run(ctx, name); err != nil || !pass.hasPassedOver {
			return err
		}
		// Copies that the wait queue has just refused would keep the next pass from releasing anything.
		mayCopy = !pass.isCopying
	}
}

// countWhenAlone waits until a wait queue has no consumer. One that has not been made counts as empty.
func (r *retrier) countWhenAlone(ctx context.Context, name string) (waiting int, err error) {
	err = r.job.awaitWaitQueues(ctx, func() (bool, error) {
		counts, err := r.job.conn.Inspect(name)
		waiting = counts.Ready
		return counts.Consumers == 0, err
	})
	if pool.IsAbsent(err) {
		return 0, nil
	}
	return waiting, err
}

func (j *job) awaitWaitQueues(ctx context.Context, areFree func() (bool, error)) error {
	deadline := time.Now().Add(busyAfter)
	for time.Now().Before(deadline) {
		if free, err := areFree(); free || err != nil {
			return err
		}
		if err := j.waitFor(ctx, "another reader of the wait queues", 200*time.Millisecond); err != nil {
			return err
		}
	}
	return ErrRetryBusy
}

package settle

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/topology"
)

const (
	// A replay can take a letter just as one is added, so one count that does not grow proves nothing.
	lettersToProveFull = 2
	// The policy may have been lifted meanwhile, which only another letter shows.
	fullMemory = time.Hour
)

var (
	errDeadQueueFull = errors.New("it is full, and would drop its oldest letter; replay some, or lift the policy's length limit")
	errDeadQueueRead = errors.New("it has a length limit and is being read, so its letters cannot be counted just now")
)

// deadRoom guards a dead queue that makes room by dropping its oldest letter. Letters take turns,
// so that a count of them holds.
type deadRoom struct {
	mu sync.Mutex
	// The last count, and how many letters in a row have not raised it.
	plateau, letters int
	reachedAt        time.Time
	reader           topology.DeadReader
}

func (r *deadRoom) publish(ctx context.Context, publisher Publisher, pub pool.Publication, maxLength int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, err := publisher.Inspect(ctx, pub.Key)
	if err == nil && before.Ready == 0 && r.plateau > 0 {
		before, err = publisher.Inspect(ctx, pub.Key) // a quorum queue that is slow to answer is reported as empty
	}
	// A missing queue shows at the publish, and a user who may not ask has to do without.
	if err != nil && pool.Code(err) != amqp.NotFound && pool.Code(err) != amqp.AccessRefused {
		return err
	}
	if r.reader.IsLooking(before) && (maxLength != topology.NoLimit || r.letters >= lettersToProveFull) {
		return errDeadQueueRead
	}
	if before.Ready != r.plateau {
		r.plateau, r.letters = before.Ready, 0
	}
	if maxLength != topology.NoLimit {
		if int64(before.Ready) >= maxLength {
			return errDeadQueueFull
		}
		return publisher.Publish(ctx, pub)
	}
	if r.letters >= lettersToProveFull && time.Since(r.reachedAt) < fullMemory {
		return errDeadQueueFull
	}
	if err := publisher.Publish(ctx, pub); err != nil {
		return err
	}
	if after, err := publisher.Inspect(ctx, pub.Key); err == nil && after == (pool.Counts{Ready: r.plateau}) && r.plateau > 0 {
		r.letters, r.reachedAt = r.letters+1, time.Now()
	}
	return nil
}

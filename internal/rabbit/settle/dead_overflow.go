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

// A policy can give a dead queue a length limit with drop-head. Each new letter then silently costs the
// oldest one. So the queue is counted before each letter, and a letter that would not fit stays unacked.
// Where policies cannot be seen the limit is unknown, and shows only as a count that letters no longer raise.

const (
	// A replay can take a letter just as one is added, so one count that does not grow proves nothing.
	lettersToProveFull = 2
	// A queue that has proved full is taken to be so for this long. The policy may have been lifted
	// meanwhile, which only another letter shows.
	fullFor = time.Hour
)

var (
	errDeadQueueFull = errors.New("it is full, and would drop its oldest letter; replay some, or lift the policy's length limit")
	errDeadQueueRead = errors.New("it has a length limit and is being read, so its letters cannot be counted just now")
)

// overflowGuard publishes to a dead queue that may drop its head. Letters take turns, so that a count holds.
type overflowGuard struct {
	mu            sync.Mutex
	depth         int       // at the last count
	withoutGrowth int       // letters in a row that have not raised it
	seenFullAt    time.Time // when the last of those was published
	reader        topology.DeadReader
}

func (g *overflowGuard) publish(ctx context.Context, publisher Publisher, pub pool.Publication, maxLength int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	before, err := publisher.Inspect(ctx, pub.Key)
	if err == nil && before.Ready == 0 && g.depth > 0 {
		before, err = publisher.Inspect(ctx, pub.Key) // a quorum queue that is slow to answer is reported as empty
	}
	// A missing queue shows at the publish, and a user who may not ask has to do without.
	if err != nil && pool.Code(err) != amqp.NotFound && pool.Code(err) != amqp.AccessRefused {
		return err
	}
	scanning := g.reader.Observe(before)
	if scanning && (maxLength != topology.NoLimit || g.withoutGrowth >= lettersToProveFull) {
		return errDeadQueueRead
	}
	if before.Ready != g.depth {
		g.depth = before.Ready
		g.withoutGrowth = 0
	}
	if maxLength != topology.NoLimit {
		if int64(before.Ready) >= maxLength {
			return errDeadQueueFull
		}
		return publisher.Publish(ctx, pub)
	}
	if g.withoutGrowth >= lettersToProveFull && time.Since(g.seenFullAt) < fullFor {
		return errDeadQueueFull
	}
	if err := publisher.Publish(ctx, pub); err != nil {
		return err
	}
	if after, err := publisher.Inspect(ctx, pub.Key); err == nil && after == (pool.Counts{Ready: g.depth}) && g.depth > 0 {
		g.withoutGrowth++
		g.seenFullAt = time.Now()
	}
	return nil
}

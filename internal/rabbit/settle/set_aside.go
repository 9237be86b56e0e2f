package settle

import (
	"context"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stored"
)

// Hundreds of moves are on their way at once, and each that is given up on may be a duplicate. So they get longer than other optional copies.
const setAsidePatience = 10 * time.Second

// SetAside moves a message to a lane. It tries once.
//
// A new quorum lane may not outlive a crash, so the originals of its first copies cannot be acked for some
// seconds. They would stop the queue. Meanwhile each message therefore goes to the back of its own queue.
func (s *Settler) SetAside(ctx context.Context, d Delivery, lane string) (inLane bool, err error) {
	target := lane
	if s.newQueues.has(lane) && d.Priority == 0 && !s.traits.Load().Bounded {
		target = d.Settings.WorkQueue()
		if d.Redelivered {
			time.Sleep(detourPause)
		}
	}
	pub := pool.Publication{Key: target, Message: stored.Copy(d.Message), Headroom: brokerHeadroom, Bulk: true}
	err = s.publishThenAck(ctx, d, target, func(ctx context.Context) error {
		return s.within(ctx, setAsidePatience+d.grace(), func(ctx context.Context) error { return s.publishOnce(ctx, d, pub) })
	})
	s.NoteUse(lane)
	return target == lane, err
}

package recovery

import (
	"time"

	"amqp-supervisor/internal/pool"
)

const (
	// A quorum queue takes a closed channel's messages back just after the close is answered.
	requeueTime = 100 * time.Millisecond
	// The broker drops a silent connection after at most this many heartbeats.
	heartbeatsToDrop = 3
)

// orderGuard keeps an ordered queue from subscribing while the broker still holds earlier
// messages for its previous consumer, as it does until it notices a dead link.
type orderGuard struct {
	others int // consumers besides ours, at the last count
	leftAt time.Time
	lost   bool // the previous consumer went with its connection
}

func (g *orderGuard) left(now time.Time, lost bool) { g.leftAt, g.lost = now, lost }

// awaitTurn waits until an ordered queue may subscribe. It keeps counts, which may be nil, up to date.
func (l *loop) awaitTurn(ch Channel, counts *pool.Counts) error {
	g := &l.order
	if !l.applied.Ordered() {
		return nil
	}
	l.sleep(l.ctx, time.Until(g.leftAt.Add(requeueTime)))
	// With a single active consumer, the broker itself makes the new one wait.
	surelyDropped := g.leftAt.Add(heartbeatsToDrop*l.supervisor.Heartbeat + time.Second)
	for g.lost && !l.known.traits.SingleActive && time.Now().Before(surelyDropped) && (counts == nil || counts.Consumers > g.others) {
		l.known.link.Connecting = l.known.link.Connecting.Continue(time.Now(), "waiting for the broker to drop the previous consumer, which holds earlier messages")
		l.beat()
		l.sleep(l.ctx, requeueTime)
		err := l.ctx.Err()
		if err == nil && counts != nil {
			l.work(func() { *counts, err = ch.Inspect(l.name) })
		}
		if err != nil {
			return err
		}
	}
	if counts != nil {
		g.others = counts.Consumers
	}
	return l.ctx.Err()
}

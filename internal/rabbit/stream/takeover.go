package stream

import (
	"crypto/rand"
	"time"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/internal/pool"
)

// takeOver finds the group's latest position. Records that were returned to their queue come in any order, so it
// writes a barrier behind them, and reads up to that.
func (t *term) takeOver(first received) error {
	t.status.standbySince = time.Time{}
	t.status.connecting = health.Condition{Since: time.Now(), Reason: "taking over the group's position"}
	t.publish()
	barrier := rand.Text()
	if err := t.writeBarrier(barrier); err != nil {
		return err
	}
	var latest received // the only position that stays unacked, or many would fill the prefetch ahead of the barrier
	var seeks []received
	for r := first; ; {
		switch {
		case r.Position != nil && r.Position.supersedes(latest.Position):
			if latest.Position != nil {
				t.positions.ack(latest.tag)
			}
			latest = r
		case r.Seek != nil:
			seeks = append(seeks, r)
		default:
			t.positions.ack(r.tag)
		}
		if r.Hello != nil && r.Hello.Barrier == barrier {
			break
		}
		var err error
		if r, err = t.awaitRecord(); err != nil {
			return err
		}
	}
	if latest.Position != nil {
		t.superseded = append(t.superseded, latest.tag)
	}
	t.adopt(latest.Position)
	for _, r := range seeks {
		t.receive(r)
	}
	return nil
}

// writeBarrier keeps the lead while it tries, since each return of the position counts towards a policy's delivery limit.
func (t *term) writeBarrier(barrier string) error {
	for {
		err := t.write(record{Hello: &hello{Replica: t.replica, Barrier: barrier}})
		if pool.IsRefusal(err) || err != nil && (t.hasEnded() || t.positions.channel.IsClosed() || isQueueGone(err)) {
			return err
		}
		t.noteWrite(err)
		if err == nil {
			return nil
		}
		t.publish()
		time.Sleep(saveInterval)
	}
}

func (t *term) awaitRecord() (received, error) {
	select {
	case r, open := <-t.positions.records:
		if !open {
			return r, errPositionQueueLost
		}
		return r, nil
	case <-time.After(t.echoPatience()):
		return received{}, errNoEcho
	}
}

// adopt takes the latest position in the queue, or nil if that has none.
func (t *term) adopt(latest *position) {
	own := t.lastKnown
	if own != nil && (latest == nil || latest.Term == own.Term && own.supersedes(latest)) {
		latest = own // nobody has led since this replica did, or the queue has lost the position
	}
	if latest != nil {
		t.position = *latest
		t.progress.moveTo(latest.Next, latest.Pending)
		t.hasPosition = true
		t.mustSave = true
		t.loop.Log.Debug("taking over the group's position", "offset", t.progress.wanted())
	}
	t.position.Term++
	t.position.Serial = 0
}

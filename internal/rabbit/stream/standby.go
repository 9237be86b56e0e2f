package stream

import (
	"time"

	"amqp-supervisor/internal/pool"
)

// The first consumer of a position queue has its own hello back after this long, unless another has got ahead of it.
const electionPatience = 3 * time.Second

// standBy returns the first record, which only the leader gets. It returns nil and no error in order to reconnect.
func (r *reader) standBy(positions *positionQueue) (*received, error) {
	standbyFrom := time.Now()
	if !positions.hadConsumer {
		standbyFrom = standbyFrom.Add(electionPatience)
	}
	var couldWork bool
	probe := time.NewTimer(0)
	defer probe.Stop()
	for {
		select {
		case first, open := <-positions.records:
			if !open {
				return nil, errPositionQueueLost
			}
			return &first, nil
		case <-r.loop.Context().Done():
			return nil, r.loop.Context().Err()
		case <-r.woken:
			if r.canWork() && !couldWork {
				probe.Reset(0)
			}
		case <-probe.C:
			r.rejoinIfCalm(r.stream.lease)
			if r.rejoinIfCalm(r.positionLease) {
				return nil, nil
			}
			couldWork = r.canWork()
			if err := r.sayHello(positions, couldWork); err != nil {
				return nil, err
			}
			if wait := time.Until(standbyFrom); wait > 0 {
				probe.Reset(wait)
			} else {
				r.status.standbySince = standbyFrom
				r.stream.wasMissing = false // that is for the leader to find out
				r.noteSetUp()
				probe.Reset(r.loop.UntilTick())
			}
			r.publish()
		}
	}
}

// sayHello also finds out whether the group is without a leader, although this replica is waiting to be one.
func (r *reader) sayHello(positions *positionQueue, canWork bool) error {
	unattended, err := positions.isUnattended()
	if err != nil {
		return err
	}
	if unattended && len(positions.records) == 0 { // with a record, it has just become the leader itself
		return errPositionQueueLost
	}
	err = r.write(record{Hello: &hello{Replica: r.replica, CanWork: canWork}})
	if pool.IsRefusal(err) {
		return err
	}
	r.noteWrite(err)
	return nil
}

func (r *reader) canWork() bool { return !r.loop.IsPaused() && !r.loop.Engine.Flow().Holding.Active() }

// Package quota divides total_rate_limit among the replicas of a queue.
//
// A replica with work takes seats on a roster, which is an empty queue whose consumers are the seats.
// Its share is in proportion to its seats, beside the others that the broker counts. Nothing is published, so an alarm
// changes nothing. Three rules keep the sum of the shares within the limit:
//
//   - A share is a lease. It lapses unless a new count renews it, so a replica that is frozen or cut
//     off has stopped before the broker frees its seats.
//   - A new seat is used only once it is as old as a lease. By then every other replica has counted it, or stopped.
//   - A seat is out of use before it is given up.
package quota

import (
	"context"
	"errors"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/engine/share"
)

const (
	// A new seat's share goes unused for this long, and a round trip to the broker has to fit in twice.
	leaseTime  = 500 * time.Millisecond
	countEvery = 130 * time.Millisecond
)

// Roster is where replicas hold their seats. See pool.Roster.
type Roster interface {
	TakeSeat() error
	LeaveSeat() error
	// Count counts the seats of all replicas.
	Count() (int, error)
}

// Pacer is what keeps to a share. See engine.Engine.
type Pacer interface {
	GrantShare(share.Grant)
	ShareUsage() share.Usage
	ShareWanted() <-chan struct{}
}

var errSeatsLost = errors.New("the broker counts fewer consumers than this process has")

// member is one replica on one roster.
type member struct {
	limit  float64
	roster Roster
	pacer  Pacer

	seats     []time.Time // when each was taken, the oldest first
	inUse     int         // how many of them the grant rests on
	others    int         // the seats of the other replicas, at the last count
	countedAt time.Time   // when that count was asked for
	need      need
}

// run keeps the pacer's share up to date, until ctx ends or the roster fails. The caller then closes the roster.
func (m *member) run(ctx context.Context) error {
	defer m.pacer.GrantShare(share.Grant{})
	for ctx.Err() == nil {
		if err := m.attend(ctx); err != nil {
			return err
		}
		select {
		case <-m.pacer.ShareWanted():
		case <-ctx.Done():
		}
	}
	return nil
}

// attend holds seats for as long as the pacer has use for a share.
func (m *member) attend(ctx context.Context) error {
	if err := m.takeSeat(); err != nil {
		return err
	}
	m.pacer.GrantShare(share.Grant{}) // so that a request that waits says so anew
	m.need = firstNeed(m.pacer.ShareUsage(), time.Now())
	for ctx.Err() == nil {
		if err := m.count(); err != nil {
			return err
		}
		if m.inUse == len(m.seats) && m.inUse == m.need.seats {
			m.need.review(m.pacer.ShareUsage(), m.inUse+m.others, time.Now())
		}
		nextCount := m.countedAt.Add(countEvery)
		if err := m.adjustSeats(nextCount); err != nil {
			return err
		}
		if len(m.seats) == 0 {
			m.forgetWanted()
			return nil
		}
		clock.Sleep(ctx, time.Until(nextCount))
	}
	return nil
}

// forgetWanted drops a signal from before the last grant. The empty grant makes a request that still waits signal again.
func (m *member) forgetWanted() {
	select {
	case <-m.pacer.ShareWanted():
	default:
	}
	m.pacer.GrantShare(share.Grant{})
}

// count renews the lease.
func (m *member) count() error {
	// The lease runs from the question, since the answer may have been on its way for any time.
	m.countedAt = time.Now()
	all, err := m.roster.Count()
	if err != nil {
		return err
	}
	m.others = all - len(m.seats)
	if m.others < 0 {
		return errSeatsLost
	}
	for m.inUse < len(m.seats) && (m.others == 0 || time.Since(m.seats[m.inUse]) >= leaseTime) {
		m.inUse++
	}
	m.grant()
	return nil
}

func (m *member) grant() {
	part := float64(m.inUse) / float64(max(m.inUse+m.others, 1))
	m.pacer.GrantShare(share.Grant{Rate: m.limit * part, Until: m.countedAt.Add(leaseTime)})
}

// adjustSeats moves towards the seats that are needed: by one at least, and further while there is time.
func (m *member) adjustSeats(deadline time.Time) (err error) {
	for len(m.seats) != m.need.seats {
		if len(m.seats) < m.need.seats {
			err = m.takeSeat()
		} else {
			err = m.leaveSeat()
		}
		if err != nil || time.Now().After(deadline) {
			return err
		}
	}
	return nil
}

func (m *member) takeSeat() error {
	if err := m.roster.TakeSeat(); err != nil {
		return err
	}
	m.seats = append(m.seats, time.Now())
	return nil
}

func (m *member) leaveSeat() error {
	m.seats = m.seats[:len(m.seats)-1]
	m.inUse = min(m.inUse, len(m.seats))
	m.grant()
	return m.roster.LeaveSeat()
}

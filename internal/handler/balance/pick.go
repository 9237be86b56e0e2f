package balance

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// A retry has fewer attempts left, so it avoids failed addresses. It takes one that this many
// requests have passed over, or a backlog of nothing but retries would never bring it back.
const turnsToSpareRetries = 100

// choice is where one request goes.
type choice struct {
	address  *address
	began    time.Time
	trial    bool // the address is left out
	fallback bool // it is not of the family in use
	hurried  bool // another, of either family, has not failed
	routine  bool // it is the only one and works, so a success teaches nothing
}

// rank orders the addresses for one request, the best first.
type rank int

const (
	dueForTrial rank = iota
	usable
	suspect    // it has failed, and the message is a retry
	failedHere // the message's last failure was there
	leftOut
	lastResort // it has asked for a break, or has a trial in flight
)

// pick chooses by rank, then by load, then in turn. tried has the addresses to which this request
// could not be sent; ok is false if no other is worth a try.
func (s *set) pick(m *delivery.Message, tried []netip.Addr, now time.Time) (c choice, ok bool) {
	var best *address
	var bestRank rank
	candidates := s.candidates()
	anyWorks := worksBesides(nil, candidates)
	allLeftOut := !slices.ContainsFunc(candidates, func(a *address) bool { return !a.isLeftOut() })
	for _, a := range candidates {
		r := s.rank(a, m, anyWorks, allLeftOut, now)
		worthFailover := r != lastResort || len(s.inUse) == 1 // a lone instance has only its other family
		if len(tried) > 0 && (!worthFailover || slices.Contains(tried, a.ip)) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(r, bestRank), cmp.Compare(a.load(now), best.load(now)), cmp.Compare(a.turn, best.turn)) < 0 {
			best, bestRank = a, r
		}
	}
	if best == nil {
		return choice{}, false
	}
	s.turn++
	best.turn = s.turn
	best.inFlight.Add(1)
	c = choice{address: best, began: now, trial: best.isLeftOut(), fallback: best.ip.Is4() != s.inUse[0].ip.Is4(), hurried: worksBesides(best, s.all)}
	c.routine = len(s.inUse) == 1 && !c.fallback && !best.hasFailed()
	if c.trial {
		best.trials++
	}
	return c, true
}

func (s *set) rank(a *address, m *delivery.Message, anyWorks, allLeftOut bool, now time.Time) rank {
	risky := a.hasFailed() && hasFailedBefore(m) && s.turn-a.turn < turnsToSpareRetries
	switch {
	case a.isLeftOut() && (a.trials > 0 || a.isOnBreak(now)):
		return lastResort
	case a.isLeftOut() && !a.isDue(now) && !allLeftOut:
		return leftOut
	case !anyWorks:
		return usable // so that probes take turns over all
	case a.isLeftOut() && (risky || a.ip == m.FailedAt):
		return leftOut
	case a.isLeftOut():
		return dueForTrial
	case a.ip == m.FailedAt:
		return failedHere
	case risky:
		return suspect
	default:
		return usable
	}
}

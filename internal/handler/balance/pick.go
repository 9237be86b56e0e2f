package balance

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// A retry has fewer attempts left, so it avoids an address that has failed, until this many requests
// have gone elsewhere. Without that bound, a backlog of nothing but retries would never try the address again.
const retryAvoidanceTurns = 100

// choice is where one request goes.
type choice struct {
	address     *address
	began       time.Time
	trial       bool // the address is left out
	fallback    bool // it is not of the family in use
	canFailOver bool // another address, of either family, has not failed
	soleHealthy bool // it is the only address and works, so a success need not be recorded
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
		worthFailover := r != lastResort || len(s.inUse) == 1 // a single instance can only fail over to its other IP family
		if len(tried) > 0 && (!worthFailover || slices.Contains(tried, a.ip)) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(r, bestRank), cmp.Compare(a.load(now), best.load(now)), cmp.Compare(a.turn, best.turn)) < 0 {
			best = a
			bestRank = r
		}
	}
	if best == nil {
		return choice{}, false
	}
	s.turn++
	best.turn = s.turn
	best.inFlight.Add(1)
	c = choice{
		address:     best,
		began:       now,
		trial:       best.isLeftOut(),
		fallback:    best.ip.Is4() != s.inUse[0].ip.Is4(),
		canFailOver: worksBesides(best, s.all),
	}
	c.soleHealthy = len(s.inUse) == 1 && !c.fallback && !best.hasFailed()
	if c.trial {
		best.trials++
	}
	return c, true
}

func (s *set) rank(a *address, m *delivery.Message, anyWorks, allLeftOut bool, now time.Time) rank {
	risky := a.hasFailed() && hasFailedBefore(m) && s.turn-a.turn < retryAvoidanceTurns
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

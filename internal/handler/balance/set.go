package balance

import (
	"net/netip"
	"slices"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

// set is the addresses of one name. It has no lock, clock or I/O.
//
// An instance may have an address in each IP family, so one family is in use at a time. The
// other is tried only while no address of the first takes a connection.
type set struct {
	all   []*address // the family in use first, and each family sorted
	inUse []*address // the start of all
	turn  uint64     // requests so far
}

// update takes the result of a lookup, which has the preferred family first.
func (s *set) update(ips []netip.Addr) {
	if len(ips) == 0 {
		s.all = nil
		s.inUse = nil
		return
	}
	known := make(map[netip.Addr]*address, len(s.all))
	for _, a := range s.all {
		known[a.ip] = a
	}
	family := ips[0]
	if len(s.all) > 0 && slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Is4() == s.all[0].ip.Is4() }) {
		family = s.all[0].ip
	}
	s.all = make([]*address, len(ips))
	for i, ip := range ips {
		s.all[i] = known[ip]
		if s.all[i] == nil {
			s.all[i] = &address{ip: ip}
		}
	}
	s.useFamilyOf(family)
}

func (s *set) useFamilyOf(ip netip.Addr) {
	var same, other []*address
	for _, a := range slices.SortedFunc(slices.Values(s.all), func(a, b *address) int { return a.ip.Compare(b.ip) }) {
		if a.ip.Is4() == ip.Is4() {
			same = append(same, a)
		} else {
			other = append(other, a)
		}
	}
	s.all = slices.Concat(same, other)
	s.inUse = s.all[:len(same)]
}

// candidates are the addresses that a request may go to.
func (s *set) candidates() []*address {
	if slices.ContainsFunc(s.inUse, func(a *address) bool { return !a.unreachable }) {
		return s.inUse
	}
	return s.all
}

// worksBesides reports whether an address other than a, which may be nil, has not failed.
func worksBesides(a *address, among []*address) bool {
	return slices.ContainsFunc(among, func(other *address) bool { return other != a && !other.hasFailed() })
}

// record learns from the result of c's request, and notes in it and in the messages what the next try needs to know.
func (s *set) record(c choice, messages []*delivery.Message, r *delivery.Result, connected bool, now time.Time) {
	a := c.address
	if c.trial {
		a.trials--
	}
	if connected && c.fallback && slices.Contains(s.candidates(), a) {
		s.useFamilyOf(a.ip)
	}
	a.unreachable = !connected
	othersWork := worksBesides(a, s.candidates())

	switch whole := summary(r); {
	case !isFailure(whole):
		a.succeed(now)
	case !isServiceWideBreak(whole):
		a.fail(c, messages[0], whole, othersWork, now)
	}
	for i, m := range messages {
		own := r
		if r.Each != nil {
			own = &r.Each[i]
		}
		if isFailure(own) && !isServiceWideBreak(own) {
			own.OtherAddresses = othersWork
			m.FailedAt = a.ip
		}
	}
}

// summary is the result that stands for a request. A batch has failed only if each of its messages has.
func summary(r *delivery.Result) *delivery.Result {
	for i := range r.Each {
		if !isFailure(&r.Each[i]) || i == len(r.Each)-1 {
			return &r.Each[i]
		}
	}
	return r
}

// describe lists the family in use, if it has several addresses.
func (s *set) describe() []delivery.Address {
	if len(s.inUse) < 2 {
		return nil
	}
	described := make([]delivery.Address, len(s.inUse))
	for i, a := range s.inUse {
		described[i] = delivery.Address{Address: a.ip.String(), InFlight: int(a.inFlight.Load())}
		if a.isLeftOut() {
			described[i].LeftOut = true
			described[i].Reason = a.reason
		}
	}
	return described
}

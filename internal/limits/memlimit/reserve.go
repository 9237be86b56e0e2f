package memlimit

import "fmt"

// The collector keeps up with smaller allocations by itself.
const leastDiscarded = 16 << 10

// Reserve charges memory that is about to be allocated for a message on its way to the broker. Such a message
// counts as one that waits, so it takes nothing from requests to handlers. It is refused rather than parked.
// had is what has been reserved for the same message before.
func (s *Share) Reserve(had, more int) error {
	if s == nil {
		return nil
	}
	b := s.budget
	if most := b.counts.BufferSize() / 3 * 2; had+more > most {
		return fmt.Errorf("%w: it needs %s, and a limit of %s leaves %s for it",
			ErrTooLarge, formatBytes(had+more), formatBytes(b.limit), formatBytes(most))
	}
	if s.tryCharge(more) {
		return nil
	}
	b.Sweep() // garbage may be all that is in the way
	if s.tryCharge(more) {
		return nil
	}
	return ErrInUse
}

// Unreserve gives back what Reserve has charged, of which body is the part that large allocations took.
func (s *Share) Unreserve(size, body int) {
	if s == nil || body < leastDiscarded {
		s.Free(size)
		return
	}
	s.Free(size - body)
	s.discard(body)
}

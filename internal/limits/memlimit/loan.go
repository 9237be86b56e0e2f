package memlimit

import (
	"slices"
)

// Loan is memory for one request. The zero value is a loan of nothing.
type Loan struct {
	share    *Share
	size     int
	kept     bool // it is from the queue's own share
	overtook bool
	used     int // what becomes garbage
}

type borrower struct {
	Loan
	granted func(Loan) // nil for one that does not wait
}

// Covers reports whether the loan is as good as a new one of that size.
func (l Loan) Covers(size int) bool { return l.share != nil && l.size >= min(size, l.share.Largest()) }

// TryBorrow succeeds if the queue has room of its own, or if its turn is now.
func (s *Share) TryBorrow(size int) (_ Loan, granted bool) {
	size = min(size, s.Largest())
	if s.keep(size) {
		return Loan{share: s, size: size, kept: true}, true
	}
	me := s.queueUp(size, nil)
	if s.budget.leave(func(other *borrower) bool { return other == me }) {
		return Loan{}, false
	}
	return me.Loan, true
}

// Borrow calls granted on a new goroutine when its turn has come, unless the share is closed first.
// It has no goroutine meanwhile, since every queue may be waiting just when memory is short.
func (s *Share) Borrow(size int, granted func(Loan)) { s.queueUp(min(size, s.Largest()), granted) }

func (s *Share) queueUp(size int, granted func(Loan)) *borrower {
	b, me := s.budget, &borrower{Loan{share: s, size: size}, granted}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, me)
	b.serve()
	return me
}

// leave reports false if the loan has been granted already.
func (b *Budget) leave(isMe func(*borrower) bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.waiting, isMe)
	if i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
		b.serve()
	}
	return i >= 0
}

// Use is called, with no lock held, before so much of the loan is allocated for messages.
func (l *Loan) Use(size int) {
	if l.share != nil && size >= leastSwept {
		l.used = min(size, l.size)
		l.share.budget.Sweep()
	}
}

// Return ends the loan, and may be called again.
func (l *Loan) Return() {
	if l.share == nil {
		return
	}
	b := l.share.budget
	if l.used > 0 {
		b.garbage.size.Add(int64(l.used))
	}
	if l.kept {
		l.share.Free(l.size)
	} else {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lent, l.share.lent = b.lent-l.size, l.share.lent-l.size
		if l.overtook {
			b.overtook -= l.size
		}
		b.serve()
	}
	*l = Loan{}
}

// serve grants loans in the order of asking, with two exceptions that keep a hanging handler from
// stopping others. A queue that has a loan gets more only while it holds at most twice what it
// leaves free. And one that has to wait is overtaken, by as much as it leaves over.
func (b *Budget) serve() {
	// What is kept may be beyond its room. One loan is always to be had, since only requests can bring that down.
	room, awaited := b.forMessages()-max(int(b.kept.Load()), b.toKeep()), 0
	b.waiting = slices.DeleteFunc(b.waiting, func(next *borrower) bool {
		has, left := next.share.lent, room-b.lent-next.size
		switch {
		case has > 0 && has+next.size > 2*left:
			return false
		case b.lent > 0 && left < 0, awaited > 0 && awaited+b.overtook+next.size > room:
			awaited = max(awaited, next.size)
			return false
		}
		if next.overtook = awaited > 0; next.overtook {
			b.overtook += next.size
		}
		b.lent, next.share.lent = b.lent+next.size, has+next.size
		if next.granted != nil {
			go next.granted(next.Loan)
		}
		return true
	})
}

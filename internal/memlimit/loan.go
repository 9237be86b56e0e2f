package memlimit

import (
	"context"
	"slices"
)

// Loan is memory for one request. The zero value is a loan of nothing.
type Loan struct {
	share          *Share
	size           int
	kept           bool // it is from the queue's own share
	overtook, used bool
}

type borrower struct {
	Loan
	granted chan struct{}
}

// Covers reports whether the loan is as good as a new one of that size.
func (l Loan) Covers(size int) bool { return l.share != nil && l.size >= min(size, l.share.Largest()) }

// TryBorrow succeeds if the queue has room of its own, or if Borrow would not have to wait.
func (s *Share) TryBorrow(size int) (_ Loan, granted bool) {
	size = min(size, s.Largest())
	if s.keep(size) {
		return Loan{share: s, size: size, kept: true}, true
	}
	me := s.queueUp(size)
	if s.budget.leave(me) {
		return Loan{}, false
	}
	return me.Loan, true
}

// Borrow waits for its turn. It fails only when ctx ends.
func (s *Share) Borrow(ctx context.Context, size int) (Loan, error) {
	size = min(size, s.Largest())
	if s.keep(size) {
		return Loan{share: s, size: size, kept: true}, nil
	}
	me := s.queueUp(size)
	select {
	case <-me.granted:
	case <-ctx.Done():
		if s.budget.leave(me) {
			return Loan{}, ctx.Err()
		}
	}
	return me.Loan, nil
}

func (s *Share) queueUp(size int) *borrower {
	b, me := s.budget, &borrower{Loan{share: s, size: size}, make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, me)
	b.serve()
	return me
}

// leave reports false if the loan has been granted already.
func (b *Budget) leave(me *borrower) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.waiting, me)
	if i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
		b.serve()
	}
	return i >= 0
}

// Use is called, with no lock held, before the memory is allocated.
func (l *Loan) Use() {
	if l.share != nil {
		l.used = true
		l.share.budget.sweep()
	}
}

// Return ends the loan, and may be called again.
func (l *Loan) Return() {
	if l.share == nil {
		return
	}
	b := l.share.budget
	if l.used {
		b.garbage.size.Add(int64(l.size))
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
		close(next.granted)
		return true
	})
}

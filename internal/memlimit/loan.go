package memlimit

import (
	"context"
	"slices"
)

// Loan is memory for one request or copy. The zero value is a loan of nothing.
type Loan struct {
	share *Share
	size  int
	kept  bool // it is from the queue's own share
}

type borrower struct {
	size    int
	granted chan struct{}
}

// Covers reports whether the loan is as good as a new one of that size.
func (l Loan) Covers(size int) bool { return l.share != nil && l.size >= min(size, l.share.Largest()) }

// TryBorrow succeeds if the queue has room of its own, or if there is enough to lend and nobody waits.
func (s *Share) TryBorrow(size int) (_ Loan, granted bool) {
	size = min(size, s.Largest())
	if s.keep(size) {
		return Loan{s, size, true}, true
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 || !b.canLend(size) {
		return Loan{}, false
	}
	b.lent += size
	return Loan{s, size, false}, true
}

// Borrow waits for its turn. It fails only when ctx ends.
func (s *Share) Borrow(ctx context.Context, size int) (Loan, error) {
	if loan, granted := s.TryBorrow(size); granted {
		return loan, nil
	}
	b, me := s.budget, &borrower{min(size, s.Largest()), make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, me)
	b.serve()
	b.mu.Unlock()
	select {
	case <-me.granted:
		return Loan{s, me.size, false}, nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.waiting, me); i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
	} else {
		b.lent -= me.size
	}
	b.serve()
	return Loan{}, ctx.Err()
}

// Return ends the loan, and may be called again.
func (l *Loan) Return() {
	switch {
	case l.share == nil:
		return
	case l.kept:
		l.share.Free(l.size)
	default:
		b := l.share.budget
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lent -= l.size
		b.serve()
	}
	*l = Loan{}
}

// canLend allows for what is kept beyond its room. One loan is always to be had, since only requests can bring that down.
func (b *Budget) canLend(size int) bool {
	return b.lent == 0 || b.lent+size <= b.forMessages()-max(int(b.kept.Load()), b.toKeep())
}

func (b *Budget) serve() {
	for len(b.waiting) > 0 && b.canLend(b.waiting[0].size) {
		b.lent += b.waiting[0].size
		close(b.waiting[0].granted)
		b.waiting = slices.Delete(b.waiting, 0, 1)
	}
}

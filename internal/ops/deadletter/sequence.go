package deadletter

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// A slow job starts a new lap after this long, to stay clear of the broker's consumer timeout.
	longestActing = 4 * time.Minute
)

// sequence hands chosen letters to an action oldest first, however the broker has them.
type sequence struct {
	act action

	ranks map[string]int // by id, of the letters that are still to come
	ends  []int          // by rank, the size of all up to that one
	next  int
	err   error

	// Of the present lap.
	early    map[int]letter
	passed   map[int]bool
	actingAt time.Time
}

// inOrder takes as many laps as the disorder needs, which is one unless looks were interrupted or letters came during them.
func (j *job) inOrder(ctx context.Context, chosen []entry, act action) error {
	s := &sequence{act: act, ranks: make(map[string]int, len(chosen)), ends: make([]int, len(chosen)+1)}
	for rank, e := range chosen {
		s.ranks[e.id], s.ends[rank+1] = rank, s.ends[rank]+inHand(e.size)
	}
	for len(s.ranks) > 0 && s.err == nil {
		s.early, s.passed, s.actingAt = map[int]letter{}, map[int]bool{}, time.Time{}
		if err := j.lap(ctx, s); err != nil {
			return err
		}
	}
	return s.err
}

func (s *sequence) visit(ctx context.Context, p *lap, l letter) error {
	rank, chosen := s.ranks[l.ID]
	switch {
	case !chosen:
		return p.keep(l)
	case p.stopped, s.ends[rank]-s.ends[s.next] > p.job.room.early:
		s.passed[rank] = true
		return p.keep(l)
	}
	if s.early[rank] = l; rank != s.next {
		p.markDisorder()
	}
	s.advance(ctx, p, func(int) bool { return false })
	return p.ch.Err()
}

// advance acts on the letters whose turn it is, and skips those that are gone.
func (s *sequence) advance(ctx context.Context, p *lap, isGone func(rank int) bool) {
	for ; s.next < len(s.ends)-1; s.next++ {
		if s.err != nil || ctx.Err() != nil || !s.actingAt.IsZero() && time.Since(s.actingAt) > longestActing {
			p.stop()
			return
		}
		l, here := s.early[s.next]
		if !here {
			if isGone(s.next) {
				continue
			}
			return
		}
		s.actingAt = cmp.Or(s.actingAt, time.Now())
		delete(s.early, s.next)
		delete(s.ranks, l.ID)
		s.err = s.act(ctx, p, l)
	}
	p.stop()
}

func (s *sequence) end(ctx context.Context, p *lap, whole bool) error {
	if whole {
		isGone := func(rank int) bool {
			_, here := s.early[rank]
			return !here && !s.passed[rank]
		}
		s.advance(ctx, p, isGone)
		maps.DeleteFunc(s.ranks, func(_ string, rank int) bool { return rank < s.next })
	}
	for _, rank := range slices.Sorted(maps.Keys(s.early)) {
		if err := p.keep(s.early[rank]); err != nil {
			return err
		}
	}
	return nil
}

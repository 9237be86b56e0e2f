package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A slow job starts a new scan after this long, to stay clear of the broker's consumer timeout.
const longestActing = 4 * time.Minute

var errNotBack = errors.New("the broker was slow to take the letters back between two scans")

// action is what a replay or an export does with each letter.
type action struct {
	// do must lead to scan.keep or scan.remove for the letter.
	do  func(context.Context, *scan, letter) error
	err error // the first of do, which ends the job
}

func (s *scan) mayApply(ctx context.Context, a *action) bool {
	isOverdue := !s.actingSince.IsZero() && time.Since(s.actingSince) > longestActing
	return a.err == nil && ctx.Err() == nil && !isOverdue
}

func (s *scan) apply(ctx context.Context, a *action, l letter) {
	s.actingSince = cmp.Or(s.actingSince, time.Now())
	a.err = a.do(ctx, s, l)
}

// applyOldestFirst indexes the letters that a request is about, and then applies an action to them. That
// takes one more scan, or several where the queue is further out of order than memory can make up for.
func (j *job) applyOldestFirst(ctx context.Context, r Request, a *action) error {
	if err := j.memory.claimReorderBuffer(); err != nil {
		return fmt.Errorf("the command cannot start, since %w", err)
	}
	chosen, _, err := j.choose(ctx, r)
	if err != nil {
		return cmp.Or(a.err, err) // a replay of all may have begun, and failed first
	}
	v := newReorderer(chosen, a)
	for len(v.ranks) > 0 && a.err == nil {
		v.buffer = map[int]letter{}
		v.putBack = map[int]bool{}
		if err := j.scan(ctx, v); err != nil {
			return err
		}
	}
	if v.missing > 0 && j.returnsAreLate {
		return cmp.Or(a.err, fmt.Errorf("%d letters were left out, since %w; run the command again", v.missing, errNotBack))
	}
	return a.err
}

// reorderer is the visitor that applies an action to chosen letters oldest first, however the broker
// has them. A letter's rank is its position in that order.
type reorderer struct {
	action      *action
	ranks       map[string]int // by id, of the letters that are still to come
	bytesBefore []int          // by rank, the size of all older letters
	next        int            // the rank whose turn it is
	missing     int            // letters that a complete scan has not met

	// Of the present scan, by rank.
	buffer  map[int]letter // came before their turn
	putBack map[int]bool   // came too early to be buffered, and wait for the next scan
}

func newReorderer(chosen []entry, a *action) *reorderer {
	v := &reorderer{action: a, ranks: make(map[string]int, len(chosen)), bytesBefore: make([]int, len(chosen))}
	bytes := 0
	for rank, e := range chosen {
		v.ranks[e.id] = rank
		v.bytesBefore[rank] = bytes
		bytes += decodedSize(e.size)
	}
	return v
}

func (v *reorderer) visit(ctx context.Context, s *scan, l letter) error {
	rank, chosen := v.ranks[l.ID]
	switch {
	case !chosen:
		return s.keep(l)
	case s.stopped, v.bytesBefore[rank]-v.bytesBefore[v.next] > s.memory.reorderBytes:
		v.putBack[rank] = true
		return s.keep(l)
	}
	v.buffer[rank] = l
	v.advance(ctx, s, false)
	return s.err()
}

// advance applies the action to the letters whose turn it is. After a complete scan it skips those
// that were not met, which have gone from the queue.
func (v *reorderer) advance(ctx context.Context, s *scan, complete bool) {
	for v.next < len(v.bytesBefore) && s.mayApply(ctx, v.action) {
		l, buffered := v.buffer[v.next]
		switch {
		case buffered:
			delete(v.buffer, v.next)
			delete(v.ranks, l.ID)
			s.apply(ctx, v.action, l)
		case !complete || v.putBack[v.next]:
			return
		default:
			v.missing++
		}
		v.next++
	}
	s.stopped = true
}

func (v *reorderer) end(ctx context.Context, s *scan, complete bool) error {
	if complete {
		v.advance(ctx, s, true)
		maps.DeleteFunc(v.ranks, func(_ string, rank int) bool { return rank < v.next })
	}
	for _, rank := range slices.Sorted(maps.Keys(v.buffer)) {
		if err := s.keep(v.buffer[rank]); err != nil {
			return err
		}
	}
	return nil
}

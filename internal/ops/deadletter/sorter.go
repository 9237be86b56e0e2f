package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// Letters that failed side by side reach the dead queue in any order, but no further apart than a
// quarter of the room for early letters, and two seconds.
const (
	jitterShare      = 4
	maxJitterSeconds = 2
)

// action must lead to lap.keep or lap.remove for the letter. Its error ends the job.
type action func(context.Context, *lap, letter) error

// oldestFirst hands the letters that a request is about to an action.
func (j *job) oldestFirst(ctx context.Context, r Request, act action) error {
	if err := j.room.claimEarly(); err != nil {
		return fmt.Errorf("the command cannot start, since %w", err)
	}
	if r.Look != "" || r.Filter.Limit > 0 {
		chosen, _, err := j.choose(ctx, r)
		if err != nil {
			return err
		}
		return j.inOrder(ctx, chosen, act)
	}
	s := &sorter{filter: r.Filter, act: act, causes: causes{}}
	if err := j.lap(ctx, s); err != nil || s.err != nil {
		return cmp.Or(err, s.err)
	}
	j.plan(s.chosen)
	slices.SortFunc(s.left, entry.compare)
	return j.inOrder(ctx, s.left, act)
}

// sorter saves the lap that would index the letters first. It sorts them in memory, which is exact
// if they fit. Once they do not, it passes on the oldest for as long as the queue shows no sign of
// disorder, and else leaves the rest to a sequence.
type sorter struct {
	filter Filter
	causes causes
	act    action
	chosen int
	err    error

	held     []letter // oldest first
	bytes    int
	doubtful bool
	actingAt time.Time
	left     []entry // once this has begun, nothing more is held
}

func (s *sorter) visit(ctx context.Context, p *lap, l letter) error {
	if !s.filter.inScope(l, p.job.queue.IDHeader()) || s.filter.namesCauses() && !s.filter.admits(s.causes.of(l)) {
		return p.keep(l)
	}
	s.chosen++
	e := entryOf(l)
	at, _ := slices.BinarySearchFunc(s.held, e, func(held letter, e entry) int { return entryOf(held).compare(e) })
	s.doubtful = s.doubtful || p.metDisorder || isOvertaking(e, s.held[at:], p.job.room.early) || p.counting && l.Priority != 0
	p.markDisorder()
	s.held, s.bytes = slices.Insert(s.held, at, l), s.bytes+inHand(e.size)
	if !s.doubtful {
		s.passOn(ctx, p, p.job.room.early)
	}
	if s.bytes > p.job.room.early || s.left != nil {
		return s.leave(p)
	}
	return nil
}

// isOvertaking reports whether a letter comes after more of the newer ones than jitter explains.
func isOvertaking(e entry, newer []letter, room int) bool {
	return len(newer)*inHand(e.size) > room/jitterShare || len(newer) > 0 && entryOf(newer[len(newer)-1]).second > e.second+maxJitterSeconds
}

// passOn acts on the oldest letters until no more than so many bytes are held, or the acting has to end.
func (s *sorter) passOn(ctx context.Context, p *lap, bytes int) {
	for s.bytes > bytes && s.left == nil {
		s.actingAt = cmp.Or(s.actingAt, time.Now())
		if s.err = cmp.Or(s.err, ctx.Err()); s.err != nil || time.Since(s.actingAt) > longestActing {
			return
		}
		if s.filter.ChoosesAll() && !p.shared {
			p.job.plan(s.chosen + max(p.total-p.seen, 0))
		} else {
			p.job.plan(s.chosen)
		}
		oldest := s.held[0]
		s.held[0], s.held, s.bytes = letter{}, s.held[1:], s.bytes-inHand(oldest.Size)
		s.err = s.act(ctx, p, oldest)
	}
}

func (s *sorter) leave(p *lap) error {
	for _, l := range s.held {
		if s.err == nil {
			s.left = append(s.left, entryOf(l))
			if err := p.job.room.grow(2 * entryCost); err != nil {
				s.err = tooManyLetters(err)
			}
		}
		if err := p.keep(l); err != nil {
			return err
		}
	}
	s.held, s.bytes = nil, 0
	return nil
}

func (s *sorter) end(ctx context.Context, p *lap, whole bool) error {
	if whole {
		s.passOn(ctx, p, 0)
	}
	return s.leave(p)
}

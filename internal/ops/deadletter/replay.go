package deadletter

import (
	"cmp"
	"context"
	"errors"
	"time"

	"amqp-supervisor/internal/rabbit/topology"

	"golang.org/x/time/rate"
)

// Replay moves letters back to their queue, oldest first and with fresh attempts, at most perSecond
// if that is above 0. It takes only those that were there when it began, so it ends even if they fail
// again. It may be cancelled at any time: a letter is acked only once its copy is confirmed.
func (s *Service) Replay(ctx context.Context, r Request, perSecond float64) (Progress, error) {
	r.action = "replay"
	return s.run(ctx, r, func(ctx context.Context, j *job) error {
		defer s.indexes.forget(r.Queue.ID())
		target, err := j.newTarget()
		if err != nil {
			return err
		}
		replayer := &replayer{target: target, pace: newPace(perSecond)}
		replay := &action{do: replayer.replay}
		j.willRemove = true
		j.emptiesQueue = r.Filter.ChoosesAll() && j.queue.HasDeadQueue()
		if j.emptiesQueue && r.Look == "" {
			j.replayOfAll = replay
		}
		if err := j.applyOldestFirst(ctx, r, replay); err != nil {
			return err
		}
		return target.refusal
	})
}

// newPace takes 0 for no limit.
func newPace(perSecond float64) *rate.Limiter {
	burst := 1 + int(min(perSecond/100, maxBatchSize))
	return rate.NewLimiter(cmp.Or(rate.Limit(perSecond), rate.Inf), burst)
}

type replayer struct {
	target *target
	pace   *rate.Limiter
}

func (r *replayer) replay(ctx context.Context, s *scan, l letter) error {
	turn := time.Now().Add(r.pace.Reserve().Delay())
	if err := r.target.awaitTime(ctx, s.window, turn); err != nil {
		return errors.Join(err, s.keep(l))
	}
	return r.target.publish(s.window, l.Message, func(refusal error) {
		if refusal == nil {
			s.remove(l)
		} else {
			s.keepWithoutPublishing(l)
		}
	})
}

// A replay of all letters is the way out of a dead queue that is too full or too long for anything else.
// So it must work where an index cannot be made safely. It then gives up the exact order, and no letter.

// replayStranded replays, out of their turn, the letters that would otherwise have to be returned.
func (s *scan) replayStranded(ctx context.Context) error {
	for len(s.stranded) > 0 {
		l := s.stranded[0]
		s.stranded[0] = letter{} // lets it be collected
		s.stranded = s.stranded[1:]
		if s.fallback != nil && s.mayApply(ctx, s.fallback) {
			s.replayOutOfTurn(ctx, l)
			continue
		}
		s.fallback = nil
		if err := s.keep(l); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) replayOutOfTurn(ctx context.Context, l letter) {
	if !s.job.hasPlanned {
		s.job.plan(s.total)
	}
	s.apply(ctx, s.fallback, l)
}

// indexOrReplay is the visitor of the first scan in a replay of all letters.
type indexOrReplay struct {
	*indexer
	decided, skipsIndex bool
	cutShort            bool // the present scan has stopped replaying
	resumed             bool // it is not the first
}

// run takes further scans where a replay with no index outlasts longestActing.
func (v *indexOrReplay) run(ctx context.Context, j *job) error {
	for {
		v.cutShort = false
		if err := j.scan(ctx, v); err != nil || !v.cutShort {
			return err
		}
		if err := j.replayOfAll.err; err != nil {
			return err
		}
		v.resumed = true
	}
}

func (v *indexOrReplay) visit(ctx context.Context, s *scan, l letter) error {
	if !v.decided {
		v.decided = true
		// Each letter needs an entry in the index, and then a rank.
		v.skipsIndex = s.copiesCouldDropLetters() || s.memory.reserve(2*s.total*entryCost) != nil
	}
	switch {
	case !v.skipsIndex:
		return v.indexer.visit(ctx, s, l)
	case s.fallback == nil || !s.mayApply(ctx, s.fallback):
		// Reading on would copy all the rest.
		v.cutShort = true
		s.abandoned = true
		return s.keep(l)
	case v.resumed && l.Failure.At.After(v.index.at):
		return s.keep(l) // it has come since the replay began
	}
	s.replayOutOfTurn(ctx, l)
	return s.err()
}

// copiesCouldDropLetters reports whether the duplicates that a crash leaves could take the queue
// past a length limit at which it drops its oldest letters.
func (s *scan) copiesCouldDropLetters() bool {
	traits := &s.job.traits
	afterCrash := s.total + min(s.total, 2*maxUnconfirmed)
	// A limit in bytes, or one in a policy that cannot be seen, may be at any length.
	mayPassLimit := traits.DeadMaxLength == topology.NoLimit || int64(afterCrash) > traits.DeadMaxLength
	return s.countsReturns && traits.DeadMayDrop && mayPassLimit
}

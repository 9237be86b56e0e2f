package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/time/rate"
)

// choose finds the letters that a request is about. With a look, they are exactly those that were shown.
func (j *job) choose(ctx context.Context, r Request) (chosen []entry, look string, err error) {
	found := j.service.readings.find(r, r.Look != "")
	if found == nil {
		if found, err = j.read(ctx, r.Filter, nil); err != nil {
			return nil, "", err
		}
		if r.Look != "" && !found.narrowTo(r.Look) {
			return nil, "", ErrChanged
		}
	}
	chosen = found.choose(r.Filter)
	if err := j.room.grow(len(chosen) * entryCost); err != nil {
		return nil, "", tooManyLetters(err)
	}
	j.plan(len(chosen))
	return chosen, cmp.Or(r.Look, found.look), nil
}

func tooManyLetters(err error) error {
	return fmt.Errorf("too many letters match, and %w; a filter such as --until narrows them down", err)
}

// Count is a dry run of Replay or Drop. It also gives the look that stands for the letters.
func (s *Service) Count(ctx context.Context, r Request) (Progress, string, error) {
	var look string
	progress, err := s.run(ctx, r, func(ctx context.Context, j *job) (err error) {
		_, look, err = j.choose(ctx, r)
		return err
	})
	if err != nil {
		return progress, "", err // the job may still be running
	}
	return progress, look, nil
}

// Replay moves letters back to their queue, oldest first and with fresh attempts, at most perSecond
// if that is above 0. It takes only those that were there when it began, so it ends even if they fail
// again. It may be cancelled at any time: a letter is acked only once its copy is confirmed.
func (s *Service) Replay(ctx context.Context, r Request, perSecond float64) (Progress, error) {
	return s.run(ctx, r, func(ctx context.Context, j *job) error {
		defer s.readings.forget(r.Queue.ID())
		j.removes, j.keepsNone = true, r.Filter.ChoosesAll() && j.queue.HasDeadQueue()
		target, err := j.newTarget()
		if err != nil {
			return err
		}
		v := &replay{target: target, pace: rate.NewLimiter(cmp.Or(rate.Limit(perSecond), rate.Inf), 1+int(min(perSecond/100, maxPortion)))}
		if err := j.oldestFirst(ctx, r, v.act); err != nil {
			return err
		}
		return target.refusal
	})
}

type replay struct {
	*target
	pace *rate.Limiter
}

func (v *replay) act(ctx context.Context, p *lap, l letter) error {
	var err error
	if delay := v.pace.Reserve().Delay(); delay > 0 {
		err = cmp.Or(p.drain(), sleep(ctx, delay))
	}
	if err = cmp.Or(err, v.awaitRoom(ctx, p.outbox)); err != nil {
		return errors.Join(err, p.keep(l))
	}
	return v.send(p.outbox, l.Message, func(refusal error) {
		if refusal == nil {
			p.remove(l)
		} else {
			p.keepLater(l)
		}
	})
}

// Drop discards letters.
func (s *Service) Drop(ctx context.Context, r Request) (Progress, error) {
	return s.run(ctx, r, func(ctx context.Context, j *job) error {
		defer s.readings.forget(r.Queue.ID())
		j.removes = true
		// With nothing to put back, this works under an alarm too, and may be what ends it.
		if r.Filter.ChoosesAll() && r.Look == "" {
			j.keepsNone = j.queue.HasDeadQueue()
			j.dropsAll = true
			return j.lap(ctx, &dropper{all: true})
		}
		chosen, _, err := j.choose(ctx, r)
		if err != nil || len(chosen) == 0 {
			return err
		}
		v := &dropper{ids: make(map[string]bool, len(chosen))}
		for _, e := range chosen {
			v.ids[e.id] = true
		}
		return j.lap(ctx, v)
	})
}

type dropper struct {
	all bool
	ids map[string]bool // that are still to come
}

func (v *dropper) visit(ctx context.Context, p *lap, l letter) error {
	// After an interruption, the few letters in hand go too if they cannot be put back safely.
	if !v.all && !v.ids[l.ID] || ctx.Err() != nil && p.canCopy {
		return p.keep(l)
	}
	p.remove(l)
	if delete(v.ids, l.ID); !v.all && len(v.ids) == 0 {
		p.stop()
	}
	return nil
}

func (*dropper) end(context.Context, *lap, bool) error { return nil }

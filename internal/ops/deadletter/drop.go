package deadletter

import "context"

// Drop discards letters.
func (s *Service) Drop(ctx context.Context, r Request) (Progress, error) {
	r.action = "drop"
	return s.run(ctx, r, func(ctx context.Context, j *job) error {
		defer s.indexes.forget(r.Queue.ID())
		j.willRemove = true
		// With nothing to put back, this works under an alarm too, and may be what ends it.
		if r.Filter.ChoosesAll() && r.Look == "" {
			j.emptiesQueue = j.queue.HasDeadQueue()
			j.dropsAll = true
			return j.scan(ctx, &dropper{all: true})
		}
		chosen, _, err := j.choose(ctx, r)
		if err != nil || len(chosen) == 0 {
			return err
		}
		v := &dropper{ids: make(map[string]bool, len(chosen))}
		for _, e := range chosen {
			v.ids[e.id] = true
		}
		return j.scan(ctx, v)
	})
}

// dropper is the visitor that removes all letters, or those with certain ids.
type dropper struct {
	all bool
	ids map[string]bool // that are still to come
}

func (v *dropper) visit(ctx context.Context, s *scan, l letter) error {
	chosen := v.ids[l.ID] || v.all && !s.hasJumpedQueue(l)
	if !chosen {
		return s.keep(l)
	}
	// After an interruption the few chosen letters in hand stay, unless a return could lose them anyway.
	if ctx.Err() != nil && s.job.cannotPublish == nil {
		return s.keep(l)
	}
	s.remove(l)
	delete(v.ids, l.ID)
	if !v.all && len(v.ids) == 0 {
		s.stopped = true
	}
	return nil
}

func (*dropper) end(context.Context, *scan, bool) error { return nil }

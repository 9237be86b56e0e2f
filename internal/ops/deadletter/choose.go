package deadletter

import (
	"cmp"
	"context"
	"fmt"
)

// choose finds the letters that a request is about, oldest first. With a look, they are exactly those that were shown.
func (j *job) choose(ctx context.Context, r Request) (chosen []entry, look string, err error) {
	found := j.service.indexes.find(r, r.Look != "")
	if found == nil {
		found, err = j.buildIndex(ctx, r.Filter, nil)
		if err != nil {
			return nil, "", err
		}
		if r.Look != "" && !found.narrowTo(r.Look) {
			return nil, "", ErrChanged
		}
	}
	chosen = found.choose(r.Filter)
	if err := j.memory.grow(len(chosen) * entryCost); err != nil {
		return nil, "", tooManyLetters(err)
	}
	j.plan(len(j.removed) + len(chosen))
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

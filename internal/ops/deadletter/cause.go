package deadletter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"amqp-supervisor/internal/engine/delivery"
)

const (
	maxCauses = 200
	// blank stands for a part of an error that varies.
	blank = "*"
)

// Cause is a group of letters that failed in the same way.
type Cause struct {
	ID string `json:"id"`
	causeKey
	Count int       `json:"count"`
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

type causeKey struct {
	Status     int    `json:"status"`
	Error      string `json:"error"` // with blanks
	RoutingKey string `json:"routing_key"`
}

// variablePart is a word with a digit or an @ in it, such as a count, a duration, an address or an id.
var variablePart = regexp.MustCompile(`\[?[\w.:@/+-]*[\d@](?:[\w.:@/\]-]*\w)?`)

func causeOf(l letter) causeKey {
	status := strconv.Itoa(l.Failure.Status)
	text := variablePart.ReplaceAllStringFunc(l.Failure.Error, func(part string) string {
		if part == status {
			return part
		}
		return blank
	})
	if len(l.Failure.Error) > delivery.ExcerptSize {
		// The handler's answer was cut, and where depends on the length of its variable parts.
		// Cutting at a multiple of 32 bytes makes most such errors the same again.
		text = strings.ToValidUTF8(text[:min(len(text), 2*delivery.ExcerptSize)&^31], "") + "…"
	}
	return causeKey{l.Failure.Status, text, l.RoutingKey}
}

func newCause(f causeKey) *Cause {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q", f.Status, f.Error, f.RoutingKey))
	return &Cause{ID: fmt.Sprintf("%x", sum[:6]), causeKey: f}
}

// causes gives all letters of a cause the same value.
type causes map[causeKey]*Cause

// of remembers errors as they are written too, since most repeat and blanking is slow.
func (known causes) of(l letter) *Cause {
	written := causeKey{l.Failure.Status, l.Failure.Error, l.RoutingKey}
	if cause := known[written]; cause != nil {
		return cause
	}
	blanked := causeOf(l)
	if known[blanked] == nil {
		known[blanked] = newCause(blanked)
	}
	if len(known) < maxCauses {
		known[written] = known[blanked]
	}
	return known[blanked]
}

// Summary is the causes of the letters that match a filter, largest first.
type Summary struct {
	About
	Causes     []Cause `json:"causes"`
	MoreCauses int     `json:"more_causes"` // that are left out
}

// Summarize groups letters by cause.
func (s *Service) Summarize(ctx context.Context, r Request) (Summary, error) {
	found := s.indexes.find(r, r.Look != "")
	if found == nil {
		_, err := s.run(ctx, r, func(ctx context.Context, j *job) (err error) {
			found, err = j.buildIndex(ctx, r.Filter, j.newPageCache(0, time.Time{}))
			if err == nil {
				s.indexes.add(found)
			}
			return err
		})
		if err != nil {
			return Summary{}, err
		}
	}
	chosen := found.choose(r.Filter)
	groups := map[*Cause]int{}
	all := []Cause{}
	for _, e := range chosen {
		at := e.failedAt()
		i, known := groups[e.cause]
		if !known {
			i = len(all)
			all = append(all, *e.cause)
			groups[e.cause] = i
		}
		c := &all[i]
		c.Count++
		c.First = cmp.Or(c.First, at)
		c.Last = at
	}
	slices.SortStableFunc(all, func(a, b Cause) int { return b.Count - a.Count })
	shown := min(len(all), maxCauses)
	return Summary{found.about(len(chosen)), all[:shown], len(all) - shown}, nil
}

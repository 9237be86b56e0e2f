package topology

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/errtext"
)

// Side is what is known of a wait or dead queue.
type Side struct {
	Arguments amqp.Table // nil unless it is known to exist
	Refusal   error

	needed   bool         // this process has had a message for it
	sought   bool         // someone else may have made it, so the next round asks
	asserted bool         // on this connection
	vanished [2]time.Time // the last two times that it was found gone, the latest first

	ready    int
	recounts int // rounds in which it is still to be counted
	reader   DeadReader
}

// Two deletions further apart than this are taken for an operator's doing.
const longestExpiry = time.Hour

// KeepsVanishing reports whether something deletes the queue again and again, as the policy key
// expires does to a quorum queue that has no consumer.
func (s Side) KeepsVanishing(now time.Time) bool {
	gap := s.vanished[0].Sub(s.vanished[1])
	return !s.vanished[1].IsZero() && gap <= longestExpiry && now.Sub(s.vanished[0]) < 2*gap+time.Minute
}

// noteVanished ignores a time that the last one covers: a copy and a round can meet the same deletion.
func (s *Side) noteVanished(at time.Time) {
	if at.After(s.vanished[0]) {
		s.vanished = [2]time.Time{at, s.vanished[0]}
	}
}

// apply counts the queue, and checks its arguments once on each connection. If it is missing, it
// is made only where wanted.
func (s *Side) apply(ch Declarer, q Queue, wanted bool) (counts pool.Counts, err error) {
	if !wanted || s.Arguments != nil {
		// Declaring would hide that the queue had gone. Asking too keeps a classic queue from expiring.
		counts, err = ch.Inspect(q.Name)
		if err == nil && s.asserted || err != nil && !pool.IsRefusal(err) {
			return counts, err
		}
		if pool.Code(err) == amqp.NotFound && s.asserted {
			defer func() { s.noteVanished(time.Now()) }()
		}
		if pool.IsAbsent(err) {
			if s.Arguments, s.asserted = nil, false; !wanted {
				return pool.Counts{}, nil
			}
		}
	}
	form, err := q.Assert(s.Arguments, func(form amqp.Table) (err error) {
		counts, err = ch.DeclareQueue(q.Name, form)
		return err
	})
	if s.asserted = err == nil; s.asserted {
		s.Arguments = form
	}
	return counts, err
}

// count takes the broker's answer. A count that has moved is taken again, until it stands still.
func (s *Side) count(counts pool.Counts, isDead bool) {
	looking := isDead && s.reader.IsLooking(counts)
	if looking {
		counts.Ready = max(counts.Ready, s.ready)
	}
	s.recounts = max(s.recounts-1, 0)
	// Retries leave by themselves, and dead letters only through a consumer.
	if counts.Ready != s.ready || looking || !isDead && counts.Ready > 0 {
		s.recounts = max(s.recounts, 1)
	}
	s.ready = counts.Ready
}

// Assert makes a wait or dead queue, or takes one that exists in any of its forms as it is, since
// arguments cannot be changed. It tries likely first, if that is not nil, and returns the form in force.
func (q Queue) Assert(likely amqp.Table, declare func(form amqp.Table) error) (_ amqp.Table, refusal error) {
	forms := slices.Concat([]amqp.Table{q.Arguments}, q.OtherForms)
	if i := slices.IndexFunc(forms, func(form amqp.Table) bool { return reflect.DeepEqual(form, likely) }); i > 0 {
		forms[0], forms[i] = forms[i], forms[0]
	}
	for _, form := range forms {
		switch err := declare(form); {
		case err == nil:
			return form, nil
		case errtext.IsInequivalent(err):
			refusal = cmp.Or(refusal, err)
		default:
			return nil, err
		}
	}
	return nil, refusal
}

// A consumer of a dead queue that stays for longer than this is taken to remove what it gets.
const longestLook = 5 * time.Minute

// DeadReader follows whether a look may be holding letters, which the broker's count leaves out.
type DeadReader struct {
	since time.Time // zero while the queue has no consumer
}

// IsLooking takes the latest counts of the dead queue.
func (r *DeadReader) IsLooking(counts pool.Counts) bool {
	if counts.Consumers == 0 {
		r.since = time.Time{}
		return false
	}
	r.since = cmp.Or(r.since, time.Now())
	return time.Since(r.since) < longestLook
}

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

	used     bool         // this process has had a message for it
	mayExist bool         // someone else may have made it, so the next sync asks
	verified bool         // the broker has accepted Arguments on this connection
	vanished [2]time.Time // the last two times that it was found gone, the latest first

	ready    int
	recounts int // how many more syncs are to count it
	reader   DeadReader
}

// Ready is the broker's latest count.
func (s Side) Ready() int { return s.ready }

// Two deletions further apart than this are taken for an operator's doing.
const longestExpiry = time.Hour

// KeepsVanishing reports whether something deletes the queue again and again, as the policy key
// expires does to a quorum queue that has no consumer.
func (s Side) KeepsVanishing(now time.Time) bool {
	gap := s.vanished[0].Sub(s.vanished[1])
	return !s.vanished[1].IsZero() && gap <= longestExpiry && now.Sub(s.vanished[0]) < 2*gap+time.Minute
}

// noteVanished ignores a time that the last one covers: a copy and a sync can meet the same deletion.
func (s *Side) noteVanished(at time.Time) {
	if at.After(s.vanished[0]) {
		s.vanished = [2]time.Time{at, s.vanished[0]}
	}
}

// apply counts the queue, and checks its arguments once on each connection. If it is missing, it
// is made only where wanted.
func (s *Side) apply(ch Declarer, q Queue, wanted bool) (pool.Counts, error) {
	if wanted && s.Arguments == nil {
		return s.declare(ch, q)
	}
	// It asks first, since a declare would hide that the queue had gone. Asking also keeps a classic
	// queue from expiring.
	counts, err := ch.Inspect(q.Name)
	if err == nil && s.verified {
		return counts, nil
	}
	if err != nil && !pool.IsRefusal(err) {
		return counts, err
	}
	if pool.Code(err) == amqp.NotFound && s.verified {
		// Noted after the declare, so that it covers each copy that has missed the queue until then.
		defer func() { s.noteVanished(time.Now()) }()
	}
	if errtext.IsNoQueue(err) {
		s.Arguments = nil
		s.verified = false
		if !wanted {
			return pool.Counts{}, nil
		}
	}
	return s.declare(ch, q)
}

func (s *Side) declare(ch Declarer, q Queue) (counts pool.Counts, err error) {
	accepted, err := q.Assert(s.Arguments, func(arguments amqp.Table) (err error) {
		counts, err = ch.DeclareQueue(q.Name, arguments)
		return err
	})
	s.verified = err == nil
	if s.verified {
		s.Arguments = accepted
	}
	return counts, err
}

// count takes the broker's answer. A count that has moved is taken again, until it stands still.
func (s *Side) count(counts pool.Counts, isDead bool) {
	scanning := isDead && s.reader.Observe(counts)
	if scanning {
		counts.Ready = max(counts.Ready, s.ready)
	}
	s.recounts = max(s.recounts-1, 0)
	// Retries leave by themselves, and dead letters only through a consumer.
	if counts.Ready != s.ready || scanning || !isDead && counts.Ready > 0 {
		s.recounts = max(s.recounts, 1)
	}
	s.ready = counts.Ready
}

// Assert makes a wait or dead queue. Arguments cannot be changed, so one that exists with any of
// OtherArguments is taken as it is. It tries likely first, if that is not nil, and returns the
// arguments that the broker has accepted.
func (q Queue) Assert(likely amqp.Table, declare func(arguments amqp.Table) error) (_ amqp.Table, refusal error) {
	variants := slices.Concat([]amqp.Table{q.Arguments}, q.OtherArguments)
	if i := slices.IndexFunc(variants, func(variant amqp.Table) bool { return reflect.DeepEqual(variant, likely) }); i > 0 {
		variants[0], variants[i] = variants[i], variants[0]
	}
	for _, arguments := range variants {
		err := declare(arguments)
		if err == nil {
			return arguments, nil
		}
		if !errtext.IsInequivalent(err) {
			return nil, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}

// A consumer of a dead queue that stays for longer than this is taken to remove what it gets.
const longestScan = 5 * time.Minute

// DeadReader follows whether a `dead` command may be holding letters unacked, which the broker's count leaves out.
type DeadReader struct {
	since time.Time // zero while the queue has no consumer
}

// Observe notes the latest counts of the dead queue, and reports whether its consumer may be such a command.
func (r *DeadReader) Observe(counts pool.Counts) (scanning bool) {
	if counts.Consumers == 0 {
		r.since = time.Time{}
		return false
	}
	r.since = cmp.Or(r.since, time.Now())
	return time.Since(r.since) < longestScan
}

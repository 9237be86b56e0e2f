package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/message/selector"
	"amqp-supervisor/internal/rabbit/stored"
)

// letter is a dead letter that has been delivered, and not yet settled.
type letter struct {
	*stored.Letter
	handle handle
}

// decodedSize is about what a letter of that size takes of memory.
func decodedSize(size int) int { return size + 2<<10 }

// visitor is given each of the queue's letters once, in the order in which the broker has them.
type visitor interface {
	// visit must lead to scan.keep or scan.remove for the letter, at the latest in end.
	visit(context.Context, *scan, letter) error
	// end is told whether the scan has seen every letter.
	end(ctx context.Context, s *scan, complete bool) error
}

// scan is one pass over the letters that were in the dead queue when it began.
type scan struct {
	*restorer
	visitor    visitor
	identities *identities // nil if there is no memory for them
	duplicates []handle    // acked at the end

	total       int // letters in the queue at countedAt
	countedAt   time.Time
	seen        int
	uncounted   int // new letters that were served ahead of counted ones
	ownInARow   int // how many of its own copies it has met since the last other letter
	metPriority bool
	lastPlace   int64
	stopped     bool      // the visitor needs no more letters, though it may still be given some
	abandoned   bool      // the visitor has ended it, although that leaves the letters in another order
	actingSince time.Time // zero until an action has been applied
}

var (
	errOtherReader = errors.New("the dead queue has another consumer")
	errOvertaken   = errors.New("a look cannot reach the letters of priority 0, which the broker keeps behind its own copies; " +
		"none was lost; have broker.management.url show that the dead queue has no delivery limit")
)

// After a long scan a job pauses for this long, so that others get a turn and new letters can be counted.
const pauseBetweenScans = 3 * time.Second

// scan waits until the dead queue has no consumer, and then reads it.
func (j *job) scan(ctx context.Context, v visitor) error {
	if j.lastScanTook >= longestActing {
		if !clock.Sleep(ctx, pauseBetweenScans) {
			return ctx.Err()
		}
	}
	began := time.Now()
	defer func() { j.lastScanTook = time.Since(began) }()
	countsReturns, err := j.countsReturns()
	if err != nil {
		return err
	}
	deadline := time.Now().Add(busyAfter)
	for time.Now().Before(deadline) {
		if err := j.tryScan(ctx, v, countsReturns); !errors.Is(err, errOtherReader) {
			return err
		}
		if err := j.waitFor(ctx, otherReader, 20*time.Millisecond+rand.N(200*time.Millisecond)); err != nil {
			return err
		}
	}
	return ErrBusy
}

func (j *job) tryScan(ctx context.Context, v visitor, countsReturns bool) error {
	ch, err := j.conn.OpenChannel()
	if err != nil {
		return err
	}
	s := &scan{restorer: newRestorer(j, ch, countsReturns), visitor: v}
	defer s.close()
	counts, err := s.counts()
	switch {
	case err != nil && !j.isNotMadeYet(err):
		return err
	case counts.Consumers > 0:
		return errOtherReader
	case counts.Ready == 0:
		return cmp.Or(v.end(ctx, s, true), ctx.Err())
	}
	if err := s.prepare(counts.Ready); err != nil {
		return err
	}
	return s.run(ctx)
}

// prepare does all that may refuse the scan while no letter is in hand.
func (s *scan) prepare(letters int) error {
	j := s.job
	if err := j.memory.identities.cover((letters + len(j.removed)) * identityCost); err == nil {
		s.identities = newIdentities(j.removed)
	} else if !j.dropsAll {
		return fmt.Errorf("the dead queue has %d letters, so %w; raise the limit, or drop them all", letters, err)
	}
	if err := s.checkRestorable(letters); err != nil {
		return err
	}
	// Acks are cheaper on several channels, but a classic queue is slow to take letters back from several.
	// So it is indexed, which is before the job has a plan, on one channel.
	if s.countsReturns || j.willRemove && (j.hasPlanned || j.dropsAll) {
		s.allowExtraChannels(letters / maxUnackedPerChannel)
	}
	return nil
}

func (s *scan) run(ctx context.Context) error {
	if _, err := s.request(1); err != nil {
		return err
	}
	first, _, err := s.receive()
	if err != nil {
		return err
	}
	counts, err := s.counts()
	if err != nil {
		return err
	}
	if counts.Consumers > 1 {
		return s.backOff(ctx, first)
	}
	s.total = len(first) + counts.Ready
	s.countedAt = time.Now()

	complete, err := s.readAll(ctx, first)
	if err != nil {
		return err
	}
	if err := s.visitor.end(ctx, s, complete); err != nil {
		return err
	}
	if err := s.finish(ctx); err != nil {
		return err
	}
	switch {
	case s.overfull:
		return errOverfull
	case !complete && s.isCircling():
		return errOvertaken
	default:
		return ctx.Err()
	}
}

// backOff puts the first letter back, where another reader has begun at the same moment.
func (s *scan) backOff(ctx context.Context, batch []received) error {
	for _, d := range batch {
		l, err := s.decode(d)
		if err != nil {
			return err
		}
		if isProbe(&d.Delivery) {
			s.ack(l.handle)
		} else if err := s.keep(l); err != nil {
			return err
		}
	}
	if err := s.finish(ctx); err != nil {
		return err
	}
	return errOtherReader
}

// readAll requests each batch before it works on the one before. It requests no more than is left
// to see, plus its own copies where those are in the way.
func (s *scan) readAll(ctx context.Context, batch []received) (complete bool, err error) {
	for {
		goesOn := s.shouldGoOn(ctx)
		left := s.total - s.seen - len(batch) + min(s.ownInARow, s.copies)
		requested := 0
		if goesOn && left > 0 && s.seen < s.total {
			requested, err = s.request(left)
			if err != nil {
				return false, err
			}
		}
		if err := s.handleBatch(ctx, batch, requested); err != nil {
			return false, err
		}
		batch = nil
		switch {
		case requested > 0:
			var empty bool
			batch, empty, err = s.receive()
			if err != nil {
				return false, err
			}
			if empty {
				return true, s.handleBatch(ctx, batch, 0)
			}
		case s.seen >= s.total:
			return true, nil
		case !goesOn:
			return false, nil
		}
	}
}

func (s *scan) shouldGoOn(ctx context.Context) bool {
	switch {
	case s.overfull, s.abandoned, s.isCircling(), s.job.service.hurrying.Load():
		return false
	case s.copiesLetters() && s.ownInARow == 0:
		// Copies go to the end of the queue, so only a complete scan leaves the letters in the order
		// in which it found them. It goes on even if nobody waits for it any more.
		return true
	default:
		return ctx.Err() == nil && !s.stopped
	}
}

// isCircling reports whether the scan has met each of its copies twice, and nothing else in between.
func (s *scan) isCircling() bool {
	return s.ownInARow > 2*(s.copies+len(s.held)+len(s.window.unconfirmed)+s.returned)
}

// handleBatch is told how many more letters have been requested already.
func (s *scan) handleBatch(ctx context.Context, batch []received, requested int) error {
	metOwnCopy := false
	for _, d := range batch {
		if err := s.handle(ctx, d); err != nil {
			return err
		}
		metOwnCopy = metOwnCopy || s.ownInARow > 0
		if err := s.replayStranded(ctx); err != nil {
			return err
		}
	}
	s.job.progress.read(s.seen, s.total)
	switch {
	case metOwnCopy:
		return s.recount(requested)
	case s.seen <= 1:
		return s.window.drain() // a full queue then shows before many letters are in hand
	default:
		return nil
	}
}

// handle decides what becomes of one delivery.
func (s *scan) handle(ctx context.Context, d received) error {
	l, err := s.decode(d)
	if err != nil {
		return err
	}
	if l.Scan == s.name {
		s.ownInARow++
		return s.keepOwnCopy(l)
	}
	s.ownInARow = 0
	s.metPriority = s.metPriority || l.Priority != 0
	// A counted letter that has expired never comes. New ones must make up for it at last, or the scan would not end.
	if s.hasJumpedQueue(l) && s.uncounted < max(s.total, maxBatchSize) {
		s.uncounted++
	} else {
		s.seen++
	}
	switch {
	case isProbe(&d.Delivery):
		s.ack(l.handle)
		return nil
	case l.Foreign:
		return s.keep(l)
	case s.identities.seenBefore(l):
		s.freeBody(l.handle)
		s.duplicates = append(s.duplicates, l.handle)
		return nil
	default:
		s.identities.makeUnique(l)
		return s.visitor.visit(ctx, s, l)
	}
}

// hasJumpedQueue reports whether a letter has come after the count, and is served ahead of counted ones.
// Where letters have priorities, even one with none can be: RabbitMQ 4.0 to 4.2 serve it after every
// second letter of a high priority, and 4.3 before all of priorities 1 to 3. Elsewhere a letter that
// looks new is taken to come from a replica whose clock is ahead.
func (s *scan) hasJumpedQueue(l letter) bool {
	looksNew := l.Stamped && l.Place >= s.countedAt.UnixNano()
	return looksNew && (s.metPriority || s.countsReturns && s.conn.HasStrictPriorities())
}

// recount ends the scan where letters have gone meanwhile, as by a purge or an expiry, and only its own copies are left.
func (s *scan) recount(requested int) error {
	if err := s.window.drain(); err != nil {
		return err
	}
	counts, err := s.counts()
	if err != nil {
		return err
	}
	if counts.Ready+requested <= s.copies {
		s.total = s.seen
	}
	return nil
}

func (s *scan) decode(d received) (letter, error) {
	if err := s.loadBody(&d); err != nil {
		return letter{}, err
	}
	read := stored.FromDeadLetter
	if s.isOwners {
		read = stored.FromRejected
	}
	l := letter{read(s.job.queue.Name, &d.Delivery), d.handle}
	selector.ReadBody(s.job.queue, &l.Message, l.OpenBody) // for id_from
	if !l.Stamped {
		// It sorts after the stamped letters of its second, which were ahead of it when they got their stamps.
		s.lastPlace = max(s.lastPlace+1, time.Now().UnixNano())
		l.Place = s.lastPlace
	}
	return l, nil
}

// finish puts back the letters that are still in hand, and sends the last acks.
func (s *scan) finish(ctx context.Context) error {
	if err := s.window.drain(); err != nil {
		return err
	}
	if s.isOwners && !s.heldTooMany && len(s.held) > 0 {
		if err := s.probeDeliveryLimit(); err != nil {
			return err
		}
	}
	for len(s.held)+len(s.stranded) > 0 {
		if err := s.restoreHeld(); err != nil {
			return err
		}
		if err := s.replayStranded(ctx); err != nil {
			return err
		}
		if err := s.window.drain(); err != nil {
			return err
		}
	}
	if err := s.removeDuplicates(); err != nil {
		return err
	}
	// A classic queue takes back unharmed what the acks make it send, so its consumer stays until the channel closes.
	return s.flushAcks(s.countsReturns)
}

// removeDuplicates first makes sure that no channel has been lost, as to the consumer timeout. The
// letters of a lost channel are delivered again on another, and then only look like duplicates.
func (s *scan) removeDuplicates() error {
	if len(s.duplicates) == 0 {
		return nil
	}
	if err := s.sync(); err != nil {
		return err
	}
	for _, duplicate := range s.duplicates {
		s.ack(duplicate)
	}
	return nil
}

// remove takes a letter out of the dead queue for good.
func (s *scan) remove(l letter) {
	s.ack(l.handle)
	if !s.job.dropsAll {
		s.job.removed[hashID(l.ID)] = true
	}
	s.job.progress.handled()
}

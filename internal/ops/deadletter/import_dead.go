package deadletter

import (
	"cmp"
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/internal/rabbit/topology"
)

// ImportDead puts letters into the dead queue, with their ids, attempts, causes and times.
//
// A letter's place is the number of its line, so a file that is imported twice gives the same stamps
// twice. A scan removes such duplicates, and one follows the file's last part.
func (s *Service) ImportDead(ctx context.Context, r Request, u *Upload, isLastPart bool) (Progress, error) {
	r.imports = true
	r.action = "import"
	progress, err := s.run(ctx, r, func(ctx context.Context, j *job) error {
		defer s.indexes.forget(r.Queue.ID())
		before, err := j.importToDeadQueue(ctx, u)
		if err != nil || !isLastPart || before == 0 {
			return err
		}
		if err := j.scan(ctx, keepAll{}); err != nil {
			return fmt.Errorf("the letters are in the dead queue, but any that were there already stay twice until the next look: %w", err)
		}
		return nil
	})
	progress.Chosen = u.count
	return progress, err
}

// importToDeadQueue returns how many letters the dead queue had before.
func (j *job) importToDeadQueue(ctx context.Context, u *Upload) (before int, err error) {
	if j.cannotPublish != nil {
		return 0, j.cannotPublish
	}
	if err := j.checkHeaders(u, j.storedForm); err != nil {
		return 0, err
	}
	before, err = j.prepareDeadQueue(ctx)
	if err != nil {
		return 0, err
	}
	name := j.queue.DeadQueue()
	if longest := j.traits.DeadMaxLength; longest > 0 && int64(before+u.count) > longest {
		return 0, fmt.Errorf("%q has %d letters and a length limit of %d, which leaves no room for %d more", name, before, longest, u.count)
	}
	var refused error
	err = j.publishLines(ctx, u, func(window *publishWindow, line Line) error {
		if refused != nil {
			return refused
		}
		return window.publish(name, j.storedForm(line), func(refusal error) {
			if refusal == nil {
				j.progress.handled()
			} else if refused == nil {
				refused = fmt.Errorf("cannot publish to %q: %w", name, refusal)
			}
		})
	})
	if err := cmp.Or(err, refused); err != nil {
		return before, err
	}
	return before, j.checkKept(before + u.count)
}

// checkKept notices a length limit that is not known, under which a queue confirms letters and drops its oldest.
func (j *job) checkKept(letters int) error {
	counts, err := j.conn.Inspect(j.queue.DeadQueue())
	if err == nil && counts.Consumers == 0 && counts.Ready < letters {
		return fmt.Errorf("%q has %d letters where it should have %d; a limit or another command has removed some, so keep the file",
			j.queue.DeadQueue(), counts.Ready, letters)
	}
	return err
}

// prepareDeadQueue makes our dead queue if it is missing, and counts its letters. An empty one may
// have just been made, here or by a set-up, so it gets the time to become durable.
func (j *job) prepareDeadQueue(ctx context.Context) (letters int, _ error) {
	counts, err := j.conn.Inspect(j.queue.DeadQueue())
	if j.isNotMadeYet(err) {
		counts, err = j.conn.DeclareDeadQueue(j.queue)
	}
	if err != nil || counts.Ready > 0 {
		return counts.Ready, err
	}
	return 0, j.waitFor(ctx, "the dead queue to become durable", topology.DurableAfter)
}

// storedForm is a line as the dead queue holds it.
func (j *job) storedForm(line Line) amqp.Publishing {
	l := &stored.Letter{Message: line.Message, Failure: line.Failure, ID: line.ID, Place: int64(line.Number)}
	l.Queue = j.queue.Name
	imported := l.Imported(!j.queue.HasDeadQueue())
	if line.Failure.Error == "" && j.queue.HasDeadQueue() && j.conn.CheckHeaders(&imported) != nil {
		return stored.Bare(&l.Message) // its headers left no room for a record where it came from either
	}
	return imported
}

// keepAll is the visitor of a scan that only removes duplicates.
type keepAll struct{}

func (keepAll) visit(_ context.Context, s *scan, l letter) error { return s.keep(l) }
func (keepAll) end(context.Context, *scan, bool) error           { return nil }

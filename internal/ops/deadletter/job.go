package deadletter

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/clock"
	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/definitions"
	"amqp-supervisor/internal/rabbit/topology"
)

// job is one call's work on the broker. It has a connection of its own, so that neither its
// traffic nor its failure disturbs a queue.
type job struct {
	service *Service
	queue   *config.Queue
	traits  topology.Traits
	conn    connection
	memory  *jobMemory
	dead    *deadQueue // nil for an import to the queue itself
	replay  int64      // see Request.Replay
	// cannotPublish is why no copy can be made, as found before any letter was taken.
	cannotPublish error

	// What kind of job it is.
	imports    bool // Its upload has claimed memory already, so the job reserves none in advance.
	willRemove bool // It acks the letters that it chooses.
	// It is to remove every message, so it may start where letters could not be put back.
	emptiesQueue bool
	// It needs no ids, so it may start where there is no memory to tell the letters apart.
	dropsAll bool
	// replayOfAll is set if it replays every letter, and so may take any of them out of turn.
	replayOfAll *action

	removed      map[idHash]bool // the letters that it has taken out of the dead queue
	lastScanTook time.Duration
	hasPlanned   bool
	// returnsAreLate says that a scan has ended with letters that the queue had yet to take back.
	returnsAreLate bool

	// The caller's goroutine reads these.
	progress   tracker
	planned    chan Progress
	publishing atomic.Pointer[connection]
}

// connect claims memory, opens the connection, finds out whether it can publish, and then calls do.
func (j *job) connect(ctx context.Context, do func(context.Context, *job) error) error {
	memory, err := j.claimMemory(ctx)
	if err != nil {
		return fmt.Errorf("the command cannot start, since %w", err)
	}
	defer memory.claim.Release()
	j.memory = memory
	conn, err := j.service.dial(ctx, j.queue)
	if err != nil {
		return err
	}
	defer conn.Close()
	j.conn = conn
	if alarm := conn.CheckAlarm(ctx); alarm != "" {
		j.cannotPublish = alarmError(alarm, "try again when it has ended")
	} else {
		j.publishing.Store(&conn)
		if err := j.tryPublishing(); pool.Code(err) == amqp.AccessRefused {
			j.cannotPublish = fmt.Errorf("%w; grant write on amq.default", err)
		} else if err != nil {
			return err
		}
	}
	return do(ctx, j)
}

// tryPublishing meets a refusal while no letter is in hand, since a refusal closes the channel.
func (j *job) tryPublishing() error {
	ch, err := j.conn.OpenChannel()
	if err != nil {
		return err
	}
	defer ch.Close()
	await, err := ch.Publish("", amqp.Publishing{})
	if err == nil {
		err = await()
	}
	if errors.Is(err, pool.ErrUnroutable) {
		return nil
	}
	return err
}

func (j *job) blockedBy() (alarm string) {
	if conn := j.publishing.Load(); conn != nil {
		return (*conn).Alarm()
	}
	return ""
}

func alarmError(alarm, advice string) error {
	return fmt.Errorf("%w for an alarm (%s); %s", pool.ErrAlarm, alarm, advice)
}

// plan says how many letters the job is about, as far as it knows. The first time is reported at once.
func (j *job) plan(chosen int) {
	j.progress.update(func(p *Progress) { p.Chosen = chosen })
	if !j.hasPlanned {
		j.hasPlanned = true
		j.planned <- j.progress.get()
	}
}

// countsReturns reports whether the dead queue may have a delivery limit. It asks each time, since
// the queue may have been made anew.
func (j *job) countsReturns() (bool, error) {
	var kind string
	counts, err := j.conn.Inspect(j.queue.DeadQueue())
	// Asking for the type costs a line in the broker's log, and is not worth that for an empty queue.
	if err == nil && counts != (pool.Counts{}) {
		kind, err = j.conn.TypeOf(j.queue.DeadQueue())
	}
	if j.isNotMadeYet(err) {
		return true, nil
	}
	if kind == definitions.Stream {
		return false, fmt.Errorf("%q: %w", j.queue.DeadQueue(), topology.ErrStream)
	}
	return kind != definitions.Classic, err
}

// isNotMadeYet reports whether err says that our own dead queue does not exist. It may be made only for its first letter.
func (j *job) isNotMadeYet(err error) bool { return j.queue.HasDeadQueue() && pool.IsAbsent(err) }

// waitFor sleeps, and shows why meanwhile.
func (j *job) waitFor(ctx context.Context, what string, d time.Duration) error {
	defer j.progress.waitFor(what)()
	if !clock.Sleep(ctx, d) {
		return ctx.Err()
	}
	return nil
}

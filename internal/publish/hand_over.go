package publish

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/errtext"
)

const (
	// confirmTimeout is how long a caller waits for the broker, once its body has been read.
	confirmTimeout = 10 * time.Second
	// recordHeadroom leaves room in the headers for what a retry or a dead letter adds.
	recordHeadroom = 4 << 10
)

var (
	errNoConfirm    = fmt.Errorf("the broker has not taken it within %s", confirmTimeout)
	errShuttingDown = errors.New("the supervisor is shutting down")
)

// publicationFor addresses a message.
func (d destination) publicationFor(key string, message amqp.Publishing) *pool.Publication {
	if d.queue != "" {
		key = d.queue
	}
	return &pool.Publication{Exchange: d.exchange, Key: key, Message: message, Headroom: recordHeadroom}
}

// handOver is the one place where a message goes to the broker. It returns nil once that has confirmed it as routed.
func (t *target) handOver(pub *pool.Publication, memory *reservation) *failure {
	ctx, cancel := context.WithTimeoutCause(t.service.cutShort, confirmTimeout, errNoConfirm)
	defer cancel()
	for ctx.Err() == nil {
		w, err := t.link.use()
		if err != nil {
			return notStored(err.Error())
		}
		failed, wasUnsent := t.sendBy(ctx, w, pub, memory)
		w.release()
		if !wasUnsent {
			return failed
		}
	}
	return notStored(context.Cause(ctx).Error())
}

// sendBy reports wasUnsent if the way's channel had ended, and the message can take the next.
func (t *target) sendBy(ctx context.Context, w *way, pub *pool.Publication, memory *reservation) (_ *failure, wasUnsent bool) {
	sent, err := w.channel.Send(ctx, pub)
	switch {
	case errors.Is(err, pool.ErrUnsent):
		return nil, true
	case errors.Is(err, pool.ErrTooLarge):
		return refuse(http.StatusRequestEntityTooLarge, "%v", err), false
	case err != nil:
		return notStored(t.explainWait(w, err)), false
	}
	if err := sent.Await(ctx); err != nil {
		memory.keepDuring(func() { _ = sent.Outcome() }) // nobody is left to tell
		return notKnown(t.explainWait(w, err)), false
	}
	err = sent.Outcome()
	if errors.Is(err, pool.ErrUnsent) {
		return nil, true
	}
	return t.judge(ctx, w, pub, err), false
}

// explainWait says why a request has given up on the broker, and sees to it that health says so too.
func (t *target) explainWait(w *way, err error) string {
	if errors.Is(err, pool.ErrAlarm) {
		t.link.askForTry()
		return describeAlarm(w.outlet)
	}
	w.channel.isSuspect.Store(true)
	t.noteFailure(notKnown(err.Error()))
	return err.Error()
}

// judge turns the broker's word on a message into an answer.
func (t *target) judge(ctx context.Context, w *way, pub *pool.Publication, outcome error) *failure {
	switch {
	case outcome == nil:
		w.channel.hasConfirmed.Store(true)
		return nil
	case errors.Is(outcome, pool.ErrUnroutable):
		return t.judgeReturn(w, pub)
	case errors.Is(outcome, pool.ErrNacked):
		w.channel.isSuspect.Store(true)
		return t.noteFailure(judgeNack(ctx, w, pub))
	case errors.Is(outcome, pool.ErrTooLarge):
		return refuse(http.StatusRequestEntityTooLarge, "%v", outcome)
	case errors.Is(outcome, pool.ErrDiscarded) && errtext.IsRefusedTopic(outcome, pub.Key):
		return refuse(http.StatusUnprocessableEntity, "the broker's topic permissions do not allow this routing key")
	case errors.Is(outcome, pool.ErrDiscarded):
		return notStored(pool.Describe(outcome))
	default:
		return notKnown(pool.Describe(outcome))
	}
}

// judgeReturn blames the request only where its key is all that can be wrong.
func (t *target) judgeReturn(w *way, pub *pool.Publication) *failure {
	switch {
	case pub.Exchange == "":
		t.link.askForTry()
		return t.noteFailure(notStored(fmt.Sprintf("the queue %q does not exist", pub.Key)))
	case w.outlet.IsAhead() || t.service.IsSettingUp(t.link.to.vhost):
		return notStored("nothing is bound to this routing key yet, and the supervisor has queues still to set up")
	default:
		return refuse(http.StatusUnprocessableEntity, "nothing is bound to this routing key at the exchange %q", pub.Exchange)
	}
}

// judgeNack knows that a message is not stored only if it went to one queue, and that queue is still running.
// The broker nacks if any queue refuses a message, whatever the others did, and also if one fails with it.
func judgeNack(ctx context.Context, w *way, pub *pool.Publication) *failure {
	if pub.Exchange != "" {
		return notKnown("a queue that is bound to the exchange is full or has failed; other queues may have taken the message")
	}
	if !w.outlet.IsRunning(ctx, pub.Key) {
		return notKnown("the queue is full or has failed")
	}
	return notStored("the queue is full")
}

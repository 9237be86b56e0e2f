// Package pause decides which queues and keys are paused, and keeps the replicas agreed on that.
//
// Each replica has a Table of the changes in a virtual host. It merges what it reads from the Store, and writes back
// what the store lacks. That one rule spreads a pause, stores it late after an alarm, restores a store that was
// deleted, and carries it to another cluster. No replica leads, and none waits for another.
package pause

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"amqp-supervisor/internal/config"
)

// Store keeps the changes of one virtual host. One goroutine uses it.
type Store interface {
	// Read waits for a connection. It is called twice a second, so it must be cheap while nothing changes.
	Read(context.Context) (Contents, error)
	// Append returns nil once the changes will outlast a restart.
	Append(context.Context, Table) error
	Close()
}

// Contents are what a Store holds.
type Contents struct {
	Table Table // must not be changed
	// IsPartial says that someone else was reading, and may have hidden some changes.
	IsPartial bool
	// WantsSummary asks for the whole table to be appended, so that earlier records can go.
	WantsSummary bool
}

// Refusal is an error of a Store that lasts until someone changes the broker, such as a missing permission.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

func isRefusal(err error) bool {
	_, refused := errors.AsType[Refusal](err)
	return refused
}

// Board has the pauses of all queues of a process. It is safe for concurrent use.
type Board struct {
	openStore func(*config.Queue) Store
	log       *slog.Logger

	mu     sync.Mutex
	vhosts map[string]*vhost
}

// NewBoard takes a function that opens the store of a queue's virtual host, and does not block.
func NewBoard(openStore func(*config.Queue) Store, log *slog.Logger) *Board {
	return &Board{openStore: openStore, log: log, vhosts: map[string]*vhost{}}
}

// Join follows a queue's pauses until ctx ends. It calls apply with each new State, one call at a time.
func (b *Board) Join(ctx context.Context, settings *config.Queue, apply func(*State)) *Queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := b.vhosts[settings.VHost]
	if v == nil {
		v = startVHost(b.openStore(settings), b.log.With("vhost", settings.VHost))
		b.vhosts[settings.VHost] = v
	}
	q := &Queue{name: settings.WorkQueue(), vhost: v, apply: apply, local: map[Target]Change{}}
	q.state.Store(new(State))
	v.add(q)
	context.AfterFunc(ctx, func() { b.leave(settings.VHost, q) })
	return q
}

func (b *Board) leave(vhostName string, q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if wasLast := q.vhost.remove(q); wasLast {
		q.vhost.stop()
		delete(b.vhosts, vhostName)
	}
}

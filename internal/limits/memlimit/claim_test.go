package memlimit

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/limits"
	"amqp-supervisor/test/expect"
)

func TestClaimsAreRefusedBeyondTheirRoomAndStopNoRequest(t *testing.T) {
	b := small()
	first, second := b.NewClaim(), b.NewClaim()
	expect.Equal(t, errors.Is(first.Grow(b.Largest()+1), ErrTooLarge), true)
	expect.Equal(t, first.Grow(b.Largest()), nil)
	expect.Equal(t, b.Usage().Held, b.Largest())
	expect.Equal(t, errors.Is(second.Grow(1), ErrInUse), true)
	permit, shortage := limits.NewGate(b.counts, nil).TryAcquire(b.Largest())
	expect.Equal(t, shortage, limits.None)

	first.Release()
	expect.Equal(t, errors.Is(second.Grow(b.Largest()), ErrInUse), true)
	expect.Equal(t, second.Grow(b.counts.BufferSize()), nil) // however long that request takes
	second.Release()
	permit.Release()
	requireEmpty(t, b)
}

func queuesOf(t *testing.T, count int, defaults string) []config.Queue {
	yaml := []byte("defaults: {" + defaults + "}\nqueues:\n")
	for i := range count {
		yaml = fmt.Appendf(yaml, "- name: q%d\n", i)
	}
	cfg, err := config.Parse(yaml, nil)
	expect.Equal(t, err, nil)
	return cfg.Queues
}

func TestQueuesThatAloneCannotFitAreRefused(t *testing.T) {
	const plain, secure = "handler: {url: 'http://h'}", "handler: {url: 'https://h'}"
	for _, c := range []struct {
		limit, queues int
		defaults      string
		fits          bool
	}{
		{64 * mib, 300, plain, true}, {64 * mib, 300, secure, false}, {64 * mib, 400, plain, false}, {128 * mib, 400, secure, true},
		{0, 400, plain, true}, {32 * mib, 1, plain, true},
		{64 * mib, 1, plain + ", prefetch: 20000", true}, {64 * mib, 1, plain + ", prefetch: 20000, order_by: queue", false},
	} {
		if err := Check(c.limit, queuesOf(t, c.queues, c.defaults)); (err == nil) != c.fits {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestWhatRestsIsBounded(t *testing.T) {
	files := limits.NewBudget(1 << 20)
	b := New(64*mib, files, slog.New(slog.DiscardHandler))
	b.Plan(queuesOf(t, 100, "handler: {url: 'https://h'}"))
	share, connections, workers := b.NewShare(), 0, 0
	for files.TakeIdle() {
		connections++
	}
	for share.TakeIdleWorker() {
		workers++
	}
	beyondTheQueues := (connections-100)*largeConnectionCost + workers*workerCost
	if connections < 100 || workers == 0 || beyondTheQueues > b.counts.Memory()/4 {
		t.Errorf("%d idle connections and %d idle workers", connections, workers)
	}
	expect.Equal(t, files.TakeFile(), true)
	expect.Equal(t, 100*share.RestingPrefetch()*smallMessageCost <= b.counts.BufferSize(), true)
}

func TestParkingLeavesSomeOfTheDiskFree(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	var disk syscall.Statfs_t
	expect.Equal(t, syscall.Statfs(folder, &disk), nil)
	var log strings.Builder
	b := New(64*mib, nil, slog.New(slog.NewTextHandler(&log, nil)))
	inbox := b.NewShare().NewInbox()
	defer inbox.Close()
	inbox.Arrive(1, int(disk.Bavail)*int(disk.Bsize)-mib)
	expect.Equal(t, b.Usage().Parked, 0)
	expect.Equal(t, strings.Contains(log.String(), "nearly full"), true)
}

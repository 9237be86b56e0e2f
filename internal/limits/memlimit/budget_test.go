package memlimit

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"amqp-supervisor/internal/limits"
)

const mib = 1 << 20

// small has about 10 MiB for waiting messages, and 16 MiB for requests.
func small() *Budget { return New(64*mib, nil, slog.New(slog.DiscardHandler)) }

func arrive(t *testing.T, s *Share, data []byte) *Body {
	t.Helper()
	inbox := s.NewInbox()
	defer inbox.Close()
	to := inbox.Arrive(1, len(data))
	for _, part := range [][]byte{data[:len(data)/3], data[len(data)/3:]} {
		if _, err := to.Write(part); err != nil {
			t.Error(err)
		}
	}
	body, _ := inbox.Take(1)
	return body
}

func mapped(body *Body) (data []byte, err error) {
	err = body.Map(func(pages []byte) error {
		data = bytes.Clone(pages)
		return nil
	})
	return data, err
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

func requireEmpty(t *testing.T, b *Budget) {
	t.Helper()
	if usage := b.Usage(); usage.Held != 0 || usage.Parked != 0 {
		t.Errorf("left over: %+v", usage)
	}
}

func TestBodyIsWholeWhereverItIs(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	for name, c := range map[string]struct {
		size   int
		parked bool
	}{"in memory": {mib, false}, "parked": {9 * mib, true}, "too large for a request": {17 * mib, true}} {
		b, want := small(), noise(1, c.size)
		body := arrive(t, b.NewShare(), want)
		if (body.InMemory() == nil) != c.parked || (b.Usage().Parked == c.size) != c.parked {
			t.Errorf("%s: %+v", name, b.Usage())
		}
		if files, _ := os.ReadDir(folder); len(files) > 0 {
			t.Errorf("%s: a crash would leave %v", name, files)
		}
		read, readErr := io.ReadAll(body.Reader())
		fetched, err := mapped(body)
		if err := errors.Join(readErr, err); err != nil || !bytes.Equal(read, want) || !bytes.Equal(fetched, want) {
			t.Fatalf("%s: read %d bytes and fetched %d: %v", name, len(read), len(fetched), err)
		}
		body.Free()
		body.Free()
		if _, err := mapped(body); err == nil {
			t.Errorf("%s: a freed body passes for an empty one", name)
		}
		requireEmpty(t, b)
	}
}

func TestBodyThatCannotBeParked(t *testing.T) {
	for name, files := range map[string]*limits.Budget{"no such file": nil, "too few file descriptors": limits.NewBudget(0)} {
		t.Setenv("TMPDIR", "/nonexistent")
		var log strings.Builder
		b, want := New(64*mib, files, slog.New(slog.NewTextHandler(&log, nil))), noise(2, 9*mib)
		kept, dropped := arrive(t, b.NewShare(), want), arrive(t, b.NewShare(), make([]byte, 18*mib))
		if !bytes.Equal(kept.InMemory(), want) || b.Usage().Held != len(want) || !strings.Contains(log.String(), name) {
			t.Errorf("%s: %+v, with the log %q", name, b.Usage(), &log)
		}
		if _, err := mapped(dropped); !errors.Is(err, errNotStored) || dropped.IsStored() {
			t.Errorf("%s: a body that was not stored gives %v", name, err)
		}
		kept.Free()
		dropped.Free()
		requireEmpty(t, b)
	}
}

func TestClosedInboxHoldsNothing(t *testing.T) {
	b := small()
	inbox := b.NewShare().NewInbox()
	inbox.Arrive(1, mib)
	inbox.Arrive(2, 9*mib)
	inbox.Close()
	inbox.Arrive(3, mib)
	if _, open := inbox.Take(1); open {
		t.Error("a discarded body passes for an empty one")
	}
	requireEmpty(t, b)
}

func TestOneQueueLeavesRoomForAnother(t *testing.T) {
	b := small()
	greedy := b.NewShare()
	for range 20 {
		defer arrive(t, greedy, make([]byte, mib)).Free()
	}
	hanging := limits.NewGate(b.counts, func() {})
	for shortage := limits.None; shortage == limits.None; {
		_, shortage = hanging.TryAcquire(mib)
	}
	if _, shortage := limits.NewGate(b.counts, nil).TryAcquire(5 * mib); shortage != limits.None {
		t.Errorf("no request beside a handler that hangs: %+v", b.Usage())
	}
	if arrive(t, b.NewShare(), make([]byte, mib)).InMemory() == nil {
		t.Errorf("no room for a smaller body: %+v", b.Usage())
	}
}

// The test's goroutine stands for a connection's reader. If it ran or awaited the collection, the bubble would deadlock.
func TestArrivingBodiesNeverWaitForACollection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := small()
		collect := make(chan struct{})
		b.counts.Collect = func() { <-collect }
		share := b.NewShare()
		data := noise(3, 64<<10)
		allocated := 0
		for range 600 {
			body := arrive(t, share, data)
			allocated += len(body.InMemory())
			if got, err := mapped(body); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("read %d bytes: %v", len(got), err)
			}
			body.Free()
		}
		if most := b.counts.Memory() / 4 * 5; allocated > most || allocated < most-len(data) {
			t.Errorf("%d bytes were allocated during one collection, with room for %d", allocated, most)
		}

		close(collect)
		synctest.Wait()
		if arrive(t, share, data).InMemory() == nil {
			t.Error("a body is parked after the collection")
		}
	})
}

func TestAllowanceIsSharedFairly(t *testing.T) {
	b := small()
	modest, first, second := b.NewShare(), b.NewShare(), b.NewShare()
	if got := modest.Allowance(mib); got != math.MaxInt {
		t.Errorf("a demand that fits is cut to %d", got)
	}
	alone := first.Allowance(100 * mib)
	shared := second.Allowance(500 * mib)
	if shared != alone/2 || first.Allowance(100*mib) != shared || modest.Allowance(mib) < mib || mib+alone > b.counts.BufferSize() {
		t.Errorf("alone %d, and shared %d", alone, shared)
	}
	second.Allowance(0)
	if got := first.Allowance(100 * mib); got != alone {
		t.Errorf("beside an idle queue it has %d, and alone %d", got, alone)
	}
}

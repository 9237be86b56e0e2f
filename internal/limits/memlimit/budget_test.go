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
	"sync"
	"testing"
	"testing/synctest"

	"amqp-supervisor/internal/limits/descriptors"
)

const mib = 1 << 20

// small has about 10 MiB to keep, and 16 MiB to lend.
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

func borrow(s *Share, size int) <-chan Loan {
	granted := make(chan Loan, 1)
	s.Borrow(size, func(loan Loan) { granted <- loan })
	return granted
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

func requireEmpty(t *testing.T, b *Budget) {
	t.Helper()
	if usage := b.Usage(); usage.Held != 0 || usage.Parked != 0 || len(b.waiting) > 0 || b.overtook != 0 {
		t.Errorf("left over: %+v, and %d borrowers", usage, len(b.waiting))
	}
}

func TestBodyIsWholeWhereverItIs(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	for name, c := range map[string]struct {
		size   int
		parked bool
	}{"in memory": {mib, false}, "parked": {9 * mib, true}, "never to be lent": {17 * mib, true}} {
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
	for name, files := range map[string]*descriptors.Budget{"no such file": nil, "too few file descriptors": descriptors.New(0)} {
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
	greedy, other := b.NewShare(), b.NewShare()
	for granted := true; granted; {
		_, granted = greedy.TryBorrow(mib)
	}
	if _, granted := other.TryBorrow(5 * mib); !granted {
		t.Errorf("no loan beside a handler that hangs: %+v", b.Usage())
	}
	if arrive(t, other, make([]byte, mib)).InMemory() == nil {
		t.Errorf("no room for a smaller body: %+v", b.Usage())
	}
}

func TestLargeLoanIsOvertakenOnlyByWhatItLeavesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := small()
		holder, large, later := b.NewShare(), b.NewShare(), b.NewShare()
		later.Charge(b.toKeep()) // so that no queue has room of its own
		held, _ := holder.TryBorrow(8 * mib)
		turn := borrow(large, 15*mib)
		if _, granted := later.TryBorrow(2 * mib); granted {
			t.Error("a later loan went first, and will be in the way")
		}
		modest, granted := later.TryBorrow(mib / 2)
		if !granted {
			t.Error("a loan that is in nobody's way has to wait")
		}
		held.Return()
		loan := <-turn
		loan.Return()
		modest.Return()
		later.Free(b.toKeep())
		held, _ = holder.TryBorrow(8 * mib)
		borrow(large, 15*mib)
		large.Close()
		held.Return()
		requireEmpty(t, b)
	})
}

// A borrower that is never served would show as a deadlock of the bubble.
func TestBudgetIsNeverOverdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := small()
		shares := []*Share{b.NewShare(), b.NewShare(), b.NewShare()}
		var workers sync.WaitGroup
		for seed := range uint64(12) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 300 {
					loan := <-borrow(shares[random.IntN(len(shares))], 1+random.IntN(20*mib))
					if held := b.Usage().Held; held == 0 || held > b.forMessages() {
						t.Errorf("seed %d: %d bytes are held, of %d", seed, held, b.forMessages())
					}
					loan.Return()
				}
			})
		}
		workers.Wait()
		requireEmpty(t, b)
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
	if shared != alone/2 || first.Allowance(100*mib) != shared || modest.Allowance(mib) < mib || mib+alone > b.toKeep() {
		t.Errorf("alone %d, and shared %d", alone, shared)
	}
	second.Allowance(0)
	if got := first.Allowance(100 * mib); got != alone {
		t.Errorf("beside an idle queue it has %d, and alone %d", got, alone)
	}
}

package pause

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/expect"
)

// broker is what the replicas' stores share.
type broker struct {
	mu       sync.Mutex
	table    Table
	appends  int
	writeErr error
	isHidden bool // a frozen reader has all that was there
}

func (b *broker) change(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// replica is one process with the queue "q".
type replica struct {
	*Queue
	broker  *broker
	readErr error // guarded by the broker's lock
}

func (r *replica) Read(context.Context) (Contents, error) {
	r.broker.mu.Lock()
	defer r.broker.mu.Unlock()
	if r.readErr != nil {
		return Contents{}, r.readErr
	}
	return Contents{Table: maps.Clone(r.broker.table), IsPartial: r.broker.isHidden}, nil
}

func (r *replica) Append(_ context.Context, changes Table) error {
	r.broker.mu.Lock()
	defer r.broker.mu.Unlock()
	if r.broker.writeErr == nil {
		r.broker.appends++
		r.broker.table.Merge(changes)
	}
	return r.broker.writeErr
}

func (*replica) Close() {}

func (b *broker) start(t *testing.T) *replica {
	r := &replica{broker: b}
	board := NewBoard(func(*config.Queue) Store { return r }, slog.New(slog.DiscardHandler))
	r.Queue = board.Join(t.Context(), &config.Queue{Name: "q"}, func(*State) {})
	r.AwaitCurrent(t.Context())
	return r
}

func (r *replica) cutOff(err error) { r.broker.change(func() { r.readErr = err }) }
func (r *replica) isPaused() bool   { return r.State().Queue != nil }

func (r *replica) set(paused, local bool) Result {
	result, _ := r.Do(Command{Paused: paused, Local: local, By: "ann"})
	return result
}

const (
	shared = false
	local  = true
)

var errCut = errors.New("the link is cut")

func withTwoReplicas(t *testing.T, test func(t *testing.T, b *broker, one, other *replica)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &broker{table: Table{}}
		test(t, b, b.start(t), b.start(t))
	})
}

func TestAResumeEndsAPauseFromAClockThatIsAhead(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, b *broker, one, other *replica) {
		tomorrow := time.Now().Add(24 * time.Hour)
		b.change(func() {
			b.table.Add(Change{Target: Target{Queue: "q"}, Paused: true, At: tomorrow, Version: tomorrow.UnixMilli()})
		})
		expect.Equal(t, one.set(false, shared), Result{Note: "on every replica"}) // before it has heard of the pause
		time.Sleep(time.Second)
		expect.Equal(t, []bool{one.isPaused(), other.isPaused()}, []bool{false, false})
	})
}

func TestAPauseIsLocalUntilTheBrokerTakesIt(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, b *broker, one, other *replica) {
		b.change(func() { b.writeErr = errors.New("an alarm") })
		result := one.set(true, shared)
		expect.Equal(t, []bool{result.Paused, result.Local, one.State().Queue.Local}, []bool{true, true, true})
		expect.Contains(t, result.Note, "an alarm")
		expect.Contains(t, one.State().Remark, "an alarm")
		time.Sleep(time.Minute)
		expect.Equal(t, other.isPaused(), false)

		b.change(func() { b.writeErr = nil })
		time.Sleep(2 * time.Second)
		expect.Equal(t, one.State(), other.State())
		expect.Equal(t, other.State().Condition.Reason, "paused by ann")
	})
}

func TestAReplicaThatWasCutOffBringsNoOldPauseBack(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, _ *broker, one, other *replica) {
		one.cutOff(errCut)
		one.set(true, shared)
		time.Sleep(time.Minute)
		other.set(false, shared)
		one.cutOff(nil)
		time.Sleep(time.Second)
		expect.Equal(t, []bool{one.isPaused(), other.isPaused()}, []bool{false, false})
		expect.Equal(t, one.State().Remark, "")
	})
}

func TestLocalCommandsAndTheConfigStayInTheirProcess(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, _ *broker, one, other *replica) {
		after := func(Result) []bool {
			time.Sleep(time.Second)
			return []bool{one.isPaused(), other.isPaused()}
		}
		expect.Equal(t, after(one.set(true, local)), []bool{true, false})
		expect.Equal(t, after(other.set(false, shared)), []bool{true, false})
		expect.Equal(t, after(one.set(false, shared)), []bool{false, false})

		expect.Equal(t, after(other.set(true, shared)), []bool{true, true})
		expect.Equal(t, after(one.set(false, local)), []bool{false, true})
		expect.Contains(t, one.State().Remark, "its resume is local")
		expect.Equal(t, after(other.set(true, shared)), []bool{true, true})

		one.SetConfigured(true)
		one.SetConfigured(false)
		expect.Equal(t, one.isPaused(), true)

		one.SetConfigured(true)
		other.SetConfigured(true)
		result := one.set(false, shared)
		expect.Equal(t, result.Local, true)
		one.SetConfigured(true) // a reload that leaves the key alone
		expect.Equal(t, after(result), []bool{false, true})
		expect.Equal(t, other.State().Condition.Reason, "paused in the config")
	})
}

func TestWhatTheStoreLosesIsWrittenBackExceptOldResumes(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, b *broker, one, _ *replica) {
		one.set(true, shared)
		b.change(func() {
			b.table.Add(Change{Target: Target{Queue: "resumed long ago"}, At: time.Now().Add(-resumeLifetime), Version: 1})
		})
		time.Sleep(time.Minute)
		b.change(func() {
			expect.Equal(t, b.appends, 1)
			clear(b.table)
		})
		time.Sleep(time.Minute)
		expect.Equal(t, b.start(t).isPaused(), true)
		b.change(func() { expect.Equal(t, len(b.table), 1) })
	})
}

func TestAFrozenReaderHidesNoPauseFromANewReplica(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, b *broker, one, _ *replica) {
		one.set(true, shared)
		b.change(func() {
			clear(b.table)
			b.isHidden = true
		})
		began := time.Now()
		newcomer := b.start(t)
		expect.Equal(t, newcomer.isPaused(), true)
		expect.Equal(t, time.Since(began), readPatience)
		time.Sleep(time.Second)
		expect.Contains(t, newcomer.State().Remark, "may be missed")
	})
}

func TestAStoreThatRefusesHoldsNoQueueUp(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, _ *broker, one, _ *replica) {
		one.cutOff(Refusal{errors.New("403")})
		time.Sleep(time.Minute)
		began := time.Now()
		one.AwaitCurrent(t.Context())
		expect.Contains(t, one.set(true, shared).Note, "403")
		one.set(false, shared)
		expect.Equal(t, time.Since(began), time.Duration(0))
		expect.Equal(t, one.State().Remark, "")
	})
}

func TestOnlySoManyKeysArePaused(t *testing.T) {
	withTwoReplicas(t, func(t *testing.T, b *broker, one, _ *replica) {
		b.change(func() {
			for i := range MostKeys {
				b.table.Add(Change{Target: Target{Queue: "q", IsKey: true, Key: fmt.Sprint(i)}, Paused: true})
			}
		})
		_, err := one.Do(Command{Paused: true, Key: new("one more")})
		expect.Equal(t, errors.Is(err, ErrTooManyKeys), true)
		_, err = one.Do(Command{Paused: true, Key: new("7"), Reason: "a better reason"})
		expect.Equal(t, err, nil)
	})
}

func TestReplicasAgreeOnceTheFaultsEnd(t *testing.T) {
	for seed := range uint64(30) {
		withTwoReplicas(t, func(t *testing.T, b *broker, one, other *replica) {
			random := rand.New(rand.NewPCG(seed, 0))
			replicas := []*replica{one, other, b.start(t)}
			want := map[string]bool{}
			for range 60 {
				r := replicas[random.IntN(len(replicas))]
				fault := []error{nil, errCut}[random.IntN(2)]
				switch random.IntN(6) {
				case 0:
					r.cutOff(fault)
				case 1:
					b.change(func() { b.writeErr = fault })
				case 2:
					b.change(func() { clear(b.table) })
				default:
					command := Command{Paused: random.IntN(2) == 0, Key: new(fmt.Sprint(random.IntN(4))), By: "ann"}
					_, err := r.Do(command)
					expect.Equal(t, err, nil)
					want[*command.Key] = command.Paused
				}
				time.Sleep(time.Duration(1+random.IntN(900)) * time.Millisecond)
			}
			b.change(func() { b.writeErr = nil })
			for _, r := range replicas {
				r.cutOff(nil)
			}
			time.Sleep(5 * time.Second)
			for _, r := range append(replicas, b.start(t)) {
				for key, paused := range want {
					if pause := r.State().Keys[key]; (pause != nil) != paused || r.State().Remark != "" {
						t.Fatalf("seed %d: key %s has the pause %v, and the remark is %q", seed, key, pause, r.State().Remark)
					}
				}
			}
		})
	}
}

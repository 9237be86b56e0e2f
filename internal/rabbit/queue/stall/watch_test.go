package stall

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
)

var (
	now      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	defaults = config.Health{ProbeInterval: 2 * time.Second, StallAfter: 10 * time.Second}
)

func after(seconds float64) time.Time { return now.Add(time.Duration(seconds * float64(time.Second))) }

// follow plays the recovery loop at default settings against a broker that answers as sample
// says, given the seconds gone by, and has before other consumers. It returns the seconds at which each action other than a wait came.
func follow(w *Watch, before int, seconds float64, sample func(at float64) Sample) map[Action][]float64 {
	actions := map[Action][]float64{}
	w.Subscribed(Sample{At: now, Consumers: before})
	for at := 0.5; at <= seconds; {
		s := sample(at)
		s.At, s.Prefetch = after(at), 32
		action := w.Observe(defaults, s)
		if action > Recheck {
			actions[action] = append(actions[action], at)
		}
		if action == Refresh {
			w.Refreshed(Sample{At: s.At, Deliveries: s.Deliveries})
		} else if action > Refresh {
			w.Subscribed(Sample{At: s.At, Ready: s.Ready, Consumers: before})
		}
		at += map[bool]float64{true: 2, false: 0.5}[action == Wait]
	}
	return actions
}

func steady(s Sample) func(float64) Sample { return func(float64) Sample { return s } }

func TestWatchLeavesTheseAlone(t *testing.T) {
	for name, c := range map[string]struct {
		watch  Watch
		before int
		sample func(float64) Sample
	}{
		"a quiet queue":                         {Watch{}, 0, steady(Sample{Consumers: 1})},
		"a full window":                         {Watch{}, 0, steady(Sample{Ready: 500, Consumers: 1, Deliveries: 32, Unacked: 32})},
		"a trickle":                             {Watch{}, 0, func(at float64) Sample { return Sample{Ready: 5, Consumers: 1, Deliveries: uint64(at / 8)} }},
		"a quorum standby":                      {Watch{SingleActive: true}, 1, steady(Sample{Ready: 500, Consumers: 1})},
		"a classic standby":                     {Watch{SingleActive: true, Classic: true}, 1, steady(Sample{Ready: 500, Consumers: 2})},
		"a wrong count of none amid deliveries": {Watch{}, 0, func(at float64) Sample { return Sample{Deliveries: uint64(at * 100)} }},
		"a replica leaves during a hold": {Watch{}, 1, func(at float64) Sample {
			return Sample{Consumers: 2 - min(int(at/10), 1), Deliveries: 3, Unacked: 3}
		}},
	} {
		later := c.watch
		if actions := follow(&c.watch, c.before, 89, c.sample); len(actions) > 0 || c.watch.Stall().Active() {
			t.Errorf("%s: actions %v, stall %v", name, actions, c.watch.Stall())
		}
		// From 90 s on a quiet subscription is replaced, but that is no stall.
		if actions := follow(&later, c.before, 500, c.sample); len(actions[RepairChannel])+len(actions[RepairConnection]) > 0 || later.Stall().Active() {
			t.Errorf("%s, later: actions %v, stall %v", name, actions, later.Stall())
		}
	}
}

func TestQuietSubscriptionIsRefreshedWhereThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		watch  Watch
		sample Sample
		want   Action
	}{
		"empty":                      {Watch{}, Sample{Consumers: 2}, Refresh},
		"with unacked messages":      {Watch{}, Sample{Consumers: 2, Unacked: 3}, Refresh},
		"with a full window":         {Watch{}, Sample{Consumers: 2, Unacked: 32}, Wait},
		"active, with messages":      {Watch{SingleActive: true}, Sample{Consumers: 1, Deliveries: 3, Unacked: 3}, Wait},
		"a standby, or else a stall": {Watch{SingleActive: true}, Sample{Ready: 5, Consumers: 1}, Renew},
	} {
		actions := follow(&c.watch, 1, 200, steady(c.sample))
		if at := actions[c.want]; c.want == Wait && len(actions) > 0 || c.want != Wait && (len(at) == 0 || at[0] < 90 || at[0] > 93) {
			t.Errorf("%s: %v", name, actions)
		}
	}
}

func TestLostConsumerIsReplacedWithinFiveSeconds(t *testing.T) {
	for name, c := range map[string]struct {
		others int
		after  Sample
		want   Action
	}{
		"alone":                           {0, Sample{}, RepairChannel},
		"beside a replica":                {1, Sample{Consumers: 1}, Refresh},
		"still counted by a quorum queue": {0, Sample{Ready: 9, Consumers: 1, Unacked: 1}, Renew},
	} {
		for lost := 10.0; lost < 12; lost += 0.25 {
			actions := follow(new(Watch), c.others, 20, func(at float64) Sample {
				s := c.after
				if at < lost {
					s = Sample{Consumers: c.others + 1}
				}
				s.Deliveries = uint64(100 * min(at, lost))
				return s
			})
			if at := actions[c.want]; len(at) == 0 || at[0] < lost || at[0] > lost+5 {
				t.Errorf("%s, lost at %.2f: %v", name, lost, actions)
			}
		}
	}
}

func TestRepairEscalatesAndKeepsTheStallsClock(t *testing.T) {
	var w Watch
	actions := follow(&w, 0, 120, steady(Sample{Ready: 5, Consumers: 1}))
	if !slices.Equal(actions[RepairChannel], []float64{10.5}) || !slices.Equal(actions[RepairConnection], []float64{21, 41.5, 62, 82.5, 103}) {
		t.Errorf("actions: %v", actions)
	}
	if got := w.Stall().Since; !got.Equal(after(10.5)) {
		t.Errorf("the stall began at %s", got)
	}
}

func TestOnlyADeliveryOrAnEmptyConsumedQueueEndsAStall(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var w Watch
	var deliveries uint64
	ended := 0
	for i := range 50_000 {
		s := Sample{At: after(float64(i)), Ready: random.IntN(20), Consumers: random.IntN(3), Unacked: random.IntN(3), Prefetch: 2}
		delivered := random.IntN(20) == 0
		if delivered {
			deliveries++
		}
		s.Deliveries = deliveries
		before := w.Stall()
		action := w.Observe(defaults, s)
		switch cured := delivered || s.Ready == 0 && s.Consumers > 0; {
		case cured && w.Stall().Active():
			t.Fatalf("sample %d did not end the stall: %+v", i, s)
		case !cured && before.Active() && !w.Stall().Since.Equal(before.Since):
			t.Fatalf("sample %d ended the stall or restarted its clock: %+v", i, s)
		case action >= RepairChannel && !w.Stall().Active():
			t.Fatalf("sample %d repairs no stall", i)
		case cured && before.Active():
			ended++
		}
		if action > Recheck {
			deliveries = 0
			w.Subscribed(Sample{At: s.At, Ready: s.Ready})
		}
	}
	if ended < 100 {
		t.Errorf("only %d stalls came up", ended)
	}
}

func TestAPlaceThatAnAckHasJustFreedIsNoLostConsumer(t *testing.T) {
	var w Watch
	w.Subscribed(Sample{At: now})
	var actions []Action
	for _, at := range []float64{0.1, 0.2, 0.225, 0.25, 0.7} {
		actions = append(actions, w.Observe(defaults, Sample{At: after(at), Ready: 10, Consumers: 1, Deliveries: 32, Unacked: 31, Prefetch: 32}))
	}
	if want := []Action{Wait, Recheck, Recheck, Recheck, Renew}; !slices.Equal(actions, want) {
		t.Errorf("%v, want %v", actions, want)
	}
}

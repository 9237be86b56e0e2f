package health

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
)

var (
	now      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	defaults = config.Health{ProbeInterval: 2 * time.Second, StallAfter: 10 * time.Second, FailAfter: time.Minute, MaxOutage: 10 * time.Minute}
)

func ago(seconds float64) time.Time { return now.Add(-time.Duration(seconds * float64(time.Second))) }

func since(seconds float64) Condition { return Condition{Since: ago(seconds), Reason: "a reason"} }

func subscribed() Facts {
	return Facts{Link: Link{Beat: now, Tried: true, SetUp: true, Subscribed: ago(3600), Backlog: new(0)}, Flow: Flow{BusySince: ago(3000)}}
}

func TestJudge(t *testing.T) {
	failures := func(until float64) Failures {
		return Failures{Condition: since(100), Notable: true, Until: ago(until)}
	}
	inFlight := func(age, usual float64) func(*Facts) {
		return func(f *Facts) {
			f.Unacked, f.InFlight, f.Backlog = 32, 8, new(9999)
			f.OldestRequest, f.Overdue, f.UsualTime = ago(age), ago(age-600), now.Sub(ago(usual))
		}
	}
	for name, c := range map[string]struct {
		change func(*Facts)
		state  State
		status Status
	}{
		"quiet for an hour":               {func(*Facts) {}, Idle, OK},
		"quiet for longer than expected":  {func(f *Facts) { f.ExpectEvery, f.Listening, f.Subscribed = time.Minute, ago(9e4), ago(1) }, Silent, Degraded},
		"quiet for less than expected":    {func(f *Facts) { f.ExpectEvery, f.LastActive = time.Minute, ago(59) }, Idle, OK},
		"a standby expects nothing":       {func(f *Facts) { f.ExpectEvery, f.Standby = time.Minute, true }, Standby, OK},
		"another cluster for a day":       {func(f *Facts) { f.Moving, f.LastSuccess = since(9e4), now }, Moving, Degraded},
		"not allowed to inspect":          {func(f *Facts) { f.Backlog = nil }, Idle, OK},
		"just accepted":                   {func(f *Facts) { f.LastSuccess = ago(1) }, Flowing, OK},
		"slow handler, big backlog":       {inFlight(200, 300), Flowing, OK},
		"a request that is young":         {inFlight(9, 0.1), Flowing, OK},
		"a request that is unusually old": {inFlight(10, 0.1), Failing, Degraded},
		"an old request amid successes":   {func(f *Facts) { inFlight(100, 1)(f); f.LastSuccess = ago(5) }, Flowing, OK},
		"a key waits for its retry":       {func(f *Facts) { f.Delayed, f.Unacked, f.LastSuccess = since(3), 32, ago(3) }, Failing, Degraded},
		"a short retry amid successes":    {func(f *Facts) { f.Delayed, f.Unacked, f.LastSuccess = since(0), 32, ago(1) }, Flowing, OK},
		"a run of failures a day ago":     {func(f *Facts) { f.Failing = Failures{since(9e4), true, true, ago(9e4)} }, Failing, Degraded},
		"a standby that failed before":    {func(f *Facts) { f.Failing, f.Standby = Failures{since(9e4), true, true, ago(9e4)}, true }, Standby, OK},
		"a backlog that is not delivered": {func(f *Facts) { f.Backlog = new(5) }, Idle, OK},
		"rate limit":                      {func(f *Facts) { f.Unacked, f.Backlog = 32, new(9999) }, Flowing, OK},
		"standby with a backlog":          {func(f *Facts) { f.Standby, f.Backlog = true, new(5) }, Standby, OK},
		"standby that took over":          {func(f *Facts) { f.Standby, f.LastDelivery = true, ago(5) }, Idle, OK},
		"paused with no broker":           {func(f *Facts) { f.Paused, f.Connecting = since(5), since(5) }, Paused, OK},
		"holding for a day":               {func(f *Facts) { f.Holding, f.Unacked = since(86400), 1 }, Holding, Degraded},
		"failing, a retry is due":         {func(f *Facts) { f.Failing = failures(-30) }, Failing, Degraded},
		"failing by slow timeouts":        {func(f *Facts) { f.Failing, f.Unacked = failures(18), 8 }, Failing, Degraded},
		"failures amid successes":         {func(f *Facts) { f.Failing, f.LastSuccess = failures(0), ago(0.5) }, Flowing, OK},
		"failures long over":              {func(f *Facts) { f.Failing = failures(11) }, Idle, OK},
		"a new run after failures":        {func(f *Facts) { f.Failing, f.Unacked, f.BusySince = failures(90), 1, now }, Flowing, OK},
		"one message turned down":         {func(f *Facts) { f.Failing = Failures{Condition: since(1), Until: ago(1)} }, Idle, OK},
		"a copy on its way":               {func(f *Facts) { f.Blocked, f.Unacked = since(0.1), 1 }, Flowing, OK},
		"a copy that is not taken":        {func(f *Facts) { f.Blocked, f.Failing = since(600), failures(0) }, Blocked, Degraded},
		"connecting for an hour":          {func(f *Facts) { f.Connecting, f.Holding = since(3600), since(3600) }, Connecting, Degraded},
		"a quick renewal":                 {func(f *Facts) { f.Opening = since(0.1) }, Idle, OK},
		"a renewal that hangs":            {func(f *Facts) { f.Opening = since(5) }, Connecting, Degraded},
		"refused for an hour":             {func(f *Facts) { f.Refused, f.Connecting = since(3600), since(3600) }, Refused, Degraded},
		"a young stall":                   {func(f *Facts) { f.Stall.Condition = since(59) }, Stalled, Degraded},
		"an old stall under repair":       {func(f *Facts) { f.Stall.Condition, f.Connecting = since(60), since(0) }, Stalled, Failed},
		"a stall, others consuming":       {func(f *Facts) { f.Stall = Stall{since(600), ago(2)} }, Stalled, Degraded},
		"a stall that a delivery ended":   {func(f *Facts) { f.Stall.Condition, f.LastDelivery, f.Unacked = since(600), now, 1 }, Flowing, OK},
		"a loop that is late":             {func(f *Facts) { f.Beat = ago(13) }, Stalled, Degraded},
		"a paused loop that stopped":      {func(f *Facts) { f.Beat, f.Paused = ago(72), since(100) }, Stalled, Failed},
		"a worker that stopped":           {func(f *Facts) { f.Overdue, f.InFlight = ago(72), 1 }, Stalled, Failed},
	} {
		facts := subscribed()
		c.change(&facts)
		if got := Judge(now, defaults, facts); got.State != c.state || got.Status != c.status {
			t.Errorf("%s: got %s and %s, want %s and %s", name, got.State, got.Status, c.state, c.status)
		}
	}
}

func TestJudgeProperties(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	moment := func() time.Time { return ago(random.Float64() * 200) }
	sometimes := func() (c Condition) {
		if random.IntN(5) == 0 {
			c = Condition{Since: moment(), Reason: "a reason"}
		}
		return c
	}
	seen := map[State]bool{}
	for range 20_000 {
		f := subscribed()
		f.Paused, f.Connecting, f.Refused, f.Holding, f.Blocked, f.Stall.Condition = sometimes(), sometimes(), sometimes(), sometimes(), sometimes(), sometimes()
		f.Moving, f.Listening, f.ExpectEvery = sometimes(), moment(), time.Duration(random.IntN(2))*time.Minute
		f.Failing, f.Delayed = Failures{Condition: sometimes(), Until: moment()}, sometimes()
		f.Failing.Notable, f.Standby, f.Unacked, f.Backlog = f.Failing.Active(), random.IntN(4) == 0, random.IntN(2), new(random.IntN(2))
		if random.IntN(2) == 0 {
			f.LastDelivery, f.LastSuccess = moment(), moment()
		}
		v := Judge(now, defaults, f)
		seen[v.State] = true
		stalled := f.Stall.Active() && f.LastDelivery.Before(f.Stall.Since) && !f.Paused.Active()
		switch {
		case v.Reason == "" || !v.Active() || v.Since.After(now):
			t.Fatalf("no reason or no start: %+v for %+v", v, f)
		case (v.Status == Failed) != (stalled && now.Sub(f.Stall.Since) >= defaults.FailAfter):
			t.Fatalf("an old stall must fail, and nothing else: %+v for %+v", v, f)
		case (v.Status == OK) != slices.Contains([]State{Flowing, Idle, Standby, Paused}, v.State):
			t.Fatalf("%s counts as %s", v.State, v.Status)
		case v.Status == OK && v.State != Paused && f.Delayed.Active() && now.Sub(f.LastSuccess) >= RunGap:
			t.Fatalf("ok while nothing can move: %+v", f)
		case v.State == Idle && (f.Unacked > 0 || *f.Backlog > 0 && strings.Contains(v.Reason, "nothing waits")):
			t.Fatalf("idle with work: %+v", f)
		case Judge(now.Add(2*time.Minute), defaults, f).Status != Failed:
			t.Fatalf("facts that nobody renews must fail: %+v", f)
		}
	}
	if len(seen) != len(States) {
		t.Errorf("only these states came up: %v", seen)
	}
}

func TestJudgeBroker(t *testing.T) {
	never := defaults
	never.MaxOutage = 0
	for i, c := range []struct {
		cfg  config.Health
		down Condition
		want Status
	}{{defaults, Condition{}, OK}, {defaults, since(599), Degraded}, {defaults, since(600), Failed}, {never, since(1e6), Degraded}} {
		if got := JudgeBroker(now, c.cfg, Broker{c.down}); got != c.want {
			t.Errorf("case %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestReady(t *testing.T) {
	running, refused, untried := subscribed(), Facts{Link: Link{Tried: true}}, Facts{}
	for name, c := range map[string]struct {
		down   Condition
		queues []Facts
		want   bool
	}{
		"one refused": {Condition{}, []Facts{refused, running}, true},
		"all refused": {Condition{}, []Facts{refused, refused}, false},
		"one untried": {Condition{}, []Facts{running, untried}, false},
		"no broker":   {since(1), []Facts{running}, false},
	} {
		if got := Ready(Broker{c.down}, c.queues); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

package window_test

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/window"
	"amqp-supervisor/test/expect"
)

const (
	ms     = time.Millisecond
	second = time.Second
)

func upTo(ceiling int, timeout time.Duration) window.Bounds {
	return window.Bounds{Ceiling: ceiling, Timeout: timeout}
}

func autoWith(timeout time.Duration) window.Bounds {
	return window.Bounds{Ceiling: 256, Auto: true, Timeout: timeout}
}

var auto = autoWith(20 * second)

// shape is a handler, its clients, and what happens to it.
type shape struct {
	handler
	bounds  window.Bounds
	clients int          // 1 if unset
	change  func(*world) // after half a minute
	// The time before the measuring, and of the measuring: 15 s and 20 s if unset.
	warmUp, lasts time.Duration
	share         float64 // 0.9 if unset
}

func scale(times float64) func(*world) {
	return func(w *world) { w.server.workers = int(float64(w.server.workers) * times) }
}

func jobsTake(d time.Duration) func(*world) {
	return func(w *world) { w.server.job = logNormal(d, 0.2) }
}

func outage(d time.Duration) func(*world) {
	return func(w *world) {
		w.server.isDown = true
		w.run(d)
		w.server.isDown = false
	}
}

func idleForAnHour(w *world) {
	c := w.clients[0]
	left := c.messages
	for range 60 {
		c.messages = 1
		w.run(time.Minute)
	}
	c.messages = left
}

// warmsUp is a new instance, whose jobs start ten times as slow as they end up.
func warmsUp(w *world) {
	for job := second; job > 0; job -= 100 * ms {
		w.server.job = logNormal(job, 0.2)
		w.run(3 * second)
	}
}

var (
	usual    = handler{workers: 30, job: logNormal(100*ms, 0.2)}
	refusing = handler{workers: 30, job: logNormal(100*ms, 0.2), refuses: true}
	few      = handler{workers: 4, job: steady(200 * ms)}
	busy     = handler{workers: 16, job: steady(50 * ms), refuses: true}
	flaky    = handler{workers: 32, job: steady(50 * ms), chance: 0.1}
)

var shapes = map[string]shape{
	"few workers, and a number far above them": {handler: few, bounds: upTo(64, 2*second)},
	"few workers":                           {handler: few, bounds: autoWith(2 * second)},
	"one worker":                            {handler: handler{workers: 1, job: steady(100 * ms)}, bounds: auto},
	"threads that slow each other down":     {handler: handler{workers: 4, job: logNormal(200*ms, 0.1), isThreaded: true}, bounds: upTo(256, 2*second), warmUp: 45 * second},
	"many workers":                          {handler: handler{workers: 100, job: steady(200 * ms)}, bounds: auto},
	"jobs of a second":                      {handler: handler{workers: 60, job: logNormal(second, 0.2)}, bounds: auto},
	"one job in ten is long":                {handler: handler{workers: 40, job: mixed(20*ms, 0.1, second)}, bounds: auto},
	"every other job is long":               {handler: handler{workers: 20, job: mixed(10*ms, 0.5, 300*ms)}, bounds: auto},
	"exponential jobs":                      {handler: handler{workers: 16, job: exponential(100 * ms)}, bounds: auto},
	"jobs with a long tail":                 {handler: handler{workers: 20, job: logNormal(100*ms, 1)}, bounds: auto},
	"jobs that take most of the timeout":    {handler: handler{workers: 8, job: steady(700 * ms)}, bounds: autoWith(second), share: 0.75},
	"jobs of minutes":                       {handler: handler{workers: 20, job: logNormal(2*time.Minute, 0.3)}, bounds: autoWith(10 * time.Minute), warmUp: 30 * time.Minute, lasts: 2 * time.Hour},
	"jobs of minutes, and too high a limit": {handler: handler{workers: 20, job: logNormal(2*time.Minute, 0.3)}, bounds: upTo(200, 10*time.Minute), warmUp: 30 * time.Minute, lasts: 2 * time.Hour},
	"nine in ten are not due":               {handler: handler{workers: 8, job: steady(100 * ms), later: 0.9}, bounds: auto},

	"429 when busy, and a number":  {handler: busy, bounds: upTo(64, 20*second)},
	"429 when busy":                {handler: busy, bounds: auto},
	"429 when its only worker is":  {handler: handler{workers: 1, job: steady(100 * ms), refuses: true}, bounds: upTo(8, 20*second)},
	"429 when few slow ones are":   {handler: handler{workers: 4, job: logNormal(300*ms, 0.3), refuses: true}, bounds: auto},
	"429 with Retry-After":         {handler: handler{workers: 16, job: steady(50 * ms), refuses: true, retryAfter: second}, bounds: auto},
	"429 when its queue is full":   {handler: handler{workers: 8, job: logNormal(100*ms, 0.3), waitingMax: 8}, bounds: upTo(64, 20*second)},
	"a quota":                      {handler: handler{workers: 100, job: steady(50 * ms), quota: 200}, bounds: auto},
	"a quota that one would spend": {handler: handler{workers: 100, job: steady(5 * ms), quota: 20}, bounds: upTo(8, 20*second)},

	"503 by chance, and a number": {handler: flaky, bounds: upTo(32, 20*second)},
	"503 by chance":               {handler: flaky, bounds: auto},
	"503 by chance, often":        {handler: handler{workers: 16, job: steady(50 * ms), chance: 0.3}, bounds: auto},
	"503 by chance, of slow jobs": {handler: handler{workers: 8, job: steady(500 * ms), chance: 0.1}, bounds: upTo(8, 20*second)},
	"503 by chance, of slower jobs": {
		handler: handler{workers: 16, job: steady(2 * second), chance: 0.1}, bounds: auto, warmUp: time.Minute, lasts: 2 * time.Minute,
	},
	"503 by chance, after the job": {handler: handler{workers: 16, job: steady(50 * ms), chance: 0.1, failsLate: true}, bounds: auto},
	"503 by chance, of one worker": {handler: handler{workers: 1, job: steady(100 * ms), chance: 0.2, failsLate: true}, bounds: upTo(1, 20*second), share: 0.85},
	"503 by chance, 429 when busy": {handler: handler{workers: 16, job: steady(50 * ms), chance: 0.1, refuses: true}, bounds: upTo(128, 20*second)},

	// A queue has a breaker of its own, so two queues on one handler are like two replicas.
	"two queues":                    {handler: usual, bounds: auto, clients: 2},
	"three replicas":                {handler: usual, bounds: auto, clients: 3},
	"three replicas, later on":      {handler: handler{workers: 12, job: logNormal(200*ms, 0.2)}, bounds: auto, clients: 3, warmUp: 3 * time.Minute, lasts: 2 * time.Minute},
	"three replicas, few workers":   {handler: few, bounds: upTo(64, 2*second), clients: 3, warmUp: time.Minute},
	"three replicas, 429 when busy": {handler: busy, bounds: auto, clients: 3},

	"capacity triples":           {handler: handler{workers: 10, job: logNormal(100*ms, 0.2)}, bounds: auto, change: scale(3)},
	"capacity triples, with 429": {handler: handler{workers: 10, job: logNormal(100*ms, 0.2), refuses: true}, bounds: upTo(64, 20*second), change: scale(3)},
	"capacity falls to a third":  {handler: usual, bounds: auto, change: scale(1.0 / 3)},
	"capacity falls, with 429":   {handler: refusing, bounds: auto, change: scale(1.0 / 3)},
	"jobs become slower":         {handler: usual, bounds: autoWith(2 * second), change: jobsTake(600 * ms)},
	"jobs become faster":         {handler: handler{workers: 12, job: logNormal(400*ms, 0.2)}, bounds: auto, change: jobsTake(50 * ms), warmUp: 30 * second},
	"a slow warm-up":             {handler: usual, bounds: auto, change: warmsUp, warmUp: 20 * second},
	"idle, then a burst":         {handler: usual, bounds: auto, change: idleForAnHour, warmUp: second},
	"an outage":                  {handler: usual, bounds: auto, change: outage(20 * second)},
	"an outage amid long jobs": {
		handler: handler{workers: 32, job: logNormal(time.Minute, 0.3)}, bounds: upTo(32, 10*time.Minute),
		change: outage(45 * second), warmUp: time.Minute, lasts: 10 * time.Minute,
	},
	"an outage of half a second": {handler: usual, bounds: upTo(30, 20*second), change: outage(500 * ms), warmUp: 3 * second},
}

// play returns what was measured. Attempts are counted from the start.
func (s shape) play(seed uint64) (worldTally, *world) {
	w, charged := newWorld(seed, s.handler), 0
	for i := range cmp.Or(s.clients, 1) {
		if i > 0 {
			charged += w.run(time.Duration(w.IntN(3000)) * ms).charged
		}
		w.addClient(s.bounds)
	}
	if s.change != nil {
		charged += w.run(30 * second).charged
		s.change(w)
	}
	charged += w.run(cmp.Or(s.warmUp, 15*second)).charged
	lasts := cmp.Or(s.lasts, 20*second)
	tally := w.run(lasts)
	if tally.charged += charged; s.quota > 0 {
		tally.offered = time.Duration(s.quota*lasts.Seconds()) * tally.used / time.Duration(tally.useful)
	}
	return tally, w
}

// TestTheWindowFindsTheCapacity judges each shape by the median of WINDOW_SEEDS seeds, and logs the worst.
func TestTheWindowFindsTheCapacity(t *testing.T) {
	seeds, err := strconv.ParseUint(cmp.Or(os.Getenv("WINDOW_SEEDS"), "3"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	for name, s := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var shares, wastes, slowdowns, leastParts []float64
			for seed := range seeds {
				tally, w := s.play(seed)
				expect.Equal(t, tally.charged, 0)
				least, all := w.clients[0].accepted, 0
				for _, c := range w.clients {
					least, all = min(least, c.accepted), all+c.accepted
				}
				shares, wastes, slowdowns = append(shares, tally.share()), append(wastes, tally.waste()), append(slowdowns, tally.slowdown())
				leastParts = append(leastParts, float64(least*len(w.clients))/float64(all))
			}
			share, waste, slowdown, leastPart := median(shares), median(wastes), median(slowdowns), median(leastParts)
			t.Logf("share %.2f (worst %.2f), waste %.3f (%.3f), latency x %.2f (%.2f), smallest part of a fair share %.2f (%.2f)",
				share, slices.Min(shares), waste, slices.Max(wastes), slowdown, slices.Max(slowdowns), leastPart, slices.Min(leastParts))
			if share < cmp.Or(s.share, 0.9) || waste > 0.1 || s.bounds.Auto && slowdown > 2.1 || leastPart < 0.1 {
				t.Error("a target is missed")
			}
		})
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func TestANumberStaysWhileTheHandlerIsHealthy(t *testing.T) {
	for name, h := range map[string]handler{
		"ample workers":             {workers: 100, job: logNormal(200*ms, 1)},
		"requests wait, but little": {workers: 8, job: steady(100 * ms)},
		"long jobs among short":     {workers: 64, job: mixed(200*ms, 0.3, 15*second)},
		"long jobs alone":           {workers: 64, job: logNormal(12*second, 0.1)},
	} {
		w := newWorld(1, h)
		c := w.addClient(upTo(64, 20*second))
		w.run(time.Minute)
		if cause, _ := c.Window().LastChange(); cause != window.Configured || c.Window().Size() != 64 {
			t.Errorf("%s: the window is %v, by %s", name, c.Window().Size(), cause)
		}
	}
}

func TestAHangCostsNoWindow(t *testing.T) {
	w := newWorld(1, handler{workers: 8, job: steady(time.Minute)})
	c := w.addClient(upTo(8, 10*time.Minute))
	for range 2 {
		w.server.hangs = true
		w.run(30 * time.Minute)
		expect.Equal(t, c.Run().Since.IsZero(), false)
		w.server.hangs = false
		w.run(12 * time.Minute)
		expect.Equal(t, w.run(10*time.Minute).share() > 0.95, true)
	}
}

func TestAMeasurementEndsWhenMessagesRunOut(t *testing.T) {
	w := newWorld(1, usual)
	c := w.addClient(auto)
	for !c.Window().IsMeasuring() {
		w.run(ms)
	}
	c.messages = 0
	w.run(5 * second)
	c.Tick(w.now)
	expect.Equal(t, c.Window().IsMeasuring(), false)
}

func TestSlowJobsThatDifferKeepANumberInUse(t *testing.T) {
	for seed := range uint64(5) {
		w := newWorld(seed, handler{workers: 8, job: mixed(second, 0.6, 14*second)})
		w.addClient(upTo(8, 20*second))
		if share := w.run(time.Hour).share(); share < 0.95 {
			t.Errorf("seed %d: %.2f", seed, share)
		}
	}
}

func TestAutoGrowsOnlyWhileItIsFull(t *testing.T) {
	w := newWorld(1, usual)
	c := w.addClient(auto)
	for range 1000 {
		c.messages = 2
		w.run(second)
	}
	expect.Equal(t, c.Window().Size(), window.InitialAutoSize)
}

func TestAReloadKeepsWhatIsKnownOfTheSameHandler(t *testing.T) {
	w := newWorld(1, few)
	c, bounds := w.addClient(upTo(64, 2*second)), upTo(64, 2*second)
	w.run(30 * second)
	found := c.Window().Size()
	expect.Equal(t, found < 32, true)
	for _, step := range []struct {
		bounds      window.Bounds
		sameHandler bool
		want        float64
	}{
		{bounds, true, found}, {autoWith(2 * second), true, found}, {window.Bounds{Ceiling: 6, Auto: true}, true, 6}, {auto, false, window.InitialAutoSize}, {bounds, true, 64},
	} {
		c.Configure(step.bounds, step.sameHandler, w.now)
		expect.Equal(t, c.Window().Size(), step.want)
	}
}

package management

import (
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/observe/journal"
	"amqp-supervisor/test/expect"
	"amqp-supervisor/test/rig"
)

const defaultInterval = 30 * time.Second

type watched struct {
	*Watcher
	config atomic.Pointer[config.Config]
	log    journal.Journal
}

func watch(t *testing.T, cfg *config.Config) *watched {
	w := new(watched)
	w.config.Store(cfg)
	w.Watcher = Watch(t.Context(), w.config.Load, slog.New(w.log.Handler()))
	return w
}

// watchOnFakeClock has the readings end before the fake API is taken away.
func watchOnFakeClock(t *testing.T, cfg *config.Config) *watched {
	t.Cleanup(synctest.Wait)
	return watch(t, cfg)
}

// levels are those of the log's lines, newest first.
func (w *watched) levels() (levels []string) {
	for _, event := range w.log.Events() {
		levels = append(levels, event.Level)
	}
	return levels
}

func pass(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

func TestLastReadingStandsThroughAnOutageUntilItIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := serve(t)
		w := watchOnFakeClock(t, parse(t, configured, "{name: q}"))
		w.AwaitFirst()
		first := w.Status("/").Latest
		expectWholeReading(t, first)

		api.answer("", status(503))
		pass(staleAfter - defaultInterval)
		expect.Equal(t, w.Status("/").Latest, first)
		expect.Equal(t, statusOf(w.Status("/").Err), 503)
		pass(defaultInterval)
		expect.Equal(t, w.Status("/").Latest, nil)

		api.mend()
		pass(defaultInterval)
		expect.Equal(t, w.Status("/").Err, nil)
		expect.Equal(t, w.Status("/").Latest.At, time.Now())
		expect.Equal(t, w.levels(), []string{"info", "warn", "info"})
	})
}

func TestShortReconcileIntervalDoesNotSwampTheAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := serve(t)
		cfg := parse(t, configured, "{name: q}")
		cfg.Health.ReconcileInterval = 10 * time.Millisecond
		watchOnFakeClock(t, cfg)
		pass(3 * shortestInterval)
		expect.Equal(t, strings.Count(fmt.Sprint(api.requests()), "/queues"), 4)
	})
}

func TestAQueueThatNeedsItsReadingWaitsLongerButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		serve(t).answer("/shop", hang)
		began := time.Now()
		w := watchOnFakeClock(t, parse(t, configured, "{name: r, vhost: shop}, {name: q}"))
		w.AwaitFirstOf("/")
		expectWholeReading(t, w.Status("/").Latest)
		expect.Equal(t, time.Since(began) < firstReadingTimeout, true)
		w.AwaitFirstOf("shop")
		expect.Equal(t, time.Since(began), neededReadingTimeout)
	})
}

func TestVirtualHostThatHangsHoldsUpNeitherTheStartNorTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		serve(t).answer("/shop", hang)
		began := time.Now()
		w := watchOnFakeClock(t, parse(t, configured, "{name: r, vhost: shop}, {name: q}"))
		w.AwaitFirst()
		expect.Equal(t, time.Since(began), firstReadingTimeout)
		expectWholeReading(t, w.Status("/").Latest)
		expect.Equal(t, w.IsFirstReadingDue("/"), false)
		expect.Equal(t, w.IsFirstReadingDue("shop"), true)

		pass(readTimeout)
		expect.Equal(t, w.IsFirstReadingDue("shop"), false)
		summary, _ := w.Summary()
		expect.Contains(t, fmt.Sprint(summary.Err), "no answer within")

		w.config.Store(parse(t, configured, "{name: q}"))
		pass(defaultInterval)
		summary, _ = w.Summary()
		expect.Equal(t, summary.Err, nil)
	})
}

func TestOnlySomeVirtualHostsAreReadAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := serve(t)
		api.answer("", hang)
		var queues []string
		for i := range 3 * readingsAtOnce {
			queues = append(queues, fmt.Sprintf("{name: q, vhost: v%d}", i))
		}
		watchOnFakeClock(t, parse(t, configured, strings.Join(queues, ", ")))
		synctest.Wait()
		expect.Equal(t, len(api.requests()), readingsAtOnce)
	})
}

func TestDefaultAddressThatRefusesCountsAsNoAPI(t *testing.T) {
	api := newFakeAPI()
	api.answer("", status(401))
	host := rig.OwnLoopback()
	rig.Serve(t, rig.Listen(t, host+":15672"), api)
	w := watch(t, parse(t, "urls: ['amqp://"+host+"']", "{name: q}, {name: r, vhost: shop}"))
	rig.Await(t, "a line in the log", func() bool { return len(w.levels()) > 0 })
	expect.Equal(t, w.levels(), []string{"info"})
	expect.Equal(t, len(api.requests()), 1)
	summary, inUse := w.Summary()
	expect.Equal(t, summary, Status{})
	expect.Equal(t, inUse, false)
}

func TestWithTheAPIOffThereIsNoWatcherAndNothingToWaitFor(t *testing.T) {
	w := watch(t, parse(t, "management: {url: off}", "{name: q}")).Watcher
	expect.Equal(t, w, nil)
	w.NoteBrokerIsUp()
	w.AwaitFirst()
	expect.Equal(t, w.Status("/"), Status{})
	expect.Equal(t, w.IsFirstReadingDue("/"), false)
}

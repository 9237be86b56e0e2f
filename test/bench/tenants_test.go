//go:build long && linux

package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const (
	tenantWorkers = 20
	tenantJob     = 100 * time.Millisecond
	// The status of a message that is never answered.
	hangs = 0
)

// tenantHandler has a few workers behind a queue. The URL's query gives a message's tenant and the status that it draws.
type tenantHandler struct {
	workers chan struct{}
	busy    atomic.Int64 // nanoseconds of work

	mu       sync.Mutex
	accepted map[string]int
	began    map[string]time.Time // a tenant's latest request
}

func (h *tenantHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	tenant := r.URL.Query().Get("tenant")
	status, _ := strconv.Atoi(r.URL.Query().Get("status"))
	if status == hangs {
		<-r.Context().Done()
		return
	}
	h.workers <- struct{}{}
	h.mu.Lock()
	h.began[tenant] = time.Now()
	h.mu.Unlock()
	time.Sleep(tenantJob)
	h.busy.Add(int64(tenantJob))
	<-h.workers
	if status == http.StatusOK {
		h.mu.Lock()
		h.accepted[tenant]++
		h.mu.Unlock()
	}
	w.WriteHeader(status)
}

func (h *tenantHandler) acceptedOf(tenant string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.accepted[tenant]
}

// tenantRun is a new queue, so that its wait queues and lanes have yet to be made.
type tenantRun struct {
	*testing.B
	*rig.Client
	queue   string
	handler *tenantHandler
	daemon  *rig.Daemon
}

var tenantRuns atomic.Int64

// newTenantRun starts the supervisor with the queue paused.
func newTenantRun(b *testing.B, keys string) *tenantRun {
	r := &tenantRun{B: b, Client: rig.NewClient(b, suite.Broker.URL()), queue: fmt.Sprint("tenants", tenantRuns.Add(1))}
	r.handler = &tenantHandler{workers: make(chan struct{}, tenantWorkers), accepted: map[string]int{}, began: map[string]time.Time{}}
	server := httptest.NewServer(r.handler)
	r.daemon = suite.Binary.Start(b, rig.WriteConfig(b, fmt.Sprintf(`
broker: {urls: [%q]}
http: {admin_token: %s}
defaults: {concurrency: %d, handler: {url: "%s/?tenant={header:tenant}&status={header:status}", timeout: 1s, on_status: {404: hold}}}
queues: [{name: %s, paused: true, %s}]
`, suite.Broker.URL(), rig.AdminToken, tenantWorkers, server.URL, r.queue, keys))).AwaitOK()
	b.Cleanup(func() {
		r.daemon.Kill()
		server.Close()
		r.Delete(r.queue)
		for lane := range 8 {
			r.Delete(fmt.Sprint(r.queue, ".set-aside.", lane+1))
		}
	})
	return r
}

func messagesOf(tenant string, status, count int) []amqp.Publishing {
	m := newMessage(1<<10, "{")
	m.Headers = amqp.Table{"tenant": tenant, "status": int64(status)}
	return slices.Repeat([]amqp.Publishing{m}, count)
}

// publish returns how long it has taken, with pipelined confirms.
func (r *tenantRun) publish(messages []amqp.Publishing) time.Duration {
	began := time.Now()
	for chunk := range slices.Chunk(messages, 5000) {
		r.Publish(r.queue, chunk...)
	}
	return time.Since(began)
}

func (r *tenantRun) resume() {
	if status, body := r.daemon.Call(http.MethodPost, "/api/v1/queues/"+r.queue+"/resume", rig.AdminToken); status/100 != 2 {
		r.Fatal(body)
	}
}

// await returns how long it takes until a tenant has so many messages accepted.
func (r *tenantRun) await(tenant string, count int) time.Duration {
	began := time.Now()
	for ; r.handler.acceptedOf(tenant) < count; time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > 4*rig.Patience {
			r.Fatalf("%s has %d of %d:\n%s", tenant, r.handler.acceptedOf(tenant), count, r.daemon.Output.Tail())
		}
	}
	return time.Since(began)
}

// visit returns how long a new tenant's one message waits for the handler.
func (r *tenantRun) visit(tenant string) time.Duration {
	sent := time.Now()
	r.publish(messagesOf(tenant, http.StatusOK, 1))
	r.await(tenant, 1)
	r.handler.mu.Lock()
	defer r.handler.mu.Unlock()
	return r.handler.began[tenant].Sub(sent)
}

const fairByTenant = "fair_by: 'header:tenant'"

func BenchmarkTenants(b *testing.B) {
	for _, kind := range []string{"quorum", "classic"} {
		b.Run("Runs/"+kind, func(b *testing.B) { benchmarkRuns(b, "type: "+kind) })
		b.Run("Floods/"+kind, func(b *testing.B) { benchmarkFloods(b, "type: "+kind) })
		b.Run("Cost/"+kind, func(b *testing.B) { benchmarkFairnessCost(b, kind) })
	}
}

// benchmarkRuns times good messages behind bad ones.
func benchmarkRuns(b *testing.B, keys string) {
	oneInFive := slices.Repeat(slices.Concat(messagesOf("bad", 404, 1), messagesOf("good", 200, 4)), 400)
	for _, c := range []struct {
		name, keys string
		backlog    []amqp.Publishing
		good       int // that follow it, or are in it
	}{
		{"1,000 draw 500", keys, messagesOf("bad", 500, 1000), 100},
		{"300 draw 404", keys, messagesOf("bad", 404, 300), 100},
		{"500 draw 504", keys, messagesOf("bad", 504, 500), 100},
		{"100 time out after 1 s", keys, messagesOf("bad", hangs, 100), 100},
		{"2,000 of one tenant draw 503", keys + ", " + fairByTenant, messagesOf("bad", 503, 2000), 200},
		{"one in five of 2,000 draws 404", keys, oneInFive, 0},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newTenantRun(b, c.keys)
			backlog := slices.Concat(c.backlog, messagesOf("good", 200, c.good))
			r.publish(backlog)
			good := slices.DeleteFunc(backlog, func(m amqp.Publishing) bool { return m.Headers["tenant"] != "good" })
			r.resume()
			fmt.Printf("| %s | %s | %.1f s |\n", c.keys, c.name, r.await("good", len(good)).Seconds())
		})
	}
}

// benchmarkFloods has a quiet tenant come right behind floods, and others while those are worked off.
func benchmarkFloods(b *testing.B, keys string) {
	var fifty []amqp.Publishing
	for tenant := range 50 {
		fifty = append(fifty, messagesOf(fmt.Sprint("flood", tenant), 200, 1)...)
	}
	for _, c := range []struct {
		name, keys string
		flood      []amqp.Publishing
		isLive     bool // it is published to a queue that is being consumed
	}{
		{"one of 50,000, waiting", keys, messagesOf("flood", 200, 50_000), false},
		{"one of 50,000, arriving", keys, messagesOf("flood", 200, 50_000), true},
		{"the same with auto", keys + ", concurrency: auto", messagesOf("flood", 200, 50_000), true},
		{"50 of 1,000 each, waiting", keys, slices.Repeat(fifty, 1000), false},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newTenantRun(b, c.keys+", "+fairByTenant)
			if c.isLive {
				r.resume()
			}
			publishing := r.publish(c.flood)
			r.publish(messagesOf("quiet", 200, 10))
			r.resume()
			behind := r.await("quiet", 10)

			// The first visitor waits for the last moves, which are timed above.
			r.visit("first")
			began := time.Now()
			busyBefore := r.handler.busy.Load()
			var waits []time.Duration
			for visitor := range 30 {
				time.Sleep(200 * time.Millisecond)
				waits = append(waits, r.visit(fmt.Sprint("visitor", visitor)))
			}
			busy := float64(r.handler.busy.Load()-busyBefore) / float64(tenantWorkers*time.Since(began))
			fmt.Printf("| %s | %s | published in %.1f s | behind it %.1f s, %.1f times that | later %d ms, at most %d | %.0f%% busy |\n", keys, c.name,
				publishing.Seconds(), behind.Seconds(), behind.Seconds()/publishing.Seconds(), median(waits).Milliseconds(), slices.Max(waits).Milliseconds(), 100*busy)
		})
	}
}

// benchmarkFairnessCost drains a queue into a handler that answers at once, so that nobody waits.
func benchmarkFairnessCost(b *testing.B, kind string) {
	const count = 40_000
	client := rig.NewClient(b, suite.Broker.URL())
	for _, tenants := range []int{10, count} {
		var messages []amqp.Publishing
		for i := range count {
			messages = append(messages, messagesOf(strconv.Itoa(i%tenants), 200, 1)...)
		}
		results := inTurns(b, []string{"", fairByTenant + ","}, func(keys string) []float64 {
			handler := newSink(count, 0)
			defer handler.Close()
			fillWith(client, queue, kind, messages)
			config := fmt.Sprintf("broker: {urls: [%q]}\nhttp: {listen: '127.0.0.1:0'}\nqueues: [{name: %s, type: %s, concurrency: 64, %s handler: {url: %q}}]",
				suite.Broker.URL(), queue, kind, keys, handler.URL)
			p := rig.Must(rig.Spawn(suite.Binary.Command(nil, "--config", rig.WriteConfig(b, config))))(b)
			defer p.Kill()
			return []float64{handler.await(b, p), peakMiB(b, p)}
		})
		fmt.Printf("| %s | %d tenants | %.0f a second with fair_by, %.2f of the rate without | %.0f MiB against %.0f |\n",
			kind, tenants, results[1][0], results[1][0]/results[0][0], results[1][1], results[0][1])
	}
}

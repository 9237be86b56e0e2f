//go:build long && linux

// Package bench measures speed, memory and recovery times. Nothing here asserts a figure:
// a benchmark fails only if messages do not arrive. It reads /proc, so it needs Linux.
package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

var suite rig.Suite

func TestMain(m *testing.M) { suite.Run(m, rig.BrokerOptions{NativeStreams: true}) }

// postsOnly turns away what a peer asks to discover its application.
func postsOnly(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			http.NotFound(w, r)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

// sink is a handler that counts messages, and notes their age where they carry a time.
type sink struct {
	*httptest.Server
	keys  string // what a supervisor needs to reach it, besides the URL
	delay time.Duration
	done  chan struct{}

	mu          sync.Mutex
	count, want int
	firstCount  int
	first, last time.Time
	ages        []time.Duration
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newSink(want int, delay time.Duration) *sink {
	s := newUnstartedSink(want, delay)
	s.Start()
	return s
}

func newUnstartedSink(want int, delay time.Duration) *sink {
	s := &sink{want: want, delay: delay, done: make(chan struct{})}
	s.Server = httptest.NewUnstartedServer(postsOnly(s))
	return s
}

func (s *sink) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(body)
	body.Reset()
	if _, err := body.ReadFrom(r.Body); err != nil {
		return
	}
	now, count := time.Now(), 1
	switch r.URL.Path {
	case "/hundred":
		count = 100
	case "/batch":
		count = bytes.Count(body.Bytes(), []byte(`{"queue":`))
	}
	s.mu.Lock()
	if stamp, timed := bytes.CutPrefix(body.Bytes(), []byte(`{"sent":`)); timed {
		nanos, _ := strconv.ParseInt(string(stamp[:19]), 10, 64)
		s.ages = append(s.ages, now.Sub(time.Unix(0, nanos)))
	}
	if s.count == 0 {
		s.first, s.firstCount = now, count
	}
	if s.count += count; s.count >= s.want && s.last.IsZero() {
		s.last = now
		close(s.done)
	}
	s.mu.Unlock()
	time.Sleep(s.delay)
}

// await returns messages a second, from the first request to the last.
func (s *sink) await(b *testing.B, p *rig.Process) float64 {
	b.Helper()
	select {
	case <-s.done:
	case <-time.After(10 * rig.Patience):
		b.Fatalf("not every message arrived:\n%s", p.Output.Tail())
	}
	return float64(s.want-s.firstCount) / s.last.Sub(s.first).Seconds()
}

// newMessage is persistent JSON of the given size with four headers.
func newMessage(size int, start string) amqp.Publishing {
	start += `"data":"`
	return amqp.Publishing{
		Body: []byte(start + strings.Repeat("x", size-len(start)-2) + `"}`), ContentType: "application/json", DeliveryMode: amqp.Persistent,
		Headers: amqp.Table{"tenant": "acme", "event": "order.created", "schema": "v3", "request": "7c9e6679-7425-40de-944b-e07fc1f90ae7"},
	}
}

// fill makes the queue anew, with a backlog of like messages.
func fill(client *rig.Client, kind string, count, size int) {
	fillWith(client, queue, kind, slices.Repeat([]amqp.Publishing{newMessage(size, "{")}, count))
}

func fillWith(client *rig.Client, queue, kind string, messages []amqp.Publishing) {
	client.Delete(queue)
	client.Delete(queue + ".dead") // a release refuses one of a later format
	client.Declare(queue, amqp.Table{"x-queue-type": kind})
	for chunk := range slices.Chunk(messages, 5000) {
		client.Publish(queue, chunk...)
	}
}

// cpuTime adds up all threads, to the nanosecond.
func cpuTime(b *testing.B, p *rig.Process) (total time.Duration) {
	for _, path := range rig.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.Pid())))(b) {
		var spent time.Duration
		if text, err := os.ReadFile(path); err == nil { // a thread may have ended
			rig.Must(fmt.Sscan(string(text), &spent))(b)
		}
		total += spent
	}
	return total
}

var peakLine = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

func peakMiB(b *testing.B, p *rig.Process) float64 {
	status := rig.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid())))(b)
	return rig.Must(strconv.ParseFloat(string(peakLine.FindSubmatch(status)[1]), 64))(b) / 1024
}

func quantile[T cmp.Ordered](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const exchange = "load"

// routingKey differs from the name, as a retry's key does not.
func routingKey(queue string) string { return "to." + queue }

type entry struct {
	queue                 string
	confirmed, seen, dead bool
	accepted              int
	firstSeen             time.Time
}

func (e entry) isLost() bool { return e.confirmed && e.accepted == 0 && !e.dead }

// load publishes numbered messages, is their handler, and keeps the books on both.
type load struct {
	t       *testing.T
	queues  []string
	urls    []string
	handler *httptest.Server
	allowed atomic.Int64 // confirmed messages to publish up to
	status  atomic.Int64 // what the handler answers; 0 is never
	delay   time.Duration

	mu          sync.Mutex
	entries     []entry // by number
	confirmed   int
	accepted    int            // distinct messages
	unseen      map[string]int // confirmed, and not yet at the handler
	movedAt     map[string]time.Time
	longestStop time.Duration
	steady      bool // messages are always due, so a held-up publisher counts as a stop too
}

func newLoad(t *testing.T, urls []string, delay time.Duration, queues ...string) *load {
	l := &load{t: t, urls: urls, queues: queues, delay: delay, unseen: map[string]int{}, movedAt: map[string]time.Time{}}
	l.status.Store(http.StatusOK)
	l.handler = httptest.NewServer(l)
	t.Cleanup(func() {
		l.handler.CloseClientConnections()
		l.handler.Close()
	})
	go l.publish(t.Context())
	return l
}

func (l *load) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *load) counts() (confirmed, accepted, unseen int) {
	l.locked(func() {
		confirmed, accepted = l.confirmed, l.accepted
		for _, count := range l.unseen {
			unseen += count
		}
	})
	return confirmed, accepted, unseen
}

// takeLongestStop is the longest time since the last call in which a queue had a new message
// waiting and none accepted, whatever the cause.
func (l *load) takeLongestStop() (stop time.Duration) {
	l.locked(func() { stop, l.longestStop = l.longestStop, 0 })
	return stop.Round(10 * time.Millisecond)
}

func (l *load) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	var members []struct{ Body int }
	if body[0] != '[' {
		body = fmt.Appendf(nil, `[{"body": %s}]`, body)
	}
	if err := json.Unmarshal(body, &members); err != nil {
		l.t.Errorf("a garbled request: %q", body)
	}
	status := int(l.status.Load())
	if status == 0 {
		<-r.Context().Done()
		status = http.StatusInternalServerError
	}
	time.Sleep(l.delay)
	l.locked(func() {
		for _, m := range members {
			l.book(&l.entries[m.Body], status == http.StatusOK)
		}
	})
	w.WriteHeader(status)
}

// A stop that is this long is logged with its queue.
const notableStop = 20 * time.Second

func (l *load) book(e *entry, accepted bool) {
	if accepted {
		if l.unseen[e.queue] > 0 || l.steady {
			stop := time.Since(l.movedAt[e.queue])
			l.longestStop = max(l.longestStop, stop)
			if stop > notableStop && !l.movedAt[e.queue].IsZero() {
				l.t.Logf("%s has stopped for %s", e.queue, stop.Round(time.Second))
			}
		}
		l.movedAt[e.queue] = time.Now()
		if e.accepted++; e.accepted == 1 {
			l.accepted++
		}
	}
	if e.confirmed && !e.seen {
		l.unseen[e.queue]--
	}
	if !e.seen {
		e.firstSeen = time.Now()
	}
	e.seen = true
}

func (l *load) publish(ctx context.Context) {
	for node := 0; ctx.Err() == nil; node++ {
		conn, err := amqp.Dial(l.urls[node%len(l.urls)])
		if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.CloseDeadline(time.Now()) })
		if ch, err := conn.Channel(); err == nil && ch.Confirm(false) == nil {
			returns := ch.NotifyReturn(make(chan amqp.Return, window))
			for open := true; open; {
				open = l.publishWindow(ctx, ch, returns) && ctx.Err() == nil
			}
		}
		stop()
		_ = conn.CloseDeadline(time.Now().Add(time.Second))
	}
}

const window = 200

// bodyOf pads a few messages, for a replica with a memory limit to divert and park. The number comes last, so a cut shows.
func bodyOf(number int) []byte {
	padding := 0
	switch {
	case number%4999 == 4998:
		padding = 5 << 20
	case number%97 == 96:
		padding = 32 << 10
	}
	return []byte(strings.Repeat(" ", padding) + strconv.Itoa(number))
}

// tenantOf has two tenants flood, beside many quiet ones.
func tenantOf(number int) int64 {
	if number%7 == 0 {
		return int64(2 + number%101)
	}
	return int64(number % 5 / 4)
}

// unbookedBody is that of a message that the handler knows, and that is never counted as lost.
func (l *load) unbookedBody(queue string) (body string) {
	l.locked(func() {
		body = strconv.Itoa(len(l.entries))
		l.entries = append(l.entries, entry{queue: queue})
	})
	return body
}

// publishWindow books as confirmed only what the broker acked and did not return.
func (l *load) publishWindow(ctx context.Context, ch *amqp.Channel, returns chan amqp.Return) bool {
	var first, count int
	l.locked(func() {
		first, count = len(l.entries), min(window, int(l.allowed.Load())-l.confirmed)
		for i := range count {
			l.entries = append(l.entries, entry{queue: l.queues[(first+i)%len(l.queues)]})
		}
	})
	if count <= 0 {
		time.Sleep(5 * time.Millisecond)
	}
	confirms := map[int]*amqp.DeferredConfirmation{}
	for number := first; number < first+count; number++ {
		confirm, err := ch.PublishWithDeferredConfirm(exchange, routingKey(l.queues[number%len(l.queues)]), true, false, amqp.Publishing{
			Body: bodyOf(number), ContentType: "application/json", DeliveryMode: amqp.Persistent,
			Headers: amqp.Table{"key": int64(number % 61), "tenant": tenantOf(number)},
		})
		if err != nil {
			break
		}
		confirms[number] = confirm
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, confirm := range confirms {
		if _, err := confirm.WaitContext(ctx); err != nil {
			return false
		}
	}
	for len(returns) > 0 {
		number, _ := strconv.Atoi(strings.TrimSpace(string((<-returns).Body)))
		delete(confirms, number)
	}
	l.locked(func() {
		for number, confirm := range confirms {
			if e := &l.entries[number]; confirm.Acked() {
				e.confirmed = true
				l.confirmed++
				if !e.seen {
					if l.unseen[e.queue]++; l.unseen[e.queue] == 1 && !l.steady {
						l.movedAt[e.queue] = time.Now()
					}
				}
			}
		}
	})
	return !ch.IsClosed()
}

type balance struct{ confirmed, lost, dead, repeats int }

// settle waits until every confirmed message is accepted or in a dead queue. Those that are
// neither once nothing has moved for quiet are lost.
func (l *load) settle(client *rig.Client, quiet time.Duration) (b balance) {
	rig.Await(l.t, "the last confirms", func() bool {
		confirmed, _, _ := l.counts()
		return confirmed >= int(l.allowed.Load())
	})
	for movedAt := time.Now(); time.Since(movedAt) < quiet; time.Sleep(200 * time.Millisecond) {
		l.collectDead(client)
		before := b
		b = balance{}
		l.locked(func() {
			for _, e := range l.entries {
				b.repeats += max(e.accepted-1, 0)
				if !e.confirmed {
					continue
				}
				b.confirmed++
				if e.isLost() {
					b.lost++
				} else if e.accepted == 0 {
					b.dead++
				}
			}
		})
		if b.lost == 0 {
			break
		}
		if b != before {
			movedAt = time.Now()
		}
	}
	return b
}

func (l *load) lostByQueue() map[string]int {
	lost := map[string]int{}
	l.locked(func() {
		for _, e := range l.entries {
			if e.isLost() {
				lost[e.queue]++
			}
		}
	})
	return lost
}

func (l *load) collectDead(client *rig.Client) {
	client.Do(func(ch *amqp.Channel) error {
		for _, queue := range l.queues {
			if err := l.collectDeadOf(ch, queue); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *load) collectDeadOf(ch *amqp.Channel, queue string) error {
	for {
		letter, found, err := ch.Get(queue+".dead", true)
		if !found {
			return err
		}
		number := rig.Must(strconv.Atoi(strings.TrimSpace(string(letter.Body))))(l.t)
		l.locked(func() { l.entries[number].dead = true })
	}
}

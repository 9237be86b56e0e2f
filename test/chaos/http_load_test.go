package chaos

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const (
	publishToken = "chaos"
	httpClients  = 8
	// One message is stored over HTTP for this many that the load publishes itself.
	httpShare = 10
)

// post is one request to the publish route.
type post struct {
	number int
	status int       // 0 where there was no answer
	due    time.Time // zero if it was not delayed
}

// httpLoad publishes through the replicas, and delays every other message. It never repeats a request.
type httpLoad struct {
	*run
	client *http.Client
	stop   context.CancelFunc
	ended  sync.WaitGroup
	begun  atomic.Int64
	stored atomic.Int64
	posts  []post // guarded by the load's mutex
}

func (r *run) startHTTPLoad() *httpLoad {
	ctx, stop := context.WithCancel(r.t.Context())
	h := &httpLoad{run: r, stop: stop, client: &http.Client{Timeout: rig.Patience, Transport: &http.Transport{DisableKeepAlives: true}}}
	for i := range httpClients {
		h.ended.Go(func() { h.postAll(ctx, &r.routes[i%len(r.routes)]) })
	}
	return h
}

func (h *httpLoad) postAll(ctx context.Context, route *atomic.Pointer[string]) {
	for ctx.Err() == nil {
		url := route.Load()
		isDue := url != nil && h.stored.Load() < h.allowed.Load()/httpShare
		if isDue && h.postOne(*url, int(h.begun.Add(1))) == http.StatusCreated {
			h.stored.Add(1)
		} else {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (h *httpLoad) postOne(url string, serial int) (status int) {
	queue := h.queues[serial/2%len(h.queues)]
	number, _ := strconv.Atoi(h.unbookedBody(queue))
	p := post{number: number}
	request, err := http.NewRequest(http.MethodPost, url+"/publish/"+h.target+"/"+routingKey(queue), strings.NewReader(string(bodyOf(number))))
	if err != nil {
		h.t.Error(err)
		return 0
	}
	request.Header.Set("Authorization", "Bearer "+publishToken)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Amqp-Headers", fmt.Sprintf(`{"key": %d, "tenant": %d}`, number%61, tenantOf(number)))
	if serial%2 == 0 {
		delay := time.Second + time.Duration(serial%71)*100*time.Millisecond
		p.due = time.Now().Add(delay)
		request.Header.Set("X-Amqp-Delay", delay.String())
	}
	if response, err := h.client.Do(request); err == nil {
		response.Body.Close()
		p.status = response.StatusCode
	}
	h.locked(func() { h.posts = append(h.posts, p) })
	return p.status
}

type httpBalance struct {
	delayed, dead        int // of those that got 201
	lost, early, unasked int // unasked ones have arrived although they were said not to be stored
}

// settle ends the load, and checks every answer against what has become of its message.
func (h *httpLoad) settle() {
	h.stop()
	h.ended.Wait()
	var b httpBalance
	rig.Poll(2*rig.Patience, func() bool {
		h.collectDead(h.run.client)
		h.collectUnreleased()
		b = h.balance()
		return b.lost == 0
	})
	statuses := map[int]int{}
	for _, p := range h.posts {
		statuses[p.status]++
	}
	h.t.Logf("over HTTP, answers %v: %+v", statuses, b)
	if b.lost+b.early+b.unasked > 0 || b.delayed == 0 {
		h.t.Errorf("the answers to publish requests were not kept to: %+v", b)
	}
}

func (h *httpLoad) balance() (b httpBalance) {
	count := func(total *int, is bool) {
		if is {
			*total++
		}
	}
	h.locked(func() {
		for _, p := range h.posts {
			e := h.entries[p.number]
			isStored := p.status == http.StatusCreated
			mayBeStored := isStored || p.status == http.StatusGatewayTimeout || p.status == 0
			count(&b.delayed, isStored && !p.due.IsZero())
			count(&b.dead, isStored && e.accepted == 0 && e.dead)
			count(&b.lost, isStored && e.accepted == 0 && !e.dead)
			count(&b.early, e.seen && e.firstSeen.Before(p.due))
			count(&b.unasked, !mayBeStored && (e.seen || e.dead))
		}
	})
	return b
}

// collectUnreleased takes the delayed messages that were due while their binding was missing.
func (h *httpLoad) collectUnreleased() {
	h.run.client.Do(func(ch *amqp.Channel) error { return h.collectDeadOf(ch, "delayed."+h.target) })
}

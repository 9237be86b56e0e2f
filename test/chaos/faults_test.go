package chaos

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	daemonconfig "amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/topology"
	"amqp-supervisor/test/rig"
)

type fault struct {
	name   string
	weight int
	strike func(*run)
}

func (r *run) anyProxy() *rig.Proxy { return r.proxies[r.random.IntN(len(r.proxies))] }
func (r *run) anyQueue() string     { return r.queues[r.random.IntN(len(r.queues))] }

// linger is how long a fault lasts, not a wait for anything.
func (r *run) linger() { time.Sleep(time.Duration(100+r.random.IntN(600)) * time.Millisecond) }

func handlerFault(status int64) func(*run) {
	return func(r *run) {
		r.status.Store(status)
		r.linger()
		r.status.Store(200)
	}
}

func (r *run) restartReplica(end func(*rig.Daemon)) {
	r.routes[1].Store(nil)
	end(r.replicas[1])
	r.replicas[1] = r.binary.Start(r.t, r.replicas[1].Path)
	r.routes[1].Store(&r.replicas[1].URL)
}

var sigkill = fault{"SIGKILL", 4, func(r *run) { r.restartReplica((*rig.Daemon).Kill) }}

var faults = []fault{
	{"cut", 6, func(r *run) { r.anyProxy().Cut() }},
	{"freeze", 2, func(r *run) { r.anyProxy().Freeze() }},
	{"lost consumer", 6, func(r *run) { r.anyProxy().LoseConsumers(r.anyQueue()) }},
	{"broker restart", 1, func(r *run) { rig.Check(r.t, suite.Broker.Restart()) }},
	{"broker kill beside a new wait queue", 1, killBesideNewWaitQueue},
	{"narrow link", 1, narrowLink},
	{"message that ends its connection", 2, fatalMessage},
	{"alarm", 1, func(r *run) {
		rig.Check(r.t, suite.Broker.SetAlarm(true))
		handlerFault(500)(r)
		rig.Check(r.t, suite.Broker.SetAlarm(false))
	}},
	{"deleted binding", 3, func(r *run) {
		queue := r.anyQueue()
		if queue != r.theirs { // only its owner could bind that again
			r.client.Do(func(ch *amqp.Channel) error { return ch.QueueUnbind(queue, routingKey(queue), exchange, nil) })
		}
	}},
	{"handler 500", 4, handlerFault(500)},
	{"handler 503", 4, handlerFault(503)},
	{"handler hang", 3, handlerFault(0)},
	sigkill,
	{"SIGTERM", 4, func(r *run) {
		r.restartReplica(func(d *rig.Daemon) {
			if status := d.Stop(); status != 0 {
				r.t.Errorf("exit status %d after SIGTERM", status)
			}
		})
	}},
	{"policy that cuts delays short", 1, sidePolicy(`{"message-ttl": 20}`, `retry\.[13]00ms`)},
	{"policy that fills wait and dead queues", 1, sidePolicy(`{"max-length": 1}`, `(retry\.[13]00ms|dead)`)},
	{"policy that fills the queues", 1, queuePolicy(`{"max-length": 20, "overflow": "reject-publish"}`, handlerFault(500))},
	{"policy with a delivery limit", 1, queuePolicy(`{"delivery-limit": 12, "max-length": 1000000000, "overflow": "reject-publish"}`, func(r *run) {
		r.anyProxy().Cut()
		handlerFault(503)(r)
	})},
	{"channel limit", 1, userLimit("max-channels", 14)},
	{"connection limit", 1, userLimit("max-connections", 3)},
	{"queue limit", 1, func(r *run) {
		suite.Broker.Manage(r.t, "PUT", "vhost-limits/%2F/max-queues", `{"value": 1}`)
		sigkill.strike(r)
		suite.Broker.Manage(r.t, "DELETE", "vhost-limits/%2F/max-queues", "")
	}},
}

// narrowLink lasts for longer than a call's deadline.
func narrowLink(r *run) {
	proxy := r.anyProxy()
	proxy.Narrow([]int64{2, 10}[r.random.IntN(2)] * rig.Megabit)
	time.Sleep(7 * time.Second)
	proxy.Narrow(0)
}

// fatalMessage is not in the books, since the broker may drop what it cannot deliver.
func fatalMessage(r *run) {
	queue := r.anyQueue()
	body := r.unbookedBody(queue)
	for _, proxy := range r.proxies {
		proxy.FailAtBody(body)
		defer proxy.FailAtBody("")
	}
	r.client.Route("", queue, amqp.Publishing{Body: []byte(body), ContentType: "application/json"})
	for range 5 {
		r.linger()
	}
}

// killBesideNewWaitQueue gives one replica a delay that has no wait queue yet, and kills the broker
// once that has retries in it.
func killBesideNewWaitQueue(r *run) {
	if r.newDelays == 0 {
		r.makeUsualWaitQueues()
		time.Sleep(topology.DurableAfter) // or the broker itself loses what the load has published
	}
	r.newDelays++
	delay := fmt.Sprintf("%dms", 2000+r.newDelays)
	replica := r.replicas[1]
	usual := string(rig.Must(os.ReadFile(replica.Path))(r.t))
	replica.Reload(strings.Replace(usual, "[100ms, 300ms]", "["+delay+"]", 1))
	r.status.Store(500)
	rig.Await(r.t, "retries in a new wait queue", func() bool {
		r.allowed.Add(int64(len(r.queues)))
		return r.client.Inspect(r.queues[0]+".retry."+delay).Messages > 0
	})
	r.status.Store(200)
	r.linger()
	suite.Broker.Kill()
	rig.Check(r.t, suite.Broker.Start())
	replica.Reload(usual)
}

// makeUsualWaitQueues keeps a kill from leaving one of them half made. The broker would take a minute over each later policy for it.
func (r *run) makeUsualWaitQueues() {
	cfg := rig.Must(daemonconfig.Parse(rig.Must(os.ReadFile(r.replicas[0].Path))(r.t), nil))(r.t)
	for i := range cfg.Queues {
		for _, delay := range cfg.Queues[i].WaitDelays() {
			wait := topology.WaitQueue(&cfg.Queues[i], delay)
			r.client.Declare(wait.Name, wait.Arguments)
		}
	}
}

// sidePolicy leaves out the queues that a policy may drop from: the owner's dead queue, and the one of format 1.
// Its callers also leave out the wait queues that were new at a kill, which the broker may have left half made.
func sidePolicy(definition, suffix string) func(*run) {
	return func(r *run) {
		suite.Broker.SetPolicy(r.t, "/", "sides", `^(?!.*(theirs|plain)\.dead$).*\.`+suffix+"$", definition)
		handlerFault(500)(r)
		suite.Broker.ClearPolicy(r.t, "/", "sides")
	}
}

// A classic queue that is given a length and an overflow at once drops to that length first. And with
// a limit removed instead of raised, RabbitMQ 3 goes on refusing the load's channel. So this stays in force.
const roomyPolicy = `{"max-length": 1000000000, "overflow": "reject-publish"}`

func setQueuePolicy(t *testing.T, definition string) {
	suite.Broker.SetPolicy(t, "/", "queues", `^run\d+\.\w+$`, definition)
}

func queuePolicy(definition string, meanwhile func(*run)) func(*run) {
	return func(r *run) {
		setQueuePolicy(r.t, definition)
		meanwhile(r)
		setQueuePolicy(r.t, roomyPolicy)
	}
}

// userLimit is shared by both replicas. A cut makes one of them meet it.
func userLimit(limit string, value int) func(*run) {
	return func(r *run) {
		suite.Broker.SetUserLimit(r.t, user, limit, value)
		r.anyProxy().Cut()
		handlerFault(500)(r)
		suite.Broker.SetUserLimit(r.t, user, limit, -1)
	}
}

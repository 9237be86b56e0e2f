//go:build long

package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

// The second delay outlasts the move, so that retries stay behind.
const moveConfig = `
broker: {urls: [%q]}
http: {admin_token: ` + rig.AdminToken + `}
queues: [{name: orders, type: quorum, retry: {delays: [1s, 150s], max_attempts: 3}, arguments: {x-delivery-limit: 2147483647}, handler: {url: %q}}]
`

// answerByNumber has every 50th message die at once, every 10th fail once, and every 7th of the
// first thousand fail twice. Of those, every other one then dies.
func answerByNumber(r *rig.Request) int {
	number, _ := strconv.Atoi(r.Body)
	attempt, _ := strconv.Atoi(r.Attempt())
	isSlow := number < 1000 && number%7 == 0
	switch {
	case number%50 == 0, isSlow && number%2 == 0 && attempt == 3:
		return 422
	case number%10 == 0 && attempt == 1, isSlow && attempt < 3:
		return 500
	default:
		return 200
	}
}

// TestClusterMove takes the steps of docs/guide/moving-clusters.md under load.
func TestClusterMove(t *testing.T) {
	blue, green := rig.Must(rig.StartBroker(rig.BrokerOptions{}))(t), suite.Broker
	t.Cleanup(blue.Close)
	address, handler := rig.NewBalancer(t, blue.Addr), rig.NewHandler(t)
	handler.Answer(answerByNumber)
	path := rig.WriteConfig(t, fmt.Sprintf(moveConfig, address.URL(), handler.URL()))
	d := suite.Binary.Start(t, path).AwaitOK()

	var published atomic.Int64
	publishUntil := func(client *rig.Client, done func() bool) {
		for pace := time.Tick(100 * time.Millisecond); !done(); <-pace {
			var bodies []string
			for range 20 {
				bodies = append(bodies, strconv.FormatInt(published.Add(1), 10))
			}
			client.Send("orders", bodies...)
		}
	}
	early := rig.NewClient(t, address.URL())
	publishUntil(early, func() bool { return published.Load() >= 2000 })

	definitions := filepath.Join(t.TempDir(), "definitions.json")
	rig.Check(t, blue.Ctl("export_definitions", definitions))
	rig.Check(t, green.Ctl("import_definitions", definitions))
	onGreen := rig.NewClient(t, green.URL())
	onGreen.AwaitDepth("orders", 0)
	if out, status := suite.Binary.Run(t, []string{"SUPERVISOR_BROKER__URLS=" + green.URL()}, "check", "--connect", "--config", path); status != 0 {
		t.Errorf("check exits with %d:\n%s", status, out)
	}

	address.Target(green.Addr)
	switched := time.Now()
	// A publisher that is slow to reconnect.
	publishUntil(early, func() bool { return d.Queue("orders").State == health.Moving || time.Since(switched) > time.Minute })
	t.Logf("noticed after %s: %s", time.Since(switched).Round(time.Second), d.AwaitState("orders", health.Moving).Reason)
	drained, late := time.Now(), rig.NewClient(t, address.URL())
	publishUntil(late, func() bool { return onGreen.Inspect("orders").Consumers == 1 || time.Since(drained) > 3*time.Minute })
	t.Logf("moved %s after the last message for the old cluster", time.Since(drained).Round(time.Second))
	d.AwaitLog("moving to the other cluster")
	last := published.Load() + 1000
	publishUntil(late, func() bool { return published.Load() >= last })

	old := suite.Binary.Start(t, path, "SUPERVISOR_BROKER__URLS="+blue.URL())
	left := old.AwaitQueue("orders", "counted", func(q *health.QueueReport) bool { return q.Waiting != nil && *q.Waiting > 0 })
	t.Logf("left on the old cluster: %d retries, %d dead letters", *left.Waiting, *left.Dead)
	for _, daemon := range []*rig.Daemon{old, d} {
		awaitDrained(t, daemon)
	}

	export := suite.Binary.Command([]string{"SUPERVISOR_ADMIN_TOKEN=" + rig.AdminToken}, "dead", "export", "orders", "--addr", old.URL)
	letters := filepath.Join(t.TempDir(), "orders.jsonl")
	rig.Check(t, os.WriteFile(letters, rig.Must(export.Output())(t), 0o600))
	out, status := d.CLI("dead", "import", "orders", letters, "--keep-dead")
	t.Log(out)
	if status != 0 {
		t.Fatalf("the import exits with %d", status)
	}
	requireEachOnce(t, int(published.Load()), handler.Accepted(), takeBodies(onGreen, "orders.dead"))
}

// awaitDrained wants the queue empty for several probes, since a retry on its way back is in no count.
func awaitDrained(t *testing.T, d *rig.Daemon) {
	t.Helper()
	busy := time.Now()
	if !rig.Poll(4*time.Minute, func() bool {
		q := d.Queue("orders")
		if q.Waiting == nil || q.Backlog == nil || *q.Waiting+*q.Backlog+q.Unacked > 0 {
			busy = time.Now()
		}
		return time.Since(busy) > 6*time.Second
	}) {
		t.Fatalf("the queue is not drained: %+v", d.Queue("orders"))
	}
}

func takeBodies(client *rig.Client, queue string) (bodies []string) {
	client.Do(func(ch *amqp.Channel) error {
		for {
			letter, found, err := ch.Get(queue, true)
			if !found {
				return err
			}
			bodies = append(bodies, string(letter.Body))
		}
	})
	return bodies
}

func requireEachOnce(t *testing.T, published int, accepted, dead []string) {
	ended := map[string]bool{}
	for _, body := range append(accepted, dead...) {
		ended[body] = true
	}
	lost, repeats := published-len(ended), len(accepted)+len(dead)-len(ended)
	t.Logf("published %d, accepted %d, dead on the new cluster %d, lost %d, repeats %d", published, len(accepted), len(dead), lost, repeats)
	if lost > 0 || repeats > 0 {
		t.Errorf("%d messages are lost, and %d repeated", lost, repeats)
	}
}

//go:build long && linux

package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/ops/deadletter"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/rig"
)

func BenchmarkDeadLetters(b *testing.B) {
	fmt.Println()
	for _, w := range []workload{
		{"100000 of 1 KiB", "quorum", 100_000, 1 << 10, 0}, {"100000 of 1 KiB", "classic", 100_000, 1 << 10, 0},
		{"1000 of 1 MiB", "quorum", 1000, 1 << 20, 0},
	} {
		deadLetters(b, w)
	}
}

// lettersOfThreeCauses are as the daemon stores them.
func lettersOfThreeCauses(w workload) []amqp.Publishing {
	letters, sample, began := make([]amqp.Publishing, w.count), newMessage(w.size, "{"), time.Now().Add(-time.Hour)
	for i := range letters {
		m := message.Message{Queue: queue, RoutingKey: "order.created", Headers: message.Headers(sample.Headers), Body: sample.Body, Attempts: 1}
		m.MessageID = fmt.Sprint("m", i)
		status := []int{400, 422, 500}[i%3]
		letters[i] = stored.DeadLetter(&m, message.Failure{Status: status, Error: fmt.Sprint("handler answers ", status), At: began.Add(time.Duration(i) * time.Millisecond)})
	}
	return letters
}

// deadLetters keeps the queue paused, so that the time of a replay leaves out that of delivery.
func deadLetters(b *testing.B, w workload) {
	client, letters := rig.NewClient(b, suite.Broker.URL()), lettersOfThreeCauses(w)
	fillWith(client, queue, w.kind, nil)
	defer client.Delete(queue)
	defer client.Delete(queue + ".dead")
	d := suite.Binary.Start(b, rig.WriteConfig(b, fmt.Sprintf(
		"broker: {urls: [%q]}\nhttp: {admin_token: %s}\nqueues: [{name: %s, type: %s, paused: true, handler: {url: 'http://127.0.0.1:1'}}]",
		suite.Broker.URL(), rig.AdminToken, queue, w.kind))).AwaitOK()
	defer d.Kill()
	timed := func(want string, args ...string) (string, time.Duration) {
		began := time.Now()
		printed, err := suite.Binary.Command([]string{"SUPERVISOR_ADMIN_TOKEN=" + rig.AdminToken},
			slices.Concat([]string{"dead", args[0], queue, "--addr", d.URL}, args[1:])...).CombinedOutput()
		out := string(printed)
		if err != nil || !strings.Contains(out, want) {
			b.Fatalf("dead %s ended with %v, and should say %q:\n%s", args[0], err, want, out[max(len(out)-500, 0):])
		}
		return out[strings.LastIndex(strings.TrimSpace(out), "\n")+1:], time.Since(began)
	}

	store := func() time.Duration {
		began := time.Now()
		for chunk := range slices.Chunk(letters, (5<<20)/w.size) {
			client.Publish(queue+".dead", chunk...)
		}
		return time.Since(began)
	}

	publish := store()
	_, summary := timed(humanize.Comma(int64(w.count))+" dead letters", "summary")
	_, search := timed("The filter matches 1.", "list", "--id", fmt.Sprint("m", w.count-7))
	page, _ := timed(`"next"`, "list", "--json")
	var paging time.Duration
	for range 4 {
		var listing deadletter.Listing
		rig.Check(b, json.Unmarshal([]byte(page), &listing))
		var took time.Duration
		page, took = timed(`"next"`, "list", "--json", "--after", listing.Next)
		paging += took / 4
	}
	_, replay := timed(fmt.Sprintf("replayed %d of %[1]d", w.count), "replay")
	client.AwaitDepth(queue, w.count)
	store()
	_, third := timed(fmt.Sprintf("replayed %d of %[1]d", w.count/3), "replay", "--status", "500")
	fmt.Printf("%s, %s: publish %.1f s, summary %.1f s, search %.1f s, next page %d ms, replay %.1f s (%.1f times the publish), replay of a third %.1f s, peak %.0f MiB\n",
		w.name, w.kind, publish.Seconds(), summary.Seconds(), search.Seconds(), paging.Milliseconds(), replay.Seconds(), replay.Seconds()/publish.Seconds(), third.Seconds(), peakMiB(b, d.Process))
}

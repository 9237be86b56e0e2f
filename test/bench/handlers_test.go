//go:build long && linux

package bench

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/test/rig"
)

const handlersHeading = `
| Handler | Consumer | Concurrency | Share of capacity | Refused or timed out, per 100 useful | Latency, × unloaded | Seconds to 85% | Dead letters |
|---|---|--:|--:|--:|--:|--:|--:|`

// BenchmarkHandlers measures how much of a handler's capacity each consumer turns into useful work.
// Its runs are SHAPE/ours and SHAPE/peer.
func BenchmarkHandlers(b *testing.B) {
	yardstick, _ := plain(b)
	current, released := thisBuild().sending(b, 1), latestRelease(b).sending(b, 1)
	other, hasPeer := peer(b)
	table := []string{handlersHeading}
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) {
			b.Run("ours", func(b *testing.B) {
				table = append(table, sideBySide(b, s,
					entrant{current, s.concurrency},
					entrant{current, config.Auto},
					entrant{yardstick, config.Concurrency(s.workers)},
					entrant{released, s.concurrency},
				)...)
			})
			if hasPeer { // alone, since it may answer refusals with a flood that takes the others' CPU
				b.Run("peer", func(b *testing.B) { table = append(table, sideBySide(b, s, entrant{other, s.concurrency})...) })
			}
		})
	}
	fmt.Println(strings.Join(table, "\n"))
}

type entrant struct {
	consumer
	concurrency config.Concurrency
}

// lane is an entrant with a queue and a handler of its own.
type lane struct {
	setup
	service
	name    string
	process *rig.Process
}

// sideBySide returns a row for each entrant.
func sideBySide(b *testing.B, s shape, entrants ...entrant) (rows []string) {
	// A job that spans the window's end must finish to be judged.
	length := warmUp + measured + max(s.work, s.slow) + 200*time.Millisecond
	const spare = 3000 // for what is prefetched, waits for a retry or is dead
	client, jobs := rig.NewClient(b, suite.Broker.URL()), newJobs(s.jobsIn(length)*11/10+spare)
	lanes := make([]lane, len(entrants))
	for i, e := range entrants {
		l := lane{name: e.name, service: s.serve(b, s)}
		// A new name keeps out the retries of earlier runs.
		l.setup = setup{queue: s.name + "-" + rand.Text(), kind: "classic", handler: l.url, concurrency: e.concurrency, timeout: s.timeout}
		fillWith(client, l.queue, l.kind, jobs)
		defer client.Delete(l.queue)
		lanes[i] = l
	}
	for i, e := range entrants {
		l := &lanes[i]
		l.process = e.start(b, l.setup)
		defer l.process.Kill()
	}
	for _, l := range lanes {
		if !rig.Poll(rig.Patience, func() bool { return len(l.visits()) > 0 || l.process.Exited() }) {
			l.fail(b, "sent no request")
		}
	}
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(min(time.Second, time.Until(end))) {
		for _, l := range lanes {
			if l.process.Exited() {
				l.fail(b, "exited")
			}
			if client.Inspect(l.queue).Messages <= 0 {
				l.fail(b, "ran out of messages")
			}
		}
	}
	for _, l := range lanes {
		result, dead := newScore(b, s.workers, l.visits()), max(client.Inspect(l.queue+".dead").Messages, 0)
		rows = append(rows, fmt.Sprintf("| %s | %s | %s | %.1f%% | %s | %s | %s | %d |",
			s.name, l.name, l.concurrency, 100*result.share(result.window), result.waste(), result.slowdown(), result.rampUp(), dead))
	}
	return rows
}

func (l lane) fail(b *testing.B, what string) {
	b.Helper()
	b.Fatalf("%s at concurrency %s %s:\n%s", l.name, l.concurrency, what, l.process.Output.Tail())
}

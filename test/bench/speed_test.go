//go:build long && linux

package bench

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

type workload struct {
	name, kind  string
	count, size int
	delay       time.Duration
}

func (w workload) setup(handler *sink) setup {
	return setup{queue: queue, kind: w.kind, handler: handler.URL, handlerKeys: handler.keys, concurrency: 64, prefetch: 255}
}

var workloads = []workload{
	{"main", "classic", 40_000, 1 << 10, 0},
	{"quorum", "quorum", 40_000, 1 << 10, 0},
	{"64KiB", "classic", 5_000, 64 << 10, 0},
	{"10ms", "classic", 15_000, 1 << 10, 10 * time.Millisecond},
}

// inTurns measures each contender once a round, so that a noisy moment hits them alike,
// and returns the median of each figure for each.
func inTurns[C any](b *testing.B, all []C, measure func(C) []float64) [][]float64 {
	samples := make([][][]float64, len(all))
	for round := range rig.Must(strconv.Atoi(cmp.Or(os.Getenv("BENCH_ROUNDS"), "5")))(b) {
		for turn := range all {
			i := (round + turn) % len(all) // nobody is always first
			figures := measure(all[i])
			if samples[i] == nil {
				samples[i] = make([][]float64, len(figures))
			}
			for j, figure := range figures {
				samples[i][j] = append(samples[i][j], figure)
			}
		}
	}
	medians := make([][]float64, len(all))
	for i := range samples {
		for _, figures := range samples[i] {
			medians[i] = append(medians[i], median(figures))
		}
	}
	return medians
}

func singles(all []contender) []contender {
	return slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return c.grouped })
}

// drain has a consumer work off a backlog, and returns messages a second, µs of CPU a message and peak MiB. It closes the handler.
func (w workload) drain(b *testing.B, client *rig.Client, c consumer, handler *sink) []float64 {
	defer handler.Close()
	fill(client, w.kind, w.count, w.size)
	p := c.start(b, w.setup(handler))
	defer p.Kill()
	rate := handler.await(b, p)
	return []float64{rate, float64(cpuTime(b, p).Microseconds()) / float64(w.count), peakMiB(b, p)}
}

// printBacklog compares figures from drain with the first, which are the plain consumer's.
func printBacklog(title string, results [][]float64, name func(row int) string) {
	fmt.Printf("\n| %s | messages a second | x plain | CPU a message, µs | x plain | peak MiB |\n", title)
	for i, r := range results {
		fmt.Printf("| %s | %.0f | %.2f | %.1f | %.2f | %.0f |\n", name(i), r[0], r[0]/results[0][0], r[1], r[1]/results[0][1], r[2])
	}
}

func BenchmarkBacklog(b *testing.B) {
	everyone := contenders(b)
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			client, all := rig.NewClient(b, suite.Broker.URL()), everyone
			if w.delay > 0 {
				all = singles(all)
			}
			results := inTurns(b, all, func(c contender) []float64 {
				return w.drain(b, client, c.consumer, newSink(w.count, w.delay))
			})
			printBacklog(w.name, results, func(row int) string { return all[row].name })
		})
	}
}

// BenchmarkLatency publishes a steady 1,000 messages a second, and leaves out the first half second.
// A peer that wraps the bodies hides their times, and gets no row.
func BenchmarkLatency(b *testing.B) {
	const count, warmUp = 3000, 500
	all := singles(contenders(b))
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			client := rig.NewClient(b, suite.Broker.URL())
			results := inTurns(b, all, func(c contender) []float64 {
				fill(client, w.kind, 0, w.size)
				handler := newSink(count, w.delay)
				defer handler.Close()
				p := c.start(b, w.setup(handler))
				defer p.Kill()
				client.AwaitConsumers(queue, 1)
				client.Do(func(ch *amqp.Channel) error {
					began := time.Now()
					for i := range count {
						time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
						rig.Check(b, ch.Publish("", queue, false, false, newMessage(w.size, fmt.Sprintf(`{"sent":%d,`, time.Now().UnixNano()))))
					}
					return nil
				})
				handler.await(b, p)
				if len(handler.ages) < count {
					return nil
				}
				ages := handler.ages[warmUp:count]
				return []float64{median(ages).Seconds() * 1000, quantile(ages, 0.99).Seconds() * 1000}
			})
			fmt.Printf("\n| %s | p50, ms | p99, ms |\n", w.name)
			for i, r := range results {
				if r != nil {
					fmt.Printf("| %s | %.2f | %.2f |\n", all[i].name, r[0], r[1])
				}
			}
		})
	}
}

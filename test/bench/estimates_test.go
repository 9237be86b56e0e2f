//go:build long && linux

package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/backlog"
	"amqp-supervisor/test/rig"
)

// Two replicas take about 40 messages a second. Publishers first send more than that, and then fewer.
const (
	estimatesJob  = 200 * time.Millisecond
	floodRate     = 100
	floodTime     = 40 * time.Second
	steadyRate    = 15
	settlingTime  = 10 * time.Second
	smallestTruth = 20 * time.Second // below this, the gap between probes is a tenth of it
)

// reading is what one replica has said.
type reading struct {
	backlog.Figures
	at time.Time
}

// BenchmarkEstimates compares age_seconds and empty_in_seconds with what the publisher and the handler have seen.
func BenchmarkEstimates(b *testing.B) {
	for _, c := range []struct {
		name, keys string
		stamped    bool
		clock      time.Duration
	}{
		{"counts", "", false, 0},
		{"timestamps", "", true, 0},
		{"slow-clock", "", true, -time.Hour},
		{"fair_by", "fair_by: routing_key", false, 0},
	} {
		b.Run(c.name, func(b *testing.B) {
			queue := "estimates-" + c.name
			handler := rig.NewHandler(b)
			handler.Answer(func(*rig.Request) int {
				time.Sleep(estimatesJob)
				return http.StatusOK
			})
			const config = "broker: {urls: [%q]}\nqueues: [{name: %s, concurrency: 4, handler: {url: %q}, %s}]"
			path := rig.WriteConfig(b, fmt.Sprintf(config, suite.Broker.URL(), queue, handler.URL(), c.keys))
			replicas := []*rig.Daemon{suite.Binary.Start(b, path).AwaitOK(), suite.Binary.Start(b, path).AwaitOK()}
			channel := rig.NewClient(b, suite.Broker.URL()).Channel()

			var sent []time.Time
			var readings []reading
			random := rand.New(rand.NewPCG(1, 2))
			began := time.Now()
			nextReading := began.Add(floodTime + settlingTime)
			for due := began; time.Since(began) < floodTime || len(handler.Requests()) < len(sent)-1; time.Sleep(time.Until(due)) {
				m := amqp.Publishing{Body: []byte(strconv.Itoa(len(sent)))}
				if c.stamped {
					m.Timestamp = time.Now().Add(c.clock)
				}
				rig.Check(b, channel.Publish("", queue, false, false, m))
				sent = append(sent, time.Now())
				rate := float64(steadyRate)
				if due.Sub(began) < floodTime {
					rate = floodRate
				}
				due = due.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
				if time.Now().After(nextReading) {
					nextReading = nextReading.Add(time.Second)
					for _, d := range replicas {
						readings = append(readings, reading{d.Queue(queue).Figures, time.Now()})
					}
				}
			}
			reportErrors(b, readings, sent, handler.Requests())
		})
	}
}

func reportErrors(b *testing.B, readings []reading, sent []time.Time, requests []*rig.Request) {
	emptyAt := time.Now()
	startedAt := slices.Repeat([]time.Time{emptyAt}, len(sent))
	for _, r := range requests {
		startedAt[rig.Must(strconv.Atoi(r.Body))(b)] = r.At
	}
	errors := map[string][]float64{}
	compare := func(what string, said *int, truth time.Duration) {
		switch {
		case truth < smallestTruth:
		case said == nil:
			errors[what] = append(errors[what], 100)
		default:
			errors[what] = append(errors[what], 100*math.Abs(float64(*said)/truth.Seconds()-1))
		}
	}
	for _, r := range readings {
		oldest := slices.IndexFunc(startedAt, r.at.Before)
		compare("age", r.AgeSeconds, r.at.Sub(sent[oldest]))
		compare("empty", r.EmptyInSeconds, emptyAt.Sub(r.at))
	}
	for what, all := range errors {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], what+"-median-%")
		b.ReportMetric(all[len(all)-1], what+"-worst-%")
		b.ReportMetric(float64(len(all)), what+"-readings")
	}
}

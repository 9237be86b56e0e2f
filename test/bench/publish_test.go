//go:build long && linux

package bench

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

const (
	publishTime    = 2 * time.Second // of each turn
	phpWorkers     = 4
	manyPublishers = 64
)

// publishScene is an exchange that routes to one queue, which nobody consumes, and a supervisor with a target for it.
type publishScene struct {
	broker *rig.Broker
	kind   string
	daemon *rig.Daemon
}

func BenchmarkPublish(b *testing.B) {
	broker := rig.Must(rig.StartBroker(rig.BrokerOptions{Management: true}))(b) // the plugin would slow the other benchmarks
	defer broker.Close()
	rig.NewClient(b, broker.URL()).Do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(publishExchange, "direct", true, false, false, false, nil)
	})
	daemon := startTarget(b, broker, 512)
	for _, kind := range []string{"classic", "quorum"} {
		s := publishScene{broker, kind, daemon}
		b.Run("PHP/"+kind, s.fromPHP)
		b.Run("Many/"+kind, s.fromManyClients)
		b.Run("Alone/"+kind, s.alone)
	}
	b.Run("Memory", publishScene{broker: broker, kind: "classic"}.floodOfLargeBodies)
	b.Run("Delivery", deliveryBesideAnIdleTarget)
}

func startTarget(b *testing.B, broker *rig.Broker, limitMiB int) *rig.Daemon {
	const config = "broker: {urls: [%q]}\nmemory_limit: %dMiB\npublish: [{name: events, exchange: %s, token: %s}]"
	return suite.Binary.Start(b, rig.WriteConfig(b, fmt.Sprintf(config, broker.URL(), limitMiB, publishExchange, publishToken))).AwaitOK()
}

func (s publishScene) url() string { return s.daemon.URL + "/publish/events/" + queue }

func (s publishScene) supervisor(b *testing.B) publisher {
	return overHTTP(b, "supervisor", s.daemon.Process, s.url(), bearer, publishBody)
}

// turn runs publish on a new queue, and checks that each message which it counts is there.
func (s publishScene) turn(client *rig.Client, publish func() (count int)) {
	client.Delete(queue)
	client.Declare(queue, amqp.Table{"x-queue-type": s.kind})
	client.Do(func(ch *amqp.Channel) error { return ch.QueueBind(queue, queue, publishExchange, false, nil) })
	client.AwaitDepth(queue, publish())
}

func (s publishScene) fromPHP(b *testing.B) {
	host, port, _ := net.SplitHostPort(s.broker.Addr)
	names := []string{"php-amqplib", "supervisor"}
	ways := [][]string{{"amqp", host, port, publishExchange, queue}, {"http", s.url(), publishToken}}
	php := rig.Must(rig.Tool("php-amqplib"))(b)
	client := rig.NewClient(b, s.broker.URL())
	results := inTurns(b, ways, func(way []string) []float64 {
		var rate float64
		s.turn(client, func() (total int) {
			arguments := append([]string{"testdata/publisher.php", fmt.Sprint(publishTime.Seconds()), strconv.Itoa(publishSize)}, way...)
			var workers []*rig.Process
			for range phpWorkers {
				workers = append(workers, rig.Must(rig.Spawn(exec.Command(php, arguments...)))(b))
			}
			for _, worker := range workers {
				var count int
				var seconds float64
				worker.Wait()
				if _, err := fmt.Sscan(worker.Output.String(), &count, &seconds); err != nil {
					b.Fatalf("PHP failed:\n%s", worker.Output.Tail())
				}
				total += count
				rate += float64(count) / seconds
			}
			return total
		})
		return []float64{rate}
	})
	fmt.Printf("\n| %d PHP processes, a connection for each message, %s | messages a second | x php-amqplib |\n", phpWorkers, s.kind)
	for i, r := range results {
		fmt.Printf("| %s | %.0f | %.2f |\n", names[i], r[0], r[0]/results[0][0])
	}
}

// measure has so many clients publish for publishTime. It returns messages a second, the
// µs of the median and the 99th percentile, and the µs of CPU a message of the publisher's process.
func (s publishScene) measure(b *testing.B, client *rig.Client, p publisher, clients int) (figures []float64) {
	cpu := func() time.Duration {
		if p.process == nil {
			return 0
		}
		return cpuTime(b, p.process)
	}
	s.turn(client, func() int {
		times := make([][]time.Duration, clients)
		var running sync.WaitGroup
		cpuBefore := cpu()
		began := time.Now()
		for i := range clients {
			publish := p.connect(b)
			running.Go(func() {
				for last := time.Now(); last.Sub(began) < publishTime; last = time.Now() {
					if err := publish(); err != nil {
						b.Errorf("%s: %v", p.name, err)
						return
					}
					times[i] = append(times[i], time.Since(last))
				}
			})
		}
		running.Wait()
		elapsed := time.Since(began)
		if b.Failed() {
			b.FailNow()
		}
		all := slices.Concat(times...)
		count := float64(len(all))
		micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
		figures = []float64{count / elapsed.Seconds(), micros(median(all)), micros(quantile(all, 0.99)), micros(cpu()-cpuBefore) / count}
		return len(all)
	})
	return figures
}

// compare prints each publisher's figures, and their ratios to those of the first.
func (s publishScene) compare(b *testing.B, client *rig.Client, clients int, publishers []publisher) {
	if path := launcher(b, "BENCH_PUBLISH_PEER"); path != "" {
		s.turn(client, func() int {
			publishers = append(publishers, startPublishingPeer(b, s.broker, path))
			return 1
		})
	}
	results := inTurns(b, publishers, func(p publisher) []float64 { return s.measure(b, client, p, clients) })
	fmt.Printf("\n| %d at a time, %s | messages a second | x first | p50, µs | x first | p99, µs | its CPU a message, µs |\n", clients, s.kind)
	for i, r := range results {
		fmt.Printf("| %s | %.0f | %.2f | %.0f | %.2f | %.0f | %.1f |\n", publishers[i].name, r[0], r[0]/results[0][0], r[1], r[1]/results[0][1], r[2], r[3])
	}
}

func (s publishScene) fromManyClients(b *testing.B) {
	client := rig.NewClient(b, s.broker.URL())
	s.compare(b, client, manyPublishers, []publisher{overManagementAPI(b, s.broker), s.supervisor(b), overAMQP(b, client)})
}

func (s publishScene) alone(b *testing.B) {
	client := rig.NewClient(b, s.broker.URL())
	s.compare(b, client, 1, []publisher{overAMQP(b, client), s.supervisor(b)})
}

// floodOfLargeBodies offers far more than fits. The broker sends every other message back as unroutable.
func (s publishScene) floodOfLargeBodies(b *testing.B) {
	const limitMiB, clients, triesEach = 128, 32, 12
	s.daemon = startTarget(b, s.broker, limitMiB)
	body := strings.Repeat("x", 8<<20)
	s.turn(rig.NewClient(b, s.broker.URL()), func() int {
		var running sync.WaitGroup
		for range clients {
			running.Go(func() {
				for try := range triesEach {
					if answer, err := http.DefaultClient.Do(newPost(b, s.url()+strings.Repeat("x", try%2), bearer, body)); err == nil {
						answer.Body.Close()
					}
					time.Sleep(200 * time.Millisecond)
				}
			})
		}
		running.Wait()
		counts := s.daemon.Overview().Publish[0].Counts
		fmt.Printf("\n%d clients with bodies of 8 MiB: a peak of %.0f MiB under a limit of %d; %+v\n", clients, peakMiB(b, s.daemon.Process), limitMiB, counts)
		return int(counts.Published)
	})
}

func deliveryBesideAnIdleTarget(b *testing.B) {
	withTarget := consumer{"with an idle target", func(s setup) *exec.Cmd {
		return suite.Binary.Command(nil, "--config", rig.WriteConfig(b, s.yaml(1)+"publish: [{name: events, exchange: amq.topic, token: t}]"))
	}}
	consumers := []consumer{thisBuild().sending(b, 1), withTarget}
	client := rig.NewClient(b, suite.Broker.URL())
	w := workloads[0]
	results := inTurns(b, consumers, func(c consumer) []float64 { return w.drain(b, client, c, newSink(w.count, w.delay)) })
	fmt.Println("\n| delivery | messages a second | x first |")
	for i, r := range results {
		fmt.Printf("| %s | %.0f | %.2f |\n", consumers[i].name, r[0], r[0]/results[0][0])
	}
}

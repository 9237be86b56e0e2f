//go:build long && linux

package bench

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/rig"
)

const dueQueue = "delayed." + queue

// BenchmarkDelayed measures lateness at the target's queue, so that no handler is part of it.
func BenchmarkDelayed(b *testing.B) {
	client := rig.NewClient(b, suite.Broker.URL())
	fillWith(client, queue, "classic", nil)
	d := suite.Binary.Start(b, rig.WriteConfig(b, fmt.Sprintf(
		"broker: {urls: [%q]}\npublish: [{name: %s, queue: %[2]s, token: t}]", suite.Broker.URL(), queue))).AwaitOK()
	defer d.Kill()
	rig.Await(b, "the queues", func() bool { return postDelayed(d, time.Now().Add(72*time.Hour)) == nil })
	defer client.Delete(dueQueue + ".wait.72h")
	fmt.Println()

	steady := func(name string) {
		late := lateness(b, client, d, 2000, 100, func(i int) time.Time { return time.Now().Add(time.Second + time.Duration(i%97)*100*time.Millisecond) })
		fmt.Printf("%s: late by %s at least, %s in the median, %s at most; peak %.0f MiB\n",
			name, slices.Min(late), median(late), slices.Max(late), peakMiB(b, d.Process))
	}
	steady("100 a second, for 1 to 11 s")
	const waiting = 1_000_000
	m := stored.Delayed(dueQueue, "", queue, &amqp.Publishing{Body: []byte("{}")}, time.Now().Add(72*time.Hour))
	for range waiting / 5000 {
		client.Publish(dueQueue+".wait.72h", slices.Repeat([]amqp.Publishing{stored.Copy(&m)}, 5000)...)
	}
	rig.Await(b, "the count", func() bool { return d.Metric(`supervisor_publish_delayed_messages{target="`+queue+`"}`) > waiting })
	steady("the same beside a million that wait")

	for _, count := range []int{1000, 10_000} {
		due := time.Now().Add(30 * time.Second)
		late := lateness(b, client, d, count, 1000, func(int) time.Time { return due })
		fmt.Printf("%d due at once: late by %s at least, %s at most\n", count, slices.Min(late), slices.Max(late))
	}
}

// postDelayed sends 1 KiB that start with the time at which they are due.
func postDelayed(d *rig.Daemon, due time.Time) error {
	stamp := due.Format(time.RFC3339Nano)
	request, err := http.NewRequest(http.MethodPost, d.URL+"/publish/"+queue, strings.NewReader(fmt.Sprintf("%-1024s", stamp)))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer t")
	request.Header.Set("X-Amqp-Delay", stamp)
	response, err := delayClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		return fmt.Errorf("the answer is %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

const delayClients = 16

var delayClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: delayClients}}

func lateness(b *testing.B, client *rig.Client, d *rig.Daemon, count, perSecond int, dueOf func(int) time.Time) (late []time.Duration) {
	ch := client.Channel()
	defer ch.Close()
	arrivals := rig.Must(ch.Consume(queue, "", true, false, false, false, nil))(b)
	began := time.Now()
	var clients sync.WaitGroup
	defer clients.Wait()
	for first := range delayClients {
		clients.Go(func() {
			for i := first; i < count; i += delayClients {
				time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
				if err := postDelayed(d, dueOf(i)); err != nil {
					b.Error(err)
				}
			}
		})
	}
	for range count {
		select {
		case arrived := <-arrivals:
			due := rig.Must(time.Parse(time.RFC3339, strings.TrimSpace(string(arrived.Body))))(b)
			late = append(late, time.Since(due).Round(time.Millisecond))
		case <-time.After(rig.Patience):
			b.Fatalf("%d of %d messages arrived:\n%s", len(late), count, d.Output.Tail())
		}
	}
	return late
}

// Command baseline is the yardstick of the benchmarks: the consumer that a team would write
// for itself or, with -limit, one that does next to nothing, to show what the broker can give.
package main

import (
	"bytes"
	"flag"
	"io"
	"log"
	"net/http"

	amqp "github.com/rabbitmq/amqp091-go"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	broker, queue, handler := flag.String("broker", "", "URL"), flag.String("queue", "", "name"), flag.String("handler", "", "URL")
	concurrency, prefetch := flag.Int("concurrency", 64, "workers"), flag.Int("prefetch", 255, "unacked messages")
	limit := flag.Bool("limit", false, "one request and one ack in a hundred messages")
	flag.Parse()

	ch := must(must(amqp.Dial(*broker)).Channel())
	check(ch.Qos(*prefetch, 0, false))
	deliveries := must(ch.Consume(*queue, "", false, false, false, false, nil))
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: *concurrency}}
	post := func(d *amqp.Delivery, path string) (accepted bool) {
		req := must(http.NewRequest(http.MethodPost, *handler+path, bytes.NewReader(d.Body)))
		req.Header.Set("Content-Type", d.ContentType)
		for name, value := range d.Headers {
			text, _ := value.(string)
			req.Header.Set(name, text)
		}
		resp, err := client.Do(req)
		check(err)
		must(io.Copy(io.Discard, resp.Body))
		check(resp.Body.Close())
		return resp.StatusCode/100 == 2
	}

	if *limit {
		for d := range deliveries {
			if d.DeliveryTag%100 == 0 {
				go post(&d, "/hundred")
				check(d.Ack(true))
			}
		}
		return
	}
	for range *concurrency {
		go func() {
			for d := range deliveries {
				if post(&d, "/") {
					check(d.Ack(false))
				} else {
					check(d.Reject(true))
				}
			}
		}()
	}
	select {}
}

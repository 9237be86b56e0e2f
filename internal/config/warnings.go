package config

import (
	"fmt"
	"slices"
	"time"
)

// warnings names the settings that can outlast a timeout, or are likely mistakes. Package risk has those that can lose messages.
func warnings(cfg *Config) []string {
	var all []string
	for i, u := range cfg.Broker.URLs {
		if u.parsed.RawQuery != "" {
			all = append(all, index("broker.urls", i)+": the query is ignored; use broker.heartbeat, broker.auth and broker.tls")
		}
	}
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		for _, text := range slices.Concat(bindingWarnings(q), filterWarnings(q.Filter), timeWarnings(q, cfg.ShutdownTimeout), handlerWarnings(&q.Handler)) {
			all = append(all, fmt.Sprintf("queue %q: %s", q.ID(), text))
		}
	}
	return append(all, publishWarnings(cfg)...)
}

func bindingWarnings(q *Queue) []string {
	if !q.Declare && len(q.Bindings) > 0 {
		return []string{"bindings are not made with declare: false; the queue's owner must make them"}
	}
	return nil
}

// Standard Webhooks asks for keys of at least this many bytes.
const shortestSigningKey = 24

func handlerWarnings(h *Handler) []string {
	var all []string
	for i, secret := range h.SigningSecrets {
		if key, _ := secret.SigningKey(); len(key) < shortestSigningKey {
			all = append(all, fmt.Sprintf("%s is shorter than %d bytes, so signatures may be forged by guessing it; "+
				"make one with: echo whsec_$(openssl rand -base64 32)",
				index("handler.signing_secrets", i), shortestSigningKey))
		}
	}
	if _, unknown := h.URL.splitTarget(); len(unknown) > 0 {
		all = append(all, "handler.url "+notAPlaceholder+"; it is sent as text")
	}
	return all
}

func timeWarnings(q *Queue, shutdown time.Duration) []string {
	var all []string
	if q.Handler.Timeout > shutdown {
		all = append(all, fmt.Sprintf("handler.timeout (%s) outlasts shutdown_timeout (%s), "+
			"so shutdown may cut a request short and the message is delivered again",
			q.Handler.Timeout, shutdown))
	}
	consumerTimeout := DefaultConsumerTimeout
	if ms, ok := q.Arguments["x-consumer-timeout"].(int64); ok && ms > 0 {
		consumerTimeout = Milliseconds(ms)
	}
	// A stream's messages are acked as they are read, and only its position waits for the handler.
	if unacked := q.LongestUnacked(); unacked > consumerTimeout.Seconds() && !q.IsStream() {
		all = append(all, fmt.Sprintf("a message can stay unacked for %.0fs, which outlasts the broker's consumer timeout (%s) "+
			"and repeats the requests in flight; lower prefetch, handler.timeout or the retries, or raise consumer-timeout by a policy",
			unacked, consumerTimeout))
	}
	if q.RetriesInPlace() && q.AnswersLater() && q.Retry.GiveUpAfter > consumerTimeout && !q.IsStream() {
		all = append(all, fmt.Sprintf("with order_by or retry.mode: memory, a message that is answered with later stays unacked "+
			"for up to retry.give_up_after (%s), which outlasts the broker's consumer timeout (%s) and repeats the requests in flight; "+
			"lower it, or raise consumer-timeout by a policy", q.Retry.GiveUpAfter, consumerTimeout))
	}
	if busy := q.Ceiling() * q.Batch.Size; q.Concurrency != Auto && q.Prefetch < busy {
		all = append(all, fmt.Sprintf("prefetch (%d) is below concurrency x batch.size (%d), so it is prefetch that limits the work in flight",
			q.Prefetch, busy))
	}
	return all
}

// LongestUnacked is, in seconds, how long the last prefetched message takes if every
// request before it runs to its timeout and all its own retries in place fail.
func (q *Queue) LongestUnacked() float64 {
	inFlight := q.Ceiling()
	prefetch := q.Prefetch
	if q.Concurrency == Auto {
		inFlight = min(inFlight, UsualConcurrency)
		if q.PrefetchMayFollow() {
			prefetch = q.PrefetchFor(inFlight)
		}
	}
	requests := (prefetch + q.Batch.Size - 1) / q.Batch.Size
	rounds := (requests + inFlight - 1) / inFlight
	if q.OrderBy == OrderByQueue {
		rounds = requests
	}
	total := float64(rounds) * q.Handler.Timeout.Seconds()
	for _, limit := range []float64{q.RateLimit, q.TotalRateLimit} {
		if limit > 0 {
			total = max(total, float64(requests)/limit)
		}
	}
	if q.RetriesInPlace() {
		retries := q.Retry.MaxAttempts - 1
		listed := min(retries, len(q.Retry.Delays))
		for _, delay := range q.Retry.Delays[:listed] {
			total += delay.Seconds()
		}
		total += float64(retries-listed) * q.Retry.Delay(retries).Seconds()
	}
	return total
}

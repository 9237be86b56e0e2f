package pool

import (
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// route is where a message is published.
type route struct{ exchange, key string }

// returnCounter counts the messages that the broker sends back as unroutable, on one channel. The
// library drops a return that nobody reads for 5 s, and its confirm would then pass for a success.
type returnCounter struct {
	caughtUp chan struct{} // closed with the channel

	mu      sync.Mutex
	counts  map[identity]int
	replyTo string // of the last return with an empty route, which only a marker has
}

func countReturns(ch *amqp.Channel) *returnCounter {
	r := &returnCounter{caughtUp: make(chan struct{}), counts: map[identity]int{}}
	go r.run(ch.NotifyReturn(make(chan amqp.Return)))
	return r
}

func (r *returnCounter) run(returns <-chan amqp.Return) {
	defer close(r.caughtUp)
	for {
		select {
		case r.caughtUp <- struct{}{}:
		case returned, open := <-returns:
			if !open {
				return
			}
			r.mu.Lock()
			r.counts[identity{returned.Exchange, returned.RoutingKey, returned.MessageId}]++
			if returned.Exchange == "" && returned.RoutingKey == "" {
				r.replyTo = returned.ReplyTo
			}
			r.mu.Unlock()
		}
	}
}

// count includes the return of any message whose confirm has come. The library hands a return to
// run before it reads the confirm, and run counts it before it offers caughtUp again.
func (r *returnCounter) count(of identity) int {
	<-r.caughtUp
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[of]
}

// replyAddress is the reply-to address of a marker, once its publish has been awaited.
func (r *returnCounter) replyAddress() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.replyTo
}

// forget bounds the counts. No message may be on its way.
func (r *returnCounter) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.counts)
}

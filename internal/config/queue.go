package config

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Values of the enumerated queue keys.
const (
	TypeClassic = "classic"
	TypeQuorum  = "quorum"
	TypeStream  = "stream"

	RetryInMemory = "memory"

	DeadLetterQueue   = "queue"
	DeadLetterReject  = "reject"
	DeadLetterDiscard = "discard"

	FormatJSON        = "json"
	FormatCloudEvents = "cloudevents"

	ProtocolHTTP1   = "http1"
	ProtocolHTTP2   = "http2"
	ProtocolFastCGI = "fastcgi"

	OrderByQueue = "queue"
)

// Queue is one consumed queue and its handler.
type Queue struct {
	Name                 string        `key:"name" doc:"The queue's name."`
	VHost                string        `key:"vhost" doc:"The queue's virtual host; by default the one in broker.urls."`
	Type                 string        `key:"type" doc:"classic, quorum or stream; left out, the broker chooses."`
	Stream               Stream        `key:"stream" doc:"With type: stream, who reads it and from where."`
	Declare              bool          `key:"declare" default:"true" doc:"false: someone else owns the queue and its bindings; only check that it exists."`
	Arguments            Arguments     `key:"arguments" doc:"Declared as written, with nothing added but the type."`
	Bindings             []Binding     `key:"bindings" doc:"What routes messages to the queue."`
	SingleActiveConsumer bool          `key:"single_active_consumer" doc:"Sets the argument; with declare: false, says that the queue has it."`
	Paused               bool          `key:"paused" doc:"Set the queue up but take no messages."`
	Concurrency          Concurrency   `key:"concurrency" default:"8" min:"1" max:"65535" doc:"The most requests in flight, or auto to find what the handler can take."`
	MaxConcurrency       int           `key:"max_concurrency" default:"256" min:"1" max:"65535" doc:"The ceiling of concurrency: auto."`
	Prefetch             int           `key:"prefetch" min:"1" max:"65535" doc:"Unacked messages held; by default 4 x the requests in flight x batch size, cut to 256 but never below one batch for each request."`
	RateLimit            float64       `key:"rate_limit" min:"0" doc:"Requests a second from this process; 0 means no limit."`
	TotalRateLimit       float64       `key:"total_rate_limit" min:"0" doc:"Requests a second from all replicas together; 0 means no limit."`
	OrderBy              string        `key:"order_by" doc:"routing_key, header:NAME, body:PATH or queue: messages of one key go one at a time."`
	IDFrom               string        `key:"id_from" doc:"header:NAME, body:PATH or routing_key: the id of a message that has no message_id."`
	FairBy               string        `key:"fair_by" doc:"routing_key, header:NAME or body:PATH: keys take turns, and one that floods or fails holds up no other."`
	PerKey               PerKey        `key:"per_key" doc:"Limits for each key of fair_by, in each process."`
	Filter               Filter        `key:"filter" commas:"refused" doc:"Selectors with their values; a message that does not match all is acked unposted. routing_key takes topic patterns."`
	ExpectEvery          time.Duration `key:"expect_every" min:"0s" doc:"With no message for this long, the queue is silent, which is degraded; 0s means never."`
	Batch                Batch         `key:"batch" doc:"Several messages in one request."`
	Reply                bool          `key:"reply" doc:"Publish the handler's 2xx answer to the message's reply_to."`
	Retry                Retry         `key:"retry" doc:"What follows a failed attempt."`
	DeadLetter           string        `key:"dead_letter" default:"queue" enum:"queue,reject,discard" doc:"queue: copy to the dead queue. reject: send it to the queue's own dead-letter exchange. discard: throw it away."`
	OwnersDeadQueue      string        `key:"dead_queue" doc:"With dead_letter: reject, the queue in which the dead-letter exchange puts dead letters."`
	SidePrefix           string        `key:"side_prefix" doc:"What the wait and dead queues' names start with; by default the queue's name, or NAME.GROUP for a stream."`
	Handler              Handler       `key:"handler" doc:"The webhook that receives the messages."`

	// PrefetchIsDerived says that the file sets no prefetch.
	PrefetchIsDerived bool
	// BodySelectors are all its selectors of the form body:PATH.
	BodySelectors []string
	// VHostIsDerived says that the file sets no vhost.
	VHostIsDerived bool
	// Elsewhere says that the queue is outside the URLs' virtual host.
	Elsewhere bool
}

// Binding routes an exchange's messages to a queue, or to another exchange.
type Binding struct {
	Exchange   string    `key:"exchange" doc:"The exchange to bind to."`
	RoutingKey string    `key:"routing_key" doc:"The key or pattern."`
	Arguments  Arguments `key:"arguments" doc:"Declared as written."`
}

// PerKey limits each key of fair_by.
type PerKey struct {
	Concurrency int     `key:"concurrency" min:"0" max:"65535" doc:"The most requests in flight for one key; 0 means no limit."`
	RateLimit   float64 `key:"rate_limit" min:"0" doc:"Requests a second for one key; 0 means no limit."`
}

// Batch puts several messages in one request.
type Batch struct {
	Size     int           `key:"size" default:"1" min:"1" max:"65535" doc:"Messages in a request; above 1 they go as a JSON array."`
	Wait     time.Duration `key:"wait" default:"50ms" min:"0s" doc:"How long a message waits for the batch to fill."`
	MaxBytes ByteSize      `key:"max_bytes" default:"1MiB" min:"1B" max:"1GiB" doc:"The largest request body; a larger message goes alone."`
}

// Retry says what follows a failed attempt.
type Retry struct {
	Mode        string          `key:"mode" default:"broker" enum:"broker,memory" doc:"broker: wait in wait queues. memory: hold the message and declare none."`
	QueueType   string          `key:"queue_type" default:"quorum" enum:"quorum,classic" doc:"The type of new wait queues; classic only for a broker that has no other."`
	Delays      []time.Duration `key:"delays" min:"1ms" max:"8760h" doc:"The wait after each failed attempt; the last repeats. By default 2s, 30s and 5m, or 2m in place of 5m where retries wait unacked."`
	MaxAttempts int             `key:"max_attempts" default:"10" min:"1" max:"2147483647" doc:"Attempts before the message is dead-lettered."`
	GiveUpAfter time.Duration   `key:"give_up_after" default:"24h" min:"1ms" doc:"How long a message may go on being answered with later, or refused while others are accepted."`
}

// Handler is the webhook that receives a queue's messages.
type Handler struct {
	URL                URL               `key:"url" doc:"Where messages are posted, http or https. Its path and query may hold {routing_key}, {type}, {header:NAME} and {body:PATH}."`
	Protocol           string            `key:"protocol" default:"http1" enum:"http1,http2,fastcgi" doc:"What the handler speaks."`
	Socket             string            `key:"socket" doc:"A Unix socket to connect to, instead of the URL's host."`
	Script             string            `key:"script" doc:"With protocol: fastcgi, the script to run, by its path on the server."`
	Timeout            time.Duration     `key:"timeout" default:"20s" min:"1ms" doc:"How long one request may take."`
	MaxConnectionAge   time.Duration     `key:"max_connection_age" default:"5m" min:"1ms" doc:"A connection that is older takes no further request."`
	Format             string            `key:"format" default:"raw" enum:"raw,json,cloudevents" doc:"The shape of the request."`
	Decompress         bool              `key:"decompress" doc:"Unpack gzip and deflate bodies before they are sent."`
	DefaultContentType string            `key:"default_content_type" default:"application/octet-stream" doc:"The type of a message that has none."`
	Headers            map[string]Secret `key:"headers" names:"header" doc:"Headers added to every request."`
	OnStatus           map[int]string    `key:"on_status" enum:"ack,retry,hold,dead,later" doc:"Overrides the outcome of a status, such as {404: dead}."`
	SigningSecrets     []Secret          `key:"signing_secrets" doc:"Standard Webhooks secrets (whsec_...); several while rotating."`
	BearerTokenFile    string            `key:"bearer_token_file" doc:"A file with a bearer token; it is read again when it changes."`
	OAuth2             OAuth2            `key:"oauth2" doc:"Client credentials for a bearer token."`
	TLS                TLS               `key:"tls" doc:"A private CA and a client certificate."`
}

// OAuth2 holds client credentials.
type OAuth2 struct {
	TokenURL         URL               `key:"token_url" doc:"The token endpoint."`
	ClientID         string            `key:"client_id" doc:"The client's id."`
	ClientSecret     Secret            `key:"client_secret" doc:"The client's secret."`
	ClientSecretFile string            `key:"client_secret_file" doc:"A file with the client's secret."`
	Scopes           []string          `key:"scopes" doc:"The scopes to ask for."`
	Params           map[string]Secret `key:"params" doc:"Added to the token request, such as {audience: shop}."`
}

// Ordered reports whether messages of one key must go one at a time.
func (q *Queue) Ordered() bool { return q.OrderBy != "" }

// Batched reports whether requests carry arrays.
func (q *Queue) Batched() bool { return q.Batch.Size > 1 }

// RetriesInPlace reports whether a failed message stays unacked in this process instead of
// moving to a wait queue.
func (q *Queue) RetriesInPlace() bool { return q.Ordered() || q.Retry.Mode == RetryInMemory }

// AnswersLater reports whether any status stands for later.
func (q *Queue) AnswersLater() bool {
	return slices.Contains(slices.Collect(maps.Values(q.Handler.OnStatus)), "later")
}

// Rejects reports whether dead letters are meant for the queue's own dead-letter exchange.
func (q *Queue) Rejects() bool { return q.DeadLetter == DeadLetterReject }

// HasDeadQueue reports whether there is a dead queue of the supervisor's. A queue that Rejects needs
// one too, for letters that its exchange may not keep, unless it names its owner's.
func (q *Queue) HasDeadQueue() bool {
	return q.DeadLetter != DeadLetterDiscard && q.OwnersDeadQueue == ""
}

// DeadQueue is the name of the queue that holds dead letters, or empty where they are discarded.
func (q *Queue) DeadQueue() string {
	if q.HasDeadQueue() {
		return q.SidePrefix + ".dead"
	}
	return q.OwnersDeadQueue
}

// IsFair reports whether the keys of fair_by take turns.
func (q *Queue) IsFair() bool { return q.FairBy != "" }

// PauseQueue is the queue in which the supervisors of a virtual host keep their pauses.
const PauseQueue = "supervisor.pauses"

// Lanes is the number of queues in which a fair queue sets messages aside.
const Lanes = 8

// Lane is the name of one of those, counted from 0.
func (q *Queue) Lane(index int) string { return fmt.Sprintf("%s.set-aside.%d", q.SidePrefix, index+1) }

// WaitInfix stands between the prefix and the delay in a wait queue's name.
const WaitInfix = ".retry."

// RosterSuffix ends the name of a Roster.
const RosterSuffix = ".rate-shares"

// Roster is the name of the empty queue on which replicas divide total_rate_limit.
func (q *Queue) Roster() string { return q.SidePrefix + RosterSuffix }

// WaitQueue is the name of the queue in which messages wait for delay. The delay is written
// in the largest unit that divides it, so that 60s and 1m name the same queue.
func (q *Queue) WaitQueue(delay time.Duration) string {
	return q.SidePrefix + WaitInfix + InLargestUnit(delay)
}

// InLargestUnit writes a delay as the name of its wait queue has it.
func InLargestUnit(delay time.Duration) string {
	switch {
	case delay%time.Hour == 0:
		return fmt.Sprintf("%dh", delay/time.Hour)
	case delay%time.Minute == 0:
		return fmt.Sprintf("%dm", delay/time.Minute)
	case delay%time.Second == 0:
		return fmt.Sprintf("%ds", delay/time.Second)
	default:
		return fmt.Sprintf("%dms", delay/time.Millisecond)
	}
}

// defaultDelays are shorter where a message waits unacked, so that all its attempts end within
// DefaultConsumerTimeout.
func (q *Queue) defaultDelays() []time.Duration {
	if q.RetriesInPlace() {
		return []time.Duration{2 * time.Second, 30 * time.Second, 2 * time.Minute}
	}
	return []time.Duration{2 * time.Second, 30 * time.Second, 5 * time.Minute}
}

// Delay is the wait that follows a message's nth failure, counted from 1.
func (r Retry) Delay(n int) time.Duration { return r.Delays[min(max(n, 1), len(r.Delays))-1] }

// Covering is the shortest delay that lasts for wait, or else the longest.
func (r Retry) Covering(wait time.Duration) time.Duration {
	best := slices.Max(r.Delays)
	for _, delay := range r.Delays {
		if delay >= wait {
			best = min(best, delay)
		}
	}
	return best
}

// DefaultConsumerTimeout is how long RabbitMQ lets a message stay unacked, unless told otherwise.
const DefaultConsumerTimeout = 30 * time.Minute

// WaitDelays lists the delays that have a wait queue, each once.
func (q *Queue) WaitDelays() []time.Duration {
	if q.RetriesInPlace() {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(q.Retry.Delays)))
}

// SideQueues names the wait queues, the dead queue, the lanes, the roster, and the queues of a stream's group.
func (q *Queue) SideQueues() []string {
	if q.LacksGroup() {
		return nil
	}
	var names []string
	if q.IsStream() {
		names = append(names, q.WorkQueue(), q.PositionQueue())
	}
	for _, delay := range q.WaitDelays() {
		names = append(names, q.WaitQueue(delay))
	}
	if q.HasDeadQueue() {
		names = append(names, q.DeadQueue())
	}
	if q.IsFair() {
		for i := range Lanes {
			names = append(names, q.Lane(i))
		}
	}
	if q.TotalRateLimit > 0 {
		names = append(names, q.Roster())
	}
	return names
}

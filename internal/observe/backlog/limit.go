package backlog

// Limit is what keeps a queue from going faster.
type Limit string

// The limits.
const (
	Handler     Limit = "handler"
	Concurrency Limit = "concurrency"
	RateLimit   Limit = "rate_limit"
	Prefetch    Limit = "prefetch"
	Order       Limit = "order"
	Memory      Limit = "memory"
	Broker      Limit = "broker"
)

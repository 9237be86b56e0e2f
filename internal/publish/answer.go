package publish

import (
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/observe/health"
)

const answerTimeout = 5 * time.Second

// failure is any answer but 201.
type failure struct {
	status int
	reason string
}

// refuse is for a request that would fail again. Nothing is stored.
func refuse(status int, format string, args ...any) *failure {
	return &failure{status, fmt.Sprintf(format, args...)}
}

// notStored is for a message that surely is in no queue.
func notStored(reason string) *failure { return &failure{http.StatusServiceUnavailable, reason} }

// notKnown is for a message that may be in a queue, now or later.
func notKnown(reason string) *failure { return &failure{http.StatusGatewayTimeout, reason} }

// answer sends 201 if failed is nil. The id is left out if it is empty. It returns once the
// answer is with the system, so that the process may end then.
func answer(w http.ResponseWriter, id string, failed *failure) {
	status := http.StatusCreated
	body := append(make([]byte, 0, 64), '{')
	if id != "" {
		body = message.AppendJSONString(append(body, `"id":`...), id)
	}
	if failed != nil {
		status = failed.status
		if id != "" {
			body = append(body, ',')
		}
		body = message.AppendJSONString(append(body, `"error":`...), failed.reason)
	}
	body = append(body, "}\n"...)

	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	switch status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	}
	// These fail only if the caller has gone.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(answerTimeout))
	w.WriteHeader(status)
	_, _ = w.Write(body)
	_ = control.Flush()
}

// counts are a target's answers.
type counts struct {
	published, invalid, unauthorized, unroutable, unavailable, unknown atomic.Uint64
}

func (c *counts) add(failed *failure) {
	switch {
	case failed == nil:
		c.published.Add(1)
	case failed.status == http.StatusUnauthorized:
		c.unauthorized.Add(1)
	case failed.status == http.StatusUnprocessableEntity:
		c.unroutable.Add(1)
	case failed.status == http.StatusServiceUnavailable:
		c.unavailable.Add(1)
	case failed.status == http.StatusGatewayTimeout:
		c.unknown.Add(1)
	default:
		c.invalid.Add(1)
	}
}

func (c *counts) read() health.TargetCounts {
	return health.TargetCounts{
		Published: c.published.Load(), Invalid: c.invalid.Load(), Unauthorized: c.unauthorized.Load(),
		Unroutable: c.unroutable.Load(), Unavailable: c.unavailable.Load(), Unknown: c.unknown.Load(),
	}
}

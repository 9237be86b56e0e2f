package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/handler/transport"
)

// MaxReplySize bounds the body of an answer that is published as a reply.
const MaxReplySize = 1 << 20

// Classify gives a status its outcome.
func Classify(status int, overrides map[int]string) delivery.Outcome {
	if outcome, ok := overrides[status]; ok {
		return delivery.Outcome(outcome)
	}
	switch status {
	case 400, 410, 413, 415, 422:
		return delivery.Dead
	case 401, 403, 404, 405, 429, 502, 503:
		return delivery.Hold
	}
	switch status / 100 {
	case 2:
		return delivery.Ack
	case 3:
		return delivery.Hold
	default:
		return delivery.Retry
	}
}

// statusOverrides is handler.on_status, with defaults that follow from the rest of the config.
func statusOverrides(h *config.Handler) map[int]string {
	overrides := map[int]string{}
	// Where the message chooses the URL, a 404 is about the message, and must not hold up others.
	if h.URL.HasPlaceholders() {
		overrides[http.StatusNotFound] = string(delivery.Retry)
	}
	maps.Copy(overrides, h.OnStatus)
	return overrides
}

func (c *Client) byStatus(status int) delivery.Result {
	answer := delivery.Result{Outcome: Classify(status, c.onStatus), Status: status}
	if _, overridden := c.onStatus[status]; status == http.StatusGatewayTimeout && !overridden {
		answer.Reach = delivery.Unanswered
	}
	if answer.Outcome != delivery.Ack {
		answer.Reason = strings.TrimSpace(fmt.Sprintf("handler answers %d %s", status, http.StatusText(status)))
	}
	return answer
}

func (t *try) interpret() delivery.Result {
	resp := &t.answer
	answer := t.byStatus(resp.Status)
	switch {
	case t.answersForEach(resp.Status):
		answer = t.multiStatus(resp, len(t.Messages))
	case answer.Outcome != delivery.Ack:
		answer.Excerpt = t.excerpt()
	case t.repliesWith(resp.Status) && t.Messages[0].ReplyTo != "":
		return reply(resp)
	default:
		return answer
	}
	answer.RetryAfter = retryAfter(resp.Header.Get("Retry-After"), handlersNow(resp.Header))
	for i := range answer.Each {
		answer.Each[i].RetryAfter = answer.RetryAfter
	}
	return answer
}

func (c *Client) answersForEach(status int) bool {
	return status == http.StatusMultiStatus && c.queue.Batched()
}

func (c *Client) repliesWith(status int) bool { return c.queue.Reply && status/100 == 2 }

func (c *Client) bodyLimit(status int) int64 {
	if c.answersForEach(status) || c.repliesWith(status) {
		return MaxReplySize
	}
	return 0
}

func (c *Client) multiStatus(resp *transport.Response, size int) delivery.Result {
	malformed := delivery.Result{
		Outcome: delivery.Retry,
		Status:  resp.Status,
		Reason:  `handler answers 207 without {"statuses": [...]} holding one status for each message`,
	}
	var body struct {
		Statuses []int `json:"statuses"`
	}
	if resp.BodyErr != nil || json.Unmarshal(resp.Body, &body) != nil || len(body.Statuses) != size {
		return malformed
	}
	answer := delivery.Result{Outcome: delivery.Ack, Status: resp.Status, Each: make([]delivery.Result, size)}
	for i, status := range body.Statuses {
		if status < 200 || status > 599 {
			return malformed
		}
		answer.Each[i] = c.byStatus(status)
		answer.Each[i].Reach = delivery.Answered // even a 504 is the handler's own here
	}
	return answer
}

func reply(resp *transport.Response) delivery.Result {
	contentType := resp.Header.Get("Content-Type")
	encoding := resp.Header.Get("Content-Encoding")
	result := delivery.Result{Status: resp.Status}
	switch {
	case errors.Is(resp.BodyErr, transport.ErrBodyTooLarge):
		// The handler has done its work; another attempt would only repeat it.
		result.Outcome = delivery.Dead
		result.Reason = fmt.Sprintf("handler's reply exceeds the limit of %d MiB", MaxReplySize>>20)
	case resp.BodyErr != nil:
		result.Outcome = delivery.Retry
		result.Reason = "handler's reply broke off"
	case max(len(contentType), len(encoding)) > 255:
		result.Outcome = delivery.Dead
		result.Reason = "handler's reply has a Content-Type or Content-Encoding of more than 255 bytes"
	default:
		result.Outcome = delivery.Ack
		result.Reply = &delivery.Reply{ContentType: contentType, ContentEncoding: encoding, Body: resp.Body}
	}
	return result
}

// handlersNow is the time by the handler's own clock, where its answer shows that.
func handlersNow(header http.Header) time.Time {
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(at.Sub(now), 0)
	}
	return 0
}

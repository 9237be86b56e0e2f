package webhook

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/engine/delivery"
	"amqp-supervisor/internal/message"
	"amqp-supervisor/test/expect"
)

func obliging(t *testing.T) string { return serve(t, oblige(t)) }

// oblige answers with the status and the body that the first message's body asks for.
func oblige(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			t.Error("a redirect was followed")
		}
		asked, _ := io.ReadAll(r.Body)
		status, _ := strconv.Atoi(string(asked[:3]))
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", "7")
		w.Header().Set("Content-Type", "text/x-answer")
		w.WriteHeader(status)
		_, _ = w.Write(asked[3:])
	}
}

func asking(status int, body string) []*delivery.Message {
	return items(message.Message{Body: []byte(strconv.Itoa(status) + body), Properties: message.Properties{ReplyTo: "requester"}})
}

func TestEveryStatus(t *testing.T) {
	c := newClient(t, obliging(t), "")
	for status := 200; status <= 599; status++ {
		want := delivery.Retry
		switch {
		case status < 300:
			want = delivery.Ack
		case status < 400 || slices.Contains([]int{401, 403, 404, 405, 429, 502, 503}, status):
			want = delivery.Hold
		case slices.Contains([]int{400, 410, 413, 415, 422}, status):
			want = delivery.Dead
		}
		got := c.try(asking(status, ""))
		reach := map[int]delivery.Reach{504: delivery.Unanswered}[status]
		if got.Outcome != want || got.Status != status || got.Reach != reach || got.Reply != nil ||
			want == delivery.Hold && got.RetryAfter != 7*time.Second {
			t.Errorf("%d: got %+v, want %s", status, got, want)
		}
	}
}

func TestOnStatus(t *testing.T) {
	c := newClient(t, obliging(t), "handler: {on_status: {404: dead, 409: ack, 202: retry, 500: hold, 504: retry}}")
	for status, want := range map[int]delivery.Outcome{404: delivery.Dead, 409: delivery.Ack, 202: delivery.Retry, 500: delivery.Hold, 400: delivery.Dead} {
		expect.Equal(t, c.try(asking(status, "")).Outcome, want)
	}
	expect.Equal(t, c.try(asking(504, "")).Reach, delivery.Answered)
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "12": 12 * time.Second, "3600": time.Hour, strings.Repeat("9", 30): math.MaxUint32 * time.Second,
		"Mon, 05 Jan 2026 10:00:30 GMT": 30 * time.Second, "Mon, 05 Jan 2026 09:00:00 GMT": 0, "Fri, 31 Dec 9999 10:00:00 GMT": math.MaxInt64,
	} {
		expect.Equal(t, retryAfter(value, now), want)
	}
}

func TestReplies(t *testing.T) {
	c := newClient(t, obliging(t), "reply: true, handler: {on_status: {409: ack}}")
	expect.Equal(t, c.try(asking(409, "no reply")), delivery.Result{Outcome: delivery.Ack, Status: 409})
	expect.Equal(t, c.try(items(message.Message{Body: []byte("200 nobody waits")})), delivery.Result{Outcome: delivery.Ack, Status: 200})

	cut := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "10") })
	expect.Equal(t, newClient(t, cut, "reply: true").try(asking(200, "")).Outcome, delivery.Retry)
}

func TestMultiStatus(t *testing.T) {
	for body, want := range map[string][]delivery.Outcome{
		`{"statuses": [200, 500, 422], "note": 1}`: {delivery.Ack, delivery.Retry, delivery.Dead},
		`{"statuses": [409, 503, 204]}`:            {delivery.Ack, delivery.Hold, delivery.Ack},

		``: nil, `[200, 200, 200]`: nil, `{"statuses": [200, 200]}`: nil, `{"statuses": [200, 200, 200, 200]}`: nil,
		`{"statuses": [200, null, 200]}`: nil, `{"statuses": [200, "200", 200]}`: nil, `{"statuses": [200, 600, 200]}`: nil,
		`{"statuses": [200, 200, 200]}` + strings.Repeat(" ", MaxReplySize): nil,
	} {
		answer := newClient(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusMultiStatus)
			fmt.Fprint(w, body)
		}), "batch: {size: 3}, handler: {on_status: {409: ack}}").try(blank(3))
		var got []delivery.Outcome
		for _, each := range answer.Each {
			got = append(got, each.Outcome)
		}
		if !slices.Equal(got, want) || (answer.Outcome == delivery.Retry) != (want == nil) {
			t.Errorf("%.50s: got %s %v, want %v", body, answer.Outcome, got, want)
		}
	}
}

func TestExcerptIsShortPlainAndFreeOfSecrets(t *testing.T) {
	url := strings.Replace(obliging(t), "//", "//user:pass-word@", 1) + "/?a=pass&key=se%2Fcret"
	c := newClient(t, url, "handler: {headers: {X-Key: Token pass-word-2}}")
	for body, want := range map[string]string{
		"bad\r\n\t\x1b[2J\xff order":                        "bad [2J order",
		"a=pass&key=se%2Fcret se%2Fcret se/cret":            "*** *** ***",
		"Basic dXNlcjpwYXNzLXdvcmQ=, pass-word pass-word-2": "Basic ***, *** ***",
		strings.Repeat("x", 195) + "pass-word and more":     strings.Repeat("x", 195) + "*** a",
	} {
		expect.Equal(t, c.try(asking(400, body)), delivery.Result{
			Outcome: delivery.Dead, Status: 400, Reason: "handler answers 400 Bad Request", Excerpt: want, RetryAfter: 7 * time.Second,
		})
	}
}

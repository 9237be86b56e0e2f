package httpapi

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"amqp-supervisor/internal/limits/memlimit"
	"amqp-supervisor/internal/ops/deadletter"
)

// StreamType is JSON Lines. In Accept, it asks for lines of progress before the result, as progress=true does.
const StreamType = "application/x-ndjson"

// Step is the part that all lines of a stream have in common. The last line is Done.
type Step struct {
	deadletter.Progress
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`
	Busy  bool   `json:"busy,omitempty"` // the error is only that another reader has the dead queue
}

func lastStep(p deadletter.Progress, err error) Step {
	step := Step{Progress: p, Done: true, Busy: errors.Is(err, deadletter.ErrBusy)}
	if err != nil {
		step.Error = err.Error()
	}
	return step
}

// stream is an answer that may take long, since it waits for the broker. It is a single JSON object
// or, if the client wants progress, JSON Lines.
type stream struct {
	http.ResponseWriter
	wantsProgress bool
	hasBegun      bool // status 200 has been sent
}

func newStream(w http.ResponseWriter, r *http.Request, q *query) *stream {
	byParameter := q.flag("progress")
	byHeader := strings.Contains(r.Header.Get("Accept"), StreamType)
	return &stream{ResponseWriter: w, wantsProgress: byParameter || byHeader}
}

// extendDeadline gives the client that long to take the next write.
func (s *stream) extendDeadline(by time.Duration) {
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Now().Add(by))
}

// clearDeadline is for a long wait with no progress in it. A deadline cannot be extended once it has passed.
func (s *stream) clearDeadline() {
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Time{})
}

// writeLine sends a line at once, if the client wants progress. In any case it keeps the write timeout from expiring.
func writeLine[T any](s *stream, line T) {
	s.extendDeadline(writeTimeout)
	if !s.wantsProgress {
		return
	}
	s.Header().Set("Content-Type", StreamType)
	s.hasBegun = true
	encode(s, line)
	_ = http.NewResponseController(s.ResponseWriter).Flush()
}

// endStream writes the last line or, if there was none before, an ordinary answer with the status for err.
func endStream[T any](s *stream, last T, err error) {
	if s.hasBegun {
		writeLine(s, last)
		return
	}
	s.extendDeadline(writeTimeout)
	s.Header().Set("Content-Type", "application/json")
	s.WriteHeader(statusOf(err))
	encode(s, last)
}

// encode writes as it goes. encoding/json would first build an escaped copy of a whole page of letters in memory.
func encode[T any](s *stream, value T) {
	_ = jsonv2.MarshalWrite(s, value, jsonv1.DefaultOptionsV1()) // a client that has gone ends the request's context
	_, _ = io.WriteString(s, "\n")
}

func statusOf(err error) int { return statusOr(err, http.StatusBadGateway) }

func statusOr(err error, otherwise int) int {
	_, badLine := errors.AsType[*deadletter.LineError](err)
	switch {
	case err == nil:
		return http.StatusOK
	case badLine:
		return http.StatusBadRequest
	case errors.Is(err, deadletter.ErrNoDeadQueue), errors.Is(err, deadletter.ErrBusy), errors.Is(err, deadletter.ErrChanged),
		errors.Is(err, deadletter.ErrRetryBusy):
		return http.StatusConflict
	case errors.Is(err, memlimit.ErrInUse):
		return http.StatusServiceUnavailable
	case errors.Is(err, memlimit.ErrTooLarge):
		return http.StatusInsufficientStorage
	default:
		return otherwise
	}
}

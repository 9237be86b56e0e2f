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

// StreamType is JSON Lines. In Accept, it asks a replay or a drop for a line of progress now and then.
const StreamType = "application/x-ndjson"

// Step is what each line of a stream has. The last is Done.
type Step struct {
	deadletter.Progress
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`
}

func lastStep(p deadletter.Progress, err error) Step {
	step := Step{Progress: p, Done: true}
	if err != nil {
		step.Error = err.Error()
	}
	return step
}

// stream is an answer that waits for the broker, and may tell of its progress meanwhile.
type stream struct {
	http.ResponseWriter
	wanted, begun bool
}

func acceptsStream(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), StreamType) }

// allowWrite restarts the write timeout.
func (s *stream) allowWrite() {
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
}

func writeLine[T any](s *stream, line T) {
	if s.allowWrite(); s.wanted {
		s.Header().Set("Content-Type", StreamType)
		s.begun = true
		encode(s, line)
		_ = http.NewResponseController(s.ResponseWriter).Flush()
	}
}

// endStream writes the last line or, if there was none before, an ordinary answer.
func endStream[T any](s *stream, last T, err error) {
	if s.begun {
		writeLine(s, last)
		return
	}
	s.allowWrite()
	s.Header().Set("Content-Type", "application/json")
	s.WriteHeader(statusOf(err))
	encode(s, last)
}

// encode writes as it goes, where encoding/json would hold a whole page of letters again, escaped.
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
	case errors.Is(err, deadletter.ErrNoDeadQueue), errors.Is(err, deadletter.ErrBusy), errors.Is(err, deadletter.ErrChanged):
		return http.StatusConflict
	case errors.Is(err, memlimit.ErrInUse):
		return http.StatusServiceUnavailable
	case errors.Is(err, memlimit.ErrTooLarge):
		return http.StatusInsufficientStorage
	default:
		return otherwise
	}
}

package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/stream/seek"
)

// Streams moves the positions of groups. See stream.Broker.
type Streams interface {
	Seek(ctx context.Context, id string, place config.StreamPlace, allowSkip bool) (seek.Result, error)
}

// SeekResult is the body of a seek. One that may skip messages and lacks yes=true has it too, with a 409 and an error.
type SeekResult struct {
	Queue string `json:"queue"`
	seek.Result
	Error string `json:"error,omitempty"`
}

// The answer has to be out within writeTimeout.
const seekTimeout = writeTimeout - 3*time.Second

func (a *API) seek(w http.ResponseWriter, r *http.Request, q *config.Queue) {
	place, err := config.ParseStreamPlace(r.URL.Query().Get("to"), time.Now())
	if err != nil {
		respondBadRequest(w, fmt.Errorf("to: %w", err))
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), seekTimeout)
	defer cancel()
	move, err := a.Streams.Seek(ctx, q.ID(), place, r.URL.Query().Get("yes") == "true")
	result := SeekResult{Queue: q.ID(), Result: move}
	switch {
	case errors.Is(err, seek.ErrNoGroup):
		respond(w, http.StatusConflict, Problem{fmt.Sprintf("queue %q has no position: %s", q.ID(), err)})
	case errors.Is(err, seek.ErrNoSuchOffset):
		respondBadRequest(w, err)
	case err != nil:
		respond(w, http.StatusBadGateway, Problem{pool.Describe(err)})
	case !move.Moved:
		result.Error = "the move may skip messages; repeat it with yes=true"
		respond(w, http.StatusConflict, result)
	default:
		respond(w, http.StatusOK, result)
	}
}

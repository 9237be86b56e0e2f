package httpapi

import (
	"bytes"
	"math"
	"net/http"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/deadletter"
)

const (
	defaultListLimit = 20
	// MaxListLimit is the size of the largest page.
	MaxListLimit = 1000
	// An export's reader may stop for this long, while the letters in hand stay unacked.
	exportPatience = time.Minute
)

// ListResult is the body of a listing, or the last line of its stream.
type ListResult struct {
	deadletter.Listing
	Done bool `json:"done"`
}

// SummaryResult is the same for a summary.
type SummaryResult struct {
	deadletter.Summary
	Done bool `json:"done"`
}

// newLook streams by a parameter, since released clients accept StreamType and expect one object.
func newLook(w http.ResponseWriter, q *query, request *deadletter.Request) *stream {
	out := &stream{ResponseWriter: w, wanted: q.flag("progress")}
	request.Report = func(p deadletter.Progress) { writeLine(out, Step{Progress: p}) }
	return out
}

func endLook[T any](out *stream, result T, err error) {
	if err != nil {
		endStream(out, lastStep(deadletter.Progress{}, err), err)
	} else {
		endStream(out, result, nil)
	}
}

func (a *API) listDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request, page := q.letters(queue, defaultListLimit, MaxListLimit), deadletter.Page{Offset: q.number("offset", 0, 0, math.MaxInt32)}
	if text, given := q.take("after"); given {
		var err error
		page.After, err = deadletter.ParseCursor(text)
		q.refuse(err)
	}
	if out := newLook(w, q, &request); q.isValid(w) {
		err := a.DeadLetters.List(r.Context(), request, page, func(listing deadletter.Listing) { endStream(out, ListResult{listing, true}, nil) })
		if err != nil {
			endLook(out, ListResult{}, err)
		}
	}
}

func (a *API) summarizeDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request := q.letters(queue, 0, math.MaxInt32)
	if out := newLook(w, q, &request); q.isValid(w) {
		summary, err := a.DeadLetters.Summarize(r.Context(), request)
		endLook(out, SummaryResult{summary, true}, err)
	}
}

func (a *API) exportDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request := q.letters(queue, 0, math.MaxInt32)
	if !q.isValid(w) {
		return
	}
	out := &exportWriter{stream: stream{ResponseWriter: w}}
	w.Header().Set("Content-Type", StreamType)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	err := a.DeadLetters.Export(r.Context(), request, out)
	switch out.allowWrite(); {
	case err == nil:
		a.Log.Info("dead letters exported", "queue", queue.ID(), "filter", request.Filter.String(), "exported", out.lines)
	case !out.begun:
		respond(w, statusOf(err), Problem{err.Error()})
	default:
		a.Log.Warn("export broken off", "queue", queue.ID(), "exported", out.lines, "error", err.Error())
		panic(http.ErrAbortHandler) // a part must not look like the whole
	}
}

// exportWriter counts lines, and gives its reader time for each part.
type exportWriter struct {
	stream
	lines int
}

func (w *exportWriter) Write(part []byte) (int, error) {
	w.begun = true
	w.lines += bytes.Count(part, []byte("\n"))
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(exportPatience))
	return w.ResponseWriter.Write(part)
}

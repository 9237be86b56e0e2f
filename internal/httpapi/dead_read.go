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
	exportWriteTimeout = time.Minute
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

func (s *stream) reportProgress(p deadletter.Progress) { writeLine(s, Step{Progress: p}) }

func (s *stream) fail(err error) { endStream(s, lastStep(deadletter.Progress{}, err), err) }

func (a *API) listDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request := q.letters(queue, defaultListLimit, MaxListLimit)
	page := q.page()
	out := newStream(w, r, q)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	request.Report = out.reportProgress
	err := a.DeadLetters.List(r.Context(), request, page, func(listing deadletter.Listing) {
		endStream(out, ListResult{Listing: listing, Done: true}, nil)
	})
	if err != nil {
		out.fail(err)
	}
}

func (a *API) summarizeDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request := q.letters(queue, 0, math.MaxInt32)
	out := newStream(w, r, q)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	request.Report = out.reportProgress
	summary, err := a.DeadLetters.Summarize(r.Context(), request)
	if err != nil {
		out.fail(err)
		return
	}
	endStream(out, SummaryResult{Summary: summary, Done: true}, nil)
}

func (a *API) exportDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newFormQuery(w, r)
	request := q.letters(queue, 0, math.MaxInt32)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	out := &exportWriter{stream: stream{ResponseWriter: w}}
	w.Header().Set("Content-Type", StreamType)
	out.clearDeadline()
	err := a.DeadLetters.Export(r.Context(), request, out)
	out.extendDeadline(writeTimeout)
	switch {
	case err == nil:
		a.Log.Info("dead letters exported", "queue", queue.ID(), "filter", request.Filter.String(), "exported", out.lines)
	case !out.hasBegun:
		respond(w, statusOf(err), Problem{err.Error()})
	default:
		a.Log.Warn("export broken off", "queue", queue.ID(), "exported", out.lines, "error", err.Error())
		panic(http.ErrAbortHandler) // breaks the connection, so that a partial export cannot pass for a whole one
	}
}

// exportWriter counts lines, and gives its reader time for each part.
type exportWriter struct {
	stream
	lines int
}

func (w *exportWriter) Write(part []byte) (int, error) {
	w.hasBegun = true
	w.lines += bytes.Count(part, []byte("\n"))
	w.extendDeadline(exportWriteTimeout)
	return w.ResponseWriter.Write(part)
}

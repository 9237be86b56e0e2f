package httpapi

import (
	"net/http"
	"time"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/deadletter"
)

// RetryResult is the body of a retry, or one line of its stream.
type RetryResult struct {
	Step
	Released int  `json:"released"` // in a dry run, those that would be
	Kept     int  `json:"kept"`     // they wait for later
	InPlace  int  `json:"in_place"` // the part of Released that waited in this process
	DryRun   bool `json:"dry_run"`
}

func (a *API) retry(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newFormQuery(w, r)
	request := deadletter.RetryRequest{Queue: queue, PerSecond: q.rate(), DryRun: q.flag("dry_run")}
	out := newStream(w, r, q)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	var gap time.Duration
	if request.PerSecond > 0 {
		gap = time.Duration(float64(time.Second) / request.PerSecond)
	}
	inPlace, keptInPlace := a.Supervisor.RetryInPlace(queue.ID(), gap, request.DryRun)
	result := func(s Step) RetryResult {
		return RetryResult{Step: s, Released: inPlace + s.Handled, Kept: keptInPlace + s.Kept, InPlace: inPlace, DryRun: request.DryRun}
	}
	request.Report = func(p deadletter.Progress) { writeLine(out, result(Step{Progress: p})) }
	progress, err := a.DeadLetters.Retry(r.Context(), request)
	last := result(lastStep(progress, err))
	log := a.Log.With("queue", queue.ID(), "released", last.Released, "kept", last.Kept, "by", actor(r))
	switch {
	case request.DryRun:
	case err == nil:
		log.Info("retries released")
	default:
		log.Warn("retry stopped", "error", err.Error())
	}
	endStream(out, last, err)
}

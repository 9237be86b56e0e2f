package httpapi

import (
	"context"
	"errors"
	"math"
	"net/http"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/deadletter"
)

// ActionResult is the body of a replay, a drop or an import, or one line of its stream. Only one of
// Replayed, Dropped and Imported is set.
type ActionResult struct {
	Step
	Replayed *int   `json:"replayed,omitempty"`
	Dropped  *int   `json:"dropped,omitempty"`
	Imported *int   `json:"imported,omitempty"`
	Total    int    `json:"total"` // the letters that were chosen
	DryRun   bool   `json:"dry_run,omitempty"`
	Look     string `json:"look,omitempty"` // of a dry run
	Note     string `json:"note,omitempty"`
	After    *Fate  `json:"after,omitempty"`
}

func replayResult(s Step) ActionResult {
	return ActionResult{Step: s, Replayed: &s.Handled, Total: s.Chosen}
}

func dropResult(s Step) ActionResult {
	return ActionResult{Step: s, Dropped: &s.Handled, Total: max(s.Chosen, s.Handled)}
}

// answerDryRun counts the letters that an action would take. result words the answer as that action's.
func (a *API) answerDryRun(ctx context.Context, out *stream, request deadletter.Request, result func(Step) ActionResult) {
	progress, look, err := a.DeadLetters.Count(ctx, request)
	last := result(lastStep(progress, err))
	last.DryRun = true
	last.Look = look
	endStream(out, last, err)
}

func (a *API) replayDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newFormQuery(w, r)
	request := q.letters(queue, 0, math.MaxInt32)
	perSecond := q.rate()
	q.flag("all") // allowed as for a drop, although a replay with no filter takes all anyway
	isDryRun := q.flag("dry_run")
	out := newStream(w, r, q)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	request.Report = func(p deadletter.Progress) { writeLine(out, replayResult(Step{Progress: p})) }
	if isDryRun {
		a.answerDryRun(r.Context(), out, request, replayResult)
		return
	}
	request.By = actor(r)
	request.Replay = a.Fates.Watch()
	defer a.Fates.Forget(request.Replay)
	progress, err := a.DeadLetters.Replay(r.Context(), request, perSecond)
	log := a.Log.With("queue", queue.ID(), "filter", request.Filter.String(), "replayed", progress.Handled, "of", progress.Chosen)
	switch {
	case err == nil:
		log.Info("dead letters replayed")
	case r.Context().Err() != nil:
		log.Info("replay interrupted")
	default:
		log.Warn("replay failed", "error", err.Error())
	}
	last := replayResult(lastStep(progress, err))
	if progress.Handled > 0 {
		writeLine(out, replayResult(Step{Progress: progress}))
		last.After = a.awaitFate(r.Context(), queue.ID(), request.Replay, progress.Handled)
		last.Note = last.After.describe(progress.Handled)
	}
	endStream(out, last, err)
}

func (a *API) dropDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newFormQuery(w, r)
	request := q.letters(queue, 0, math.MaxInt32)
	if q.flag("all") != request.Filter.ChoosesAll() {
		q.refuse(errors.New("give either a filter or all=true"))
	}
	isDryRun := q.flag("dry_run")
	out := newStream(w, r, q)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	request.Report = func(p deadletter.Progress) { writeLine(out, dropResult(Step{Progress: p})) }
	if isDryRun {
		a.answerDryRun(r.Context(), out, request, dropResult)
		return
	}
	request.By = actor(r)
	progress, err := a.DeadLetters.Drop(r.Context(), request)
	log := a.Log.With("queue", queue.ID(), "filter", request.Filter.String(), "dropped", progress.Handled, "client", r.RemoteAddr)
	if err != nil {
		log = log.With("error", err.Error())
	}
	log.Warn("dead letters dropped")
	endStream(out, dropResult(lastStep(progress, err)), err)
}

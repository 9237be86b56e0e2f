package httpapi

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/ops/deadletter"
)

// An import's client has this long to send its lines.
const importReadTimeout = 2 * time.Minute

// ActionResult is the body of a replay, a drop or an import, or one line of its stream. It has the
// count of its own kind.
type ActionResult struct {
	Step
	Replayed *int   `json:"replayed,omitempty"`
	Dropped  *int   `json:"dropped,omitempty"`
	Imported *int   `json:"imported,omitempty"`
	Total    int    `json:"total"` // that were chosen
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

// startAction answers a bad request or a dry run itself, and then returns nil.
func (a *API) startAction(w http.ResponseWriter, r *http.Request, q *query, request *deadletter.Request, result func(Step) ActionResult) *stream {
	out, dryRun := &stream{ResponseWriter: w, wanted: acceptsStream(r)}, q.flag("dry_run")
	request.Report = func(p deadletter.Progress) { writeLine(out, result(Step{Progress: p})) }
	if !q.isValid(w) {
		return nil
	}
	if !dryRun {
		return out
	}
	progress, look, err := a.DeadLetters.Count(r.Context(), *request)
	last := result(lastStep(progress, err))
	last.DryRun, last.Look = true, look
	endStream(out, last, err)
	return nil
}

func (a *API) replayDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request, perSecond := q.letters(queue, 0, math.MaxInt32), q.rate()
	q.flag("all") // which is what no filter means here
	out := a.startAction(w, r, q, &request, replayResult)
	if out == nil {
		return
	}
	before := a.queueReport(queue.ID()).Totals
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
		last.After, last.Note = a.follow(r.Context(), queue.ID(), before, progress.Handled)
	}
	endStream(out, last, err)
}

func (a *API) dropDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	request := q.letters(queue, 0, math.MaxInt32)
	if q.flag("all") != request.Filter.ChoosesAll() {
		q.refuse(errors.New("give either a filter or all=true"))
	}
	out := a.startAction(w, r, q, &request, dropResult)
	if out == nil {
		return
	}
	progress, err := a.DeadLetters.Drop(r.Context(), request)
	log := a.Log.With("queue", queue.ID(), "filter", request.Filter.String(), "dropped", progress.Handled, "client", r.RemoteAddr)
	if err != nil {
		log = log.With("error", err.Error())
	}
	log.Warn("dead letters dropped")
	endStream(out, dropResult(lastStep(progress, err)), err)
}

func (a *API) importDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	more := q.flag("more") // more lines follow, so the client does not wait to hear what became of these
	keepDead := q.flag("keep_dead")
	firstLine := q.number("first_line", 1, 1, math.MaxInt32)
	if !q.isValid(w) {
		return
	}
	out := &stream{ResponseWriter: w}
	upload, err := a.readImport(w, r, firstLine)
	if out.allowWrite(); err != nil {
		status := statusOr(err, http.StatusBadRequest)
		if tooLarge, is := errors.AsType[*http.MaxBytesError](err); is {
			status = http.StatusRequestEntityTooLarge
			err = fmt.Errorf("an import takes %s at a time, and no line may be longer; supervisor dead import sends a larger file in parts", humanize.IBytes(uint64(tooLarge.Limit)))
		}
		respond(w, status, Problem{err.Error() + "; nothing was sent"})
		return
	}
	defer upload.Close()
	before := a.queueReport(queue.ID()).Totals
	request := deadletter.Request{Queue: queue, Report: func(deadletter.Progress) { out.allowWrite() }}
	var progress deadletter.Progress
	if keepDead {
		progress, err = a.DeadLetters.ImportDead(r.Context(), request, upload, !more)
	} else {
		progress, err = a.DeadLetters.Import(r.Context(), request, upload)
	}
	a.Log.Info("letters imported", "queue", queue.ID(), "imported", progress.Handled, "of", progress.Chosen, "keep_dead", keepDead)
	result := ActionResult{Step: lastStep(progress, err), Imported: &progress.Handled, Total: progress.Chosen}
	if progress.Handled > 0 && !more && !keepDead {
		result.After, result.Note = a.follow(r.Context(), queue.ID(), before, progress.Handled)
	}
	endStream(out, result, err)
}

func (a *API) readImport(w http.ResponseWriter, r *http.Request, firstLine int) (*deadletter.Upload, error) {
	deadlines := http.NewResponseController(w)
	_, _ = deadlines.SetReadDeadline(time.Now().Add(importReadTimeout)), deadlines.SetWriteDeadline(time.Time{})
	// A client that is still sending would get a broken connection in place of a refusal.
	defer io.CopyN(io.Discard, r.Body, deadletter.MaxImportBytes) //nolint:errcheck // the answer is the same
	size := int64(a.DeadLetters.LargestImport())
	if r.ContentLength > size {
		return nil, &http.MaxBytesError{Limit: size}
	}
	if r.ContentLength >= 0 {
		size = r.ContentLength
	}
	return a.DeadLetters.ReadUpload(http.MaxBytesReader(w, r.Body, size), int(size), firstLine)
}

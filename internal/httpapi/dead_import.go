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

func (a *API) importDead(w http.ResponseWriter, r *http.Request, queue *config.Queue) {
	q := newQuery(r)
	more := q.flag("more") // more lines follow, so the client does not wait to hear what became of these
	keepDead := q.flag("keep_dead")
	firstLine := q.number("first_line", 1, 1, math.MaxInt32)
	if err := q.finish(); err != nil {
		respondBadRequest(w, err)
		return
	}
	out := &stream{ResponseWriter: w}
	out.clearDeadline()
	upload, err := a.readUpload(w, r, firstLine)
	out.extendDeadline(writeTimeout)
	if err != nil {
		refuseUpload(w, err)
		return
	}
	defer upload.Close()
	request := deadletter.Request{Queue: queue, Report: func(deadletter.Progress) { out.extendDeadline(writeTimeout) }}
	request.By = actor(r)
	request.Replay = a.Fates.Watch()
	defer a.Fates.Forget(request.Replay)
	var progress deadletter.Progress
	if keepDead {
		progress, err = a.DeadLetters.ImportDead(r.Context(), request, upload, !more)
	} else {
		progress, err = a.DeadLetters.Import(r.Context(), request, upload)
	}
	a.Log.Info("letters imported", "queue", queue.ID(), "imported", progress.Handled, "of", progress.Chosen, "keep_dead", keepDead)
	result := ActionResult{Step: lastStep(progress, err), Imported: &progress.Handled, Total: progress.Chosen}
	if progress.Handled > 0 && !more && !keepDead {
		result.After = a.awaitFate(r.Context(), queue.ID(), request.Replay, progress.Handled)
		result.Note = result.After.describe(progress.Handled)
		if firstLine > 1 {
			result.Note = "Only the file's last part was watched. " + result.Note
		}
	}
	endStream(out, result, err)
}

func (a *API) readUpload(w http.ResponseWriter, r *http.Request, firstLine int) (*deadletter.Upload, error) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(importReadTimeout))
	// The rest of the body is drained, or a client that is still sending would see a broken connection and not the refusal.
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

func refuseUpload(w http.ResponseWriter, err error) {
	status := statusOr(err, http.StatusBadRequest)
	if tooLarge, is := errors.AsType[*http.MaxBytesError](err); is {
		status = http.StatusRequestEntityTooLarge
		limit := humanize.IBytes(uint64(tooLarge.Limit))
		err = fmt.Errorf("an import takes %s at a time, and no line may be longer; supervisor dead import sends a larger file in parts", limit)
	}
	respond(w, status, Problem{err.Error() + "; nothing was sent"})
}

package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pause"
)

const longestReason = 500 // characters

// PauseResult is the body of a pause or resume.
type PauseResult struct {
	Queue  string  `json:"queue"`
	Key    *string `json:"key,omitempty"`
	Paused bool    `json:"paused"` // in the process that answers
	Local  bool    `json:"local"`  // the command has not reached other replicas
	Note   string  `json:"note"`   // completes "The queue is paused" or "resumed"
}

func (a *API) setPaused(paused bool) queueHandler {
	return func(w http.ResponseWriter, r *http.Request, q *config.Queue) {
		command, err := readPauseCommand(newFormQuery(w, r))
		if err != nil {
			respondBadRequest(w, err)
			return
		}
		if command.Key != nil && !q.IsFair() {
			respondNoKeys(w, q)
			return
		}
		command.Paused = paused
		command.By = actor(r)
		result, err := a.Supervisor.Pause(q.ID(), command)
		switch {
		case errors.Is(err, pause.ErrTooManyKeys):
			respond(w, http.StatusConflict, Problem{err.Error()})
		case err != nil:
			respond(w, http.StatusNotFound, Problem{err.Error()})
		default:
			respond(w, http.StatusOK, PauseResult{Queue: q.ID(), Key: command.Key, Paused: result.Paused, Local: result.Local, Note: result.Note})
		}
	}
}

func readPauseCommand(query *query) (pause.Command, error) {
	command := pause.Command{Local: query.flag("local")}
	command.Reason, _ = query.take("reason")
	if utf8.RuneCountInString(command.Reason) > longestReason {
		query.refuse(fmt.Errorf("reason must have at most %d characters", longestReason))
	}
	key, isGiven := query.take("key")
	if isGiven {
		command.Key = &key
	}
	if !utf8.ValidString(key) || !utf8.ValidString(command.Reason) {
		query.refuse(errors.New("key and reason must be UTF-8"))
	}
	return command, query.finish()
}

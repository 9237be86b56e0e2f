package sim

import (
	"context"
	"errors"
	"log/slog"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/pause"
)

// LocalPauses keeps every pause in the process, since a simulation has one replica.
func LocalPauses() *pause.Board {
	return pause.NewBoard(func(*config.Queue) pause.Store { return noPauseStore{} }, slog.New(slog.DiscardHandler))
}

type noPauseStore struct{}

var errNoPauseStore = pause.Refusal{Err: errors.New("the model broker keeps no pauses")}

func (noPauseStore) Read(context.Context) (pause.Contents, error) {
	return pause.Contents{}, errNoPauseStore
}
func (noPauseStore) Append(context.Context, pause.Table) error { return errNoPauseStore }
func (noPauseStore) Close()                                    {}

// SetPaused pauses or resumes a queue.
func (w *World) SetPaused(queue string, paused bool) error {
	_, err := w.Pause(queue, pause.Command{Paused: paused, By: "ops", Local: true})
	return err
}

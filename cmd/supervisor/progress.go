package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/ops/deadletter"
)

// The daemon sends a line of progress four times a second, so this much silence means that it is stuck.
const longestSilence = time.Minute

// follow reads a stream up to its last line, which it returns as it came. It gives each line to
// step, if that is not nil, and tells of the daemon's reading on standard error.
func follow[T any](ctx context.Context, c *client, method, path string, step func(*T)) (last T, raw json.RawMessage, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(longestSilence, func() { cancel(fmt.Errorf("the daemon has said nothing for %s", longestSilence)) })
	defer silence.Stop()
	body, err := c.open(ctx, method, path)
	if err != nil {
		return last, nil, err
	}
	defer body.Close()
	meter := progressMeter{inPlace: term.IsTerminal(int(os.Stderr.Fd())), shownAt: time.Now()}
	for lines := json.NewDecoder(body); ; silence.Reset(longestSilence) {
		var line struct {
			httpapi.Step
			Done *bool `json:"done"` // a release's listing lacks it
		}
		err := lines.Decode(&raw)
		if meter.clear(); err != nil {
			return last, nil, fmt.Errorf("the daemon's answer broke off: %w", err)
		}
		if err := errors.Join(json.Unmarshal(raw, &line), json.Unmarshal(raw, &last)); err != nil {
			return last, nil, fmt.Errorf("the answer is not the daemon's; is --addr right? %w", err)
		}
		if step != nil {
			step(&last)
		}
		switch {
		case line.Error != "":
			return last, raw, errors.New(line.Error)
		case line.Done == nil || *line.Done:
			return last, raw, nil
		}
		meter.show(line.Progress)
	}
}

// progressMeter rewrites one line on a terminal, and elsewhere writes a line a second.
type progressMeter struct {
	inPlace, showing bool
	shownAt          time.Time
}

func (m *progressMeter) show(p deadletter.Progress) {
	text := fmt.Sprintf("read %d of %d", p.Read, p.Of)
	switch {
	case p.Waiting != "":
		text = "waiting for " + printable(p.Waiting)
	case p.Read == p.Of:
		return
	}
	switch {
	case m.inPlace:
		fmt.Fprint(os.Stderr, text)
		m.showing = true
	case time.Since(m.shownAt) >= time.Second:
		fmt.Fprintln(os.Stderr, text)
		m.shownAt = time.Now()
	}
}

func (m *progressMeter) clear() {
	if m.showing {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	m.showing = false
}

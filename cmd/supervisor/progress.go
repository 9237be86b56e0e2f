package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/ops/deadletter"
)

// The daemon sends a line of progress four times a second, so this much silence means that it is stuck.
const longestSilence = time.Minute

// readStream reads an answer up to its last line, which it returns both decoded and as it came. It
// gives each line to onLine, if that is not nil, and shows the daemon's progress on standard error.
// With an error, last still has the counts of what the daemon has done.
func readStream[T any](ctx context.Context, c *client, method, path string, onLine func(*T)) (T, json.RawMessage, error) {
	var last T
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(longestSilence, func() { cancel(fmt.Errorf("the daemon has said nothing for %s", longestSilence)) })
	defer silence.Stop()
	resp, err := c.send(ctx, method, path, nil)
	if err != nil {
		return last, nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, err := readRefusal(resp)
		_ = json.Unmarshal(body, &last) // a job can fail halfway before its first line of progress
		return last, nil, err
	}
	meter := progressMeter{out: c.errOut, inPlace: isTerminal(c.errOut), shownAt: time.Now()}
	lines := json.NewDecoder(resp.Body)
	for {
		var step httpapi.Step
		raw, err := decodeNext(lines, &step, &last)
		meter.clear()
		if err != nil {
			return last, nil, err
		}
		silence.Reset(longestSilence)
		if onLine != nil {
			onLine(&last)
		}
		switch {
		case step.Error != "":
			return last, raw, errors.New(step.Error)
		case step.Done:
			return last, raw, nil
		}
		meter.show(step.Progress)
	}
}

// progressMeter rewrites one line on a terminal, and elsewhere writes a line a second.
type progressMeter struct {
	out              io.Writer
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
		fmt.Fprint(m.out, text)
		m.showing = true
	case time.Since(m.shownAt) >= time.Second:
		fmt.Fprintln(m.out, text)
		m.shownAt = time.Now()
	}
}

func (m *progressMeter) clear() {
	if m.showing {
		fmt.Fprint(m.out, "\r\x1b[K")
	}
	m.showing = false
}

package deadletter

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
)

// Export writes each letter as a line, oldest first, and keeps it. It writes on the caller's goroutine.
func (s *Service) Export(ctx context.Context, r Request, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines, pipe := io.Pipe()
	context.AfterFunc(ctx, func() { pipe.CloseWithError(forOperator(ctx.Err())) })
	go func() {
		export := &action{do: exporter{bufio.NewWriterSize(pipe, bodyPartSize)}.export}
		_, err := s.run(ctx, r, func(ctx context.Context, j *job) error { return j.applyOldestFirst(ctx, r, export) })
		pipe.CloseWithError(err)
	}()
	_, err := io.Copy(out, lines)
	return err
}

type exporter struct{ out *bufio.Writer }

func (e exporter) export(_ context.Context, s *scan, l letter) error {
	err := writeLine(e.out, l.Letter)
	if err == nil {
		err = e.out.Flush()
	}
	if err != nil {
		err = fmt.Errorf("letter %s: %w", l.ID, err)
	}
	return errors.Join(err, s.keep(l))
}

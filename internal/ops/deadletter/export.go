package deadletter

import (
	"bufio"
	"cmp"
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
	context.AfterFunc(ctx, func() { pipe.CloseWithError(inWords(ctx.Err())) })
	go func() {
		buffer := bufio.NewWriterSize(pipe, bodyPartSize)
		_, err := s.run(ctx, r, func(ctx context.Context, j *job) error {
			return j.oldestFirst(ctx, r, func(ctx context.Context, p *lap, l letter) error {
				if err := cmp.Or(writeLine(buffer, l.Letter), buffer.Flush()); err != nil {
					return errors.Join(fmt.Errorf("letter %s: %w", l.ID, err), p.keep(l))
				}
				return cmp.Or(p.keep(l), ctx.Err())
			})
		})
		pipe.CloseWithError(err)
	}()
	_, err := io.Copy(out, lines)
	return err
}

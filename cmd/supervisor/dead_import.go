package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/ops/deadletter"
)

// A file goes to the daemon in parts of about this size, so that neither holds all of it.
const importPartBytes = 512 << 10

func newDeadImport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import QUEUE FILE", Short: "Publish exported letters, perhaps edited, to a queue; - is standard input",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("name a queue and a file: %s", cmd.UseLine())
			}
			return nil
		},
	}
	keepDead := cmd.Flags().Bool("keep-dead", false, "put them into the dead queue, with their causes, as when moving clusters")
	return clientCommand(cmd, 0, func(ctx context.Context, c *client, args []string) error {
		in := c.in
		if args[1] != "-" {
			file, err := os.Open(args[1])
			if err != nil {
				return err
			}
			defer file.Close()
			in = file
		}
		im := importer{client: c, queue: args[0], keepDead: *keepDead}
		return im.run(ctx, args[1], in)
	})
}

// rereadable gives a way to read the input more than once. What is not a regular file is kept in memory.
func rereadable(in io.Reader) (func() io.Reader, error) {
	if file, isFile := in.(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			start, err := file.Seek(0, io.SeekCurrent) // a script may have read some of standard input
			return func() io.Reader { return io.NewSectionReader(file, start, info.Size()-start) }, err
		}
	}
	text, err := io.ReadAll(in)
	return func() io.Reader { return bytes.NewReader(text) }, err
}

// importer sends one file to the daemon, part by part.
type importer struct {
	*client
	queue           string
	keepDead        bool
	imported, total int
	part            []byte
	numbers         []int // of the lines in part
}

// run reads the input twice: first to check every line, so that a bad one stops the import before it begins.
func (im *importer) run(ctx context.Context, name string, in io.Reader) error {
	fromStart, err := rereadable(in)
	if err != nil {
		return err
	}
	err = deadletter.ReadLines(fromStart(), func(deadletter.Line, []byte) error {
		im.total++
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w; nothing was sent", name, err)
	}
	if im.total == 0 {
		im.out.line("imported 0 of 0")
		return nil
	}
	err = deadletter.ReadLines(fromStart(), func(line deadletter.Line, text []byte) error { return im.add(ctx, line.Number, text) })
	if err != nil {
		return err
	}
	return im.sendPart(ctx, false)
}

func (im *importer) add(ctx context.Context, number int, text []byte) error {
	if len(im.part) > 0 && len(im.part)+len(text) > importPartBytes {
		if err := im.sendPart(ctx, true); err != nil {
			return err
		}
	}
	if len(im.numbers) > 0 {
		// With the blank lines in place, the daemon numbers the lines as the file does.
		blank := number - im.numbers[len(im.numbers)-1] - 1
		im.part = append(im.part, bytes.Repeat([]byte{'\n'}, blank)...)
	}
	im.part = append(im.part, text...)
	im.part = append(im.part, '\n')
	im.numbers = append(im.numbers, number)
	return nil
}

func (im *importer) sendPart(ctx context.Context, more bool) error {
	firstLine := im.numbers[0]
	result, status, err := im.post(ctx, more)
	if err != nil {
		return fmt.Errorf("lines %d to %d may have been sent, and no later ones: %w", firstLine, im.numbers[len(im.numbers)-1], err)
	}
	if result.Imported == nil {
		err := refusal(status, result.Error)
		if im.imported > 0 {
			err = fmt.Errorf("the import stopped at line %d, and the lines before it were sent; of the rest: %w", firstLine, err)
		}
		return err
	}
	sent := *result.Imported
	im.imported += sent
	if im.imported > 0 {
		im.out.line("imported %d of %d", im.imported, im.total)
	}
	if result.Note != "" {
		im.out.line("%s", result.Note)
	}
	switch {
	case result.Error != "" && im.imported == 0:
		return errors.New(result.Error)
	case result.Error != "":
		return fmt.Errorf("the import stopped at about line %d: %s", im.numbers[min(sent, len(im.numbers)-1)], result.Error)
	}
	im.part = nil
	im.numbers = nil
	return nil
}

// post returns an error where it is not known whether the part was imported.
func (im *importer) post(ctx context.Context, more bool) (result httpapi.ActionResult, status int, _ error) {
	route := fmt.Sprintf("/dead/import?more=%t&first_line=%d", more, im.numbers[0])
	if im.keepDead {
		route += "&keep_dead=true"
	}
	resp, err := im.send(ctx, http.MethodPost, queuePath(im.queue, route), bytes.NewReader(im.part))
	if err != nil {
		return result, 0, err
	}
	defer resp.Body.Close()
	_, err = decodeNext(json.NewDecoder(resp.Body), &result)
	isDaemons := err == nil && (result.Imported != nil || result.Error != "")
	isRejected := resp.StatusCode >= 400 && resp.StatusCode < 500
	switch {
	case isDaemons || isRejected:
		return result, resp.StatusCode, nil
	case err != nil && resp.StatusCode == http.StatusOK:
		return result, 0, err
	default: // such as a proxy's 504, behind which the daemon may have gone on
		return result, 0, refusal(resp.StatusCode, "")
	}
}

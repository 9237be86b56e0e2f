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
		file, err := openTwice(args[1])
		if err != nil {
			return err
		}
		total := 0
		if err := deadletter.ReadLines(file(), func(deadletter.Line, []byte) error { total++; return nil }); err != nil {
			return fmt.Errorf("%s: %w; nothing was sent", args[1], err)
		}
		im := importer{client: c, queue: args[0], total: total, keepDead: *keepDead}
		if err := deadletter.ReadLines(file(), func(line deadletter.Line, text []byte) error { return im.add(ctx, line.Number, text) }); err != nil {
			return err
		}
		if total == 0 {
			c.out.line("imported 0 of 0")
			return nil
		}
		return im.send(ctx, false)
	})
}

// openTwice gives a way to read a file more than once. What is not a regular file is kept in memory.
func openTwice(path string) (func() io.Reader, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return func() io.Reader { return io.NewSectionReader(file, 0, info.Size()) }, nil
	}
	text, err := io.ReadAll(file)
	return func() io.Reader { return bytes.NewReader(text) }, err
}

type importer struct {
	*client
	queue           string
	keepDead        bool
	imported, total int
	part            []byte
	numbers         []int // of the lines in part
}

func (im *importer) add(ctx context.Context, number int, text []byte) error {
	if len(im.part) > 0 && len(im.part)+len(text) > importPartBytes {
		if err := im.send(ctx, true); err != nil {
			return err
		}
	}
	if len(im.numbers) > 0 {
		// With the blank lines in place, the daemon numbers the lines as the file does.
		blank := number - im.numbers[len(im.numbers)-1] - 1
		im.part = append(im.part, bytes.Repeat([]byte{'\n'}, blank)...)
	}
	im.part, im.numbers = append(append(im.part, text...), '\n'), append(im.numbers, number)
	return nil
}

func (im *importer) send(ctx context.Context, more bool) error {
	route := fmt.Sprintf("/dead/import?more=%t&first_line=%d", more, im.numbers[0])
	if im.keepDead {
		route += "&keep_dead=true"
	}
	resp, err := im.client.send(ctx, http.MethodPost, queuePath(im.queue, route), bytes.NewReader(im.part))
	if err != nil {
		return fmt.Errorf("lines %d to %d may have been sent, and no later ones: %w", im.numbers[0], im.numbers[len(im.numbers)-1], err)
	}
	defer resp.Body.Close()
	var result httpapi.ActionResult
	if json.NewDecoder(resp.Body).Decode(&result) != nil || result.Imported == nil {
		return refusal(resp.StatusCode, result.Error)
	}
	sent := *result.Imported
	if im.imported += sent; im.imported > 0 {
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
	im.part, im.numbers = nil, nil
	return nil
}

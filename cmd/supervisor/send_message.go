package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/ops/deadletter"
)

// messageFlags describe the message that send posts.
type messageFlags struct {
	body    string
	headers []string
}

// textFlags each set one part of the message.
var textFlags = []struct {
	name, usage string
	part        func(*message.Message) *string
}{
	{"routing-key", "the routing `key`; default the queue's name", func(m *message.Message) *string { return &m.RoutingKey }},
	{"exchange", "the `name` of the exchange that it came through", func(m *message.Message) *string { return &m.Exchange }},
	{"content-type", "the content `type`; default handler.default_content_type", func(m *message.Message) *string { return &m.ContentType }},
	{"content-encoding", "the content `encoding`, such as gzip", func(m *message.Message) *string { return &m.ContentEncoding }},
	{"message-id", "the message's `id`", func(m *message.Message) *string { return &m.MessageID }},
	{"type", "the message's `type` property", func(m *message.Message) *string { return &m.Type }},
}

func (f *messageFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.body, "body", "", "a `file` with the body, or with one line of dead export; - or a pipe is standard input")
	cmd.Flags().StringArrayVar(&f.headers, "header", nil, "a header of the message, as `K=V`; repeatable")
	for _, flag := range textFlags {
		cmd.Flags().String(flag.name, "", flag.usage)
	}
}

// message is the body or the letter, with the flags laid over it.
func (f *messageFlags) message(cmd *cobra.Command, queue string) (message.Message, error) {
	text, err := f.readBody(cmd)
	m := message.Message{RoutingKey: queue, Body: text}
	if err == nil && deadletter.IsExport(text) {
		m, err = onlyLetter(text)
	}
	if err != nil {
		return m, fmt.Errorf("--body: %w", err)
	}
	m.Queue = queue
	if m.Headers == nil {
		m.Headers = message.Headers{}
	}
	for _, header := range f.headers {
		name, value, found := strings.Cut(header, "=")
		if !found || name == "" {
			return m, fmt.Errorf("--header %q is not K=V", header)
		}
		m.Headers[name] = value
	}
	for _, flag := range textFlags {
		if given := cmd.Flags().Lookup(flag.name); given.Changed {
			*flag.part(&m) = given.Value.String()
		}
	}
	return m, nil
}

func (f *messageFlags) readBody(cmd *cobra.Command) ([]byte, error) {
	in := cmd.InOrStdin()
	switch f.body {
	case "-":
	case "":
		if !isRedirected(in) {
			return nil, nil
		}
		// Job runners leave a pipe open with nothing in it, and the command would seem to hang.
		hint := time.AfterFunc(time.Second, func() { cmd.PrintErrln("waiting for the body on standard input; --body /dev/null sends none") })
		defer hint.Stop()
	default:
		file, err := os.Open(f.body)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	text, err := io.ReadAll(io.LimitReader(in, deadletter.MaxImportBytes+1))
	if len(text) > deadletter.MaxImportBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", deadletter.MaxImportBytes>>20)
	}
	return text, err
}

// isRedirected reports whether the input is a file or a pipe, and not a terminal or another device.
func isRedirected(in io.Reader) bool {
	file, isFile := in.(*os.File)
	if !isFile {
		return true
	}
	info, err := file.Stat()
	return err == nil && (info.Mode().IsRegular() || info.Mode()&fs.ModeNamedPipe != 0)
}

// onlyLetter is an exported letter as a replay would deliver it.
func onlyLetter(export []byte) (m message.Message, _ error) {
	letters := 0
	err := deadletter.ReadLines(bytes.NewReader(export), func(line deadletter.Line, _ []byte) error {
		letters++
		if letters > 1 {
			return errors.New("it holds several letters, and send takes one; choose it with dead export --id or --limit 1")
		}
		m = line.Message
		m.StartOver()
		m.Redelivered = true
		return nil
	})
	return m, err
}

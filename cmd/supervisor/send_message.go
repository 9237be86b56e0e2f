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
	if m.Queue = queue; m.Headers == nil {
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
	in := os.Stdin
	switch f.body {
	case "-":
	case "":
		if info, err := in.Stat(); err != nil || !info.Mode().IsRegular() && info.Mode()&fs.ModeNamedPipe == 0 {
			return nil, err
		}
		// Job runners leave a pipe open with nothing in it.
		defer time.AfterFunc(time.Second, func() { cmd.PrintErrln("waiting for the body on standard input; --body /dev/null sends none") }).Stop()
	default:
		var err error
		if in, err = os.Open(f.body); err != nil {
			return nil, err
		}
		defer in.Close()
	}
	text, err := io.ReadAll(io.LimitReader(in, deadletter.MaxImportBytes+1))
	if len(text) > deadletter.MaxImportBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", deadletter.MaxImportBytes>>20)
	}
	return text, err
}

// onlyLetter is an exported letter as a replay would deliver it.
func onlyLetter(export []byte) (m message.Message, _ error) {
	err := deadletter.ReadLines(bytes.NewReader(export), func(line deadletter.Line, _ []byte) error {
		if m.Redelivered {
			return errors.New("it holds several letters, and send takes one; choose it with dead export --id or --limit 1")
		}
		m = line.Message
		m.StartOver()
		m.Redelivered = true
		return nil
	})
	return m, err
}

package fastcgi

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"amqp-supervisor/internal/handler/transport"
	"amqp-supervisor/test/expect"
)

const bodyLimit = 100

func records(kind recordType, content string, size, padding int) (out []byte) {
	for part := range slices.Chunk([]byte(content), size) {
		out = append(append(appendHeader(out, kind, requestID, len(part), padding), part...), make([]byte, padding)...)
	}
	return out
}

func stdoutOf(content string) []byte { return records(stdout, content, maxContent, 3) }

func ended(protocolStatus byte) []byte {
	return records(endRequest, string([]byte{0, 0, 0, 0, protocolStatus, 0, 0, 0}), maxContent, 0)
}

func read(wire []byte) (transport.Response, error) {
	return readAnswer(bufio.NewReader(iotest.HalfReader(bytes.NewReader(wire))), bufio.NewReader(nil), func(int) int64 { return bodyLimit })
}

func TestAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		wire   []byte
		status int
		err    error
	}{
		"no status":           {slices.Concat(stdoutOf("A: b\r\n\r\nbody"), ended(0)), 200, nil},
		"bare line feeds":     {slices.Concat(stdoutOf("Status: 422\n\n"), ended(0)), 422, nil},
		"a location":          {slices.Concat(stdoutOf("Location: /\r\n\r\n"), ended(0)), 302, nil},
		"an empty record":     {slices.Concat(stdoutOf("Status: 201 Created\r\n\r\n"), appendHeader(nil, stdout, requestID, 0, 0), ended(0)), 201, nil},
		"a garbled status":    {slices.Concat(stdoutOf("Status: OK\r\n\r\n"), ended(0)), 0, transport.ErrUnreadable},
		"no output":           {ended(0), 0, transport.ErrUnreadable},
		"no end":              {stdoutOf("Status: 200\r\n\r\n"), 0, io.ErrUnexpectedEOF},
		"endless headers":     {stdoutOf(strings.Repeat("A: b\r\n", 20_000)), 0, transport.ErrHeadersTooLarge},
		"HTTP":                {[]byte("HTTP/1.1 400 Bad Request\r\n\r\n"), 0, transport.ErrUnreadable},
		"another's record":    {appendHeader(nil, stdout, requestID+1, 0, 0), 0, transport.ErrUnreadable},
		"overloaded":          {ended(2), 0, errRejected},
		"a death, unanswered": {slices.Concat(records(stderr, "PHP message: PHP Fatal error:  x", 5, 0), ended(0)), 500, nil},
	} {
		if resp, err := read(c.wire); resp.Status != c.status || !errors.Is(err, c.err) || transport.IsNotSent(err) != errors.Is(c.err, errRejected) {
			t.Errorf("%s: got %d, %v", name, resp.Status, err)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(slices.Concat(records(stderr, "warning", 4, 1), stdoutOf("Status: 404 Not Found\r\nA: b\r\n\r\nbody"), ended(0)))
	f.Add(slices.Concat(stdoutOf("\r\n\nFatal error: x in y on line 1\n"), ended(0)))
	f.Fuzz(func(t *testing.T, wire []byte) {
		resp, err := read(wire)
		if len(resp.Body) > bodyLimit+1 || len(resp.ErrorOutput) > MaxErrorOutput || (err == nil) != (resp.Status >= 100) {
			t.Fatalf("got %+v, %v", resp, err)
		}
		// Only a record that ends the request makes an answer.
		if err == nil && resp.Status != 500 && !bytes.Contains(wire, []byte{version, byte(endRequest), 0, requestID}) {
			t.Fatalf("accepted %q", wire)
		}
	})
}

func FuzzRecordBoundaries(f *testing.F) {
	f.Add("body", "warning", uint16(1), uint8(7), uint16(20))
	f.Add("\nFatal error: x in y on line 1\n", "", uint16(2), uint8(0), uint16(0))
	f.Add("", "x PHP message: PHP Parse error: y", uint16(3), uint8(255), uint16(1))
	f.Fuzz(func(t *testing.T, body, errorOutput string, size uint16, padding uint8, cut uint16) {
		framed := func(size, padding int) []byte {
			return slices.Concat(records(stderr, errorOutput, size, padding), records(stdout, "Status: 201\r\n\r\n"+body, size, padding), ended(0))
		}
		wire := framed(max(int(size), 1), int(padding))
		got, err := read(wire)
		whole, _ := read(framed(maxContent, 0))
		expect.Equal(t, err, nil)
		expect.Equal(t, got, whole)
		if got.Status != 500 {
			expect.Equal(t, string(got.Body), body[:min(len(body), bodyLimit+1)])
		}
		expect.Equal(t, string(got.ErrorOutput), errorOutput[:min(len(errorOutput), MaxErrorOutput)])
		if resp, err := read(wire[:int(cut)%len(wire)]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut short: got %d, %v", resp.Status, err)
		}
	})
}

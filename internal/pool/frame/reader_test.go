package frame

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const testFrameMax = 4096

func headerFrame(table []byte) []byte {
	payload := binary.BigEndian.AppendUint16(make([]byte, flagsOffset), flagContentType|flagHeaders)
	return appendFrame(nil, frameHeader, []byte{0, 1}, appendSized(append(payload, 1, 't'), table))
}

func nested(depth int) (table []byte) {
	for range depth {
		table = appendField(nil, "n", 'F', table)
	}
	return table
}

func readAll(t *testing.T, stream []byte) []byte {
	t.Helper()
	s := NewReader(iotest.HalfReader(bytes.NewReader(stream)))
	s.SetFrameMax(testFrameMax)
	out, err := io.ReadAll(s)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestReaderReplacesOnlyWhatTheLibraryCannotRead(t *testing.T) {
	for name, c := range map[string]struct {
		table   []byte
		problem string
	}{
		"as deep as allowed": {nested(MaxTableDepth), ""},
		"too deep":           {nested(MaxTableDepth + 1), "nested"},
		"an unknown type":    {[]byte("\x01kL12345678"), "unknown field type"},
		"cut short":          {[]byte("\x01kl1234"), "malformed"},
		"over frame_max":     {appendField(nil, "k", 'S', make([]byte, testFrameMax)), "frame_max"},
		"over the buffer":    {appendField(nil, "k", 'S', make([]byte, 100_000)), "frame_max"},
	} {
		body := appendFrame(nil, frameBody, []byte{0, 1}, []byte("body"))
		in := slices.Concat(body, headerFrame(c.table), body)
		out := readAll(t, in)
		if bytes.Equal(in, out) != (c.problem == "") || !bytes.Contains(out, []byte(c.problem)) || !bytes.HasPrefix(out, body) || !bytes.HasSuffix(out, body) {
			t.Errorf("%s: got %.200q", name, out)
		}
	}
	if problem := checkTable(appendField(nil, "k", 'A', bytes.Repeat([]byte{'V'}, MaxTableElements+1)), 0); !strings.Contains(problem, "8192") {
		t.Errorf("a long array: got %q", problem)
	}
}

// Whatever a table holds, what comes out needs no second pass and is no shorter.
func FuzzReader(f *testing.F) {
	f.Add(nested(40))
	f.Add([]byte("\x01kA\x00\x00\x00\x02t\x01"))
	f.Add(make([]byte, 3*testFrameMax))
	f.Fuzz(func(t *testing.T, table []byte) {
		in := headerFrame(table)
		if once := readAll(t, in); len(once) < len(in) || !bytes.Equal(once, readAll(t, once)) {
			t.Errorf("got %q", once)
		}
	})
}

func TestHeaderSize(t *testing.T) {
	p := amqp.Publishing{ContentType: "t", DeliveryMode: 2, Timestamp: time.Now(), Headers: amqp.Table{"k": amqp.Table{"s": "abc", "x": []byte{1}}}}
	table := appendField(nil, "k", 'F', appendField(appendField(nil, "s", 'S', []byte("abc")), "x", 'x', []byte{1}))
	if got, want := HeaderSize(&p), len(headerFrame(table))+1+8; got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}

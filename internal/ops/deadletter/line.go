package deadletter

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/stored"
)

// MaxImportBytes bounds a line, and one request's lines together. It has room for a message of 128 MiB in base64.
const MaxImportBytes = 192 << 20

// exported is a whole letter as a line of JSON.
type exported struct {
	ID         string             `json:"id,omitempty"`
	Queue      string             `json:"queue,omitempty"`
	Attempts   int                `json:"attempts"`
	Status     int                `json:"status"`
	Error      string             `json:"error"`
	FailedAt   time.Time          `json:"failed_at,omitzero"`
	Exchange   shortText          `json:"exchange"`
	RoutingKey shortText          `json:"routing_key"`
	MadeUpID   shortText          `json:"made_up_id,omitempty"`
	Properties exportedProperties `json:"properties"`
	Headers    table              `json:"headers"`
	Body       *bodyText          `json:"body,omitempty"`
	BodyBase64 *[]byte            `json:"body_base64,omitempty"`
}

type exportedProperties struct {
	ContentType     shortText `json:"content_type,omitempty"`
	ContentEncoding shortText `json:"content_encoding,omitempty"`
	MessageID       shortText `json:"message_id,omitempty"`
	CorrelationID   shortText `json:"correlation_id,omitempty"`
	ReplyTo         shortText `json:"reply_to,omitempty"`
	Type            shortText `json:"type,omitempty"`
	AppID           shortText `json:"app_id,omitempty"`
	UserID          shortText `json:"user_id,omitempty"`
	Expiration      shortText `json:"expiration,omitempty"`
	Priority        uint8     `json:"priority,omitempty"`
	Timestamp       timestamp `json:"timestamp,omitzero"`
}

// pair lists the text properties of both forms side by side.
func (e *exportedProperties) pair(p *message.Properties) map[*shortText]*string {
	return map[*shortText]*string{
		&e.ContentType: &p.ContentType, &e.ContentEncoding: &p.ContentEncoding, &e.MessageID: &p.MessageID, &e.CorrelationID: &p.CorrelationID,
		&e.ReplyTo: &p.ReplyTo, &e.Type: &p.Type, &e.AppID: &p.AppID, &e.UserID: &p.UserID, &e.Expiration: &p.Expiration,
	}
}

// A body is searched and written in parts of this size, so that it is never copied whole.
const bodyPartSize = 32 << 10

func writeLine(out *bufio.Writer, l *stored.Letter) error {
	e := exported{
		ID: l.ID, Queue: l.Queue, Attempts: l.Attempts, Status: l.Failure.Status, Error: l.Failure.Error, FailedAt: presentable(l.Failure.At),
		Exchange: shortText(l.Exchange), RoutingKey: shortText(l.RoutingKey), MadeUpID: shortText(l.MadeUpID), Headers: table(l.Headers),
		Properties: exportedProperties{Priority: l.Priority, Timestamp: timestamp{l.Timestamp}},
	}
	for to, from := range e.Properties.pair(&l.Properties) {
		*to = shortText(*from)
	}
	var scratch bytes.Buffer
	encoder := json.NewEncoder(&scratch)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(e); err != nil {
		return err
	}
	// out keeps its first error, which the last write returns.
	_, _ = out.Write(bytes.TrimSuffix(scratch.Bytes(), []byte("}\n")))
	if utf8.Valid(l.Body) {
		_, _ = out.WriteString(`,"body":"`)
		for rest := l.Body; len(rest) > 0; {
			end := min(bodyPartSize, len(rest))
			for end < len(rest) && !utf8.RuneStart(rest[end]) {
				end++
			}
			scratch.Reset()
			_ = encoder.Encode(string(rest[:end])) // a string cannot fail
			_, _ = out.Write(scratch.Bytes()[1 : scratch.Len()-len("\"\n")])
			rest = rest[end:]
		}
	} else {
		_, _ = out.WriteString(`,"body_base64":"`)
		encoded := base64.NewEncoder(base64.StdEncoding, out)
		_, _ = encoded.Write(l.Body)
		_ = encoded.Close()
	}
	_, err := out.WriteString("\"}\n")
	return err
}

// bodyText is a JSON string that is read straight into bytes, which saves two copies of a large body.
type bodyText []byte

func (b *bodyText) UnmarshalJSON(quoted []byte) (err error) {
	if jsontext.Value(quoted).Kind() != '"' {
		return errors.New("body must be a string")
	}
	*b, err = jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted)
	return err
}

// Line is a letter that has been read from an export.
type Line struct {
	message.Message
	ID      string
	Failure message.Failure
	Number  int
}

// LineError names a line that cannot be imported.
type LineError struct {
	Number int
	Err    error
}

func (e *LineError) Error() string { return "line " + strconv.Itoa(e.Number) + ": " + e.Err.Error() }
func (e *LineError) Unwrap() error { return e.Err }

// IsExport reports whether text starts with a letter: an object with the members that every exported one has.
func IsExport(text []byte) bool {
	var members map[string]json.RawMessage
	err := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff")))).Decode(&members)
	isMissing := func(name string) bool { return members[name] == nil }
	return err == nil && !slices.ContainsFunc([]string{"attempts", "exchange", "routing_key", "properties", "headers"}, isMissing)
}

// ReadLines hands use each line of an export with its text, which is valid during that call. It skips blank lines.
func ReadLines(in io.Reader, use func(line Line, text []byte) error) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, MaxImportBytes)
	number := 1
	for ; lines.Scan(); number++ {
		if err := readLine(lines.Bytes(), number, use); err != nil {
			return cmp.Or(lines.Err(), err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return &LineError{number, fmt.Errorf("it is longer than %d MiB", MaxImportBytes>>20)}
	}
	return lines.Err()
}

func readLine(text []byte, number int, use func(line Line, text []byte) error) error {
	text = trimLine(text)
	if len(text) == 0 {
		return nil
	}
	line, err := parseLine(text)
	if err != nil {
		return &LineError{number, err}
	}
	line.Number = number
	return use(line, text)
}

func trimLine(text []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))) }

func parseLine(text []byte) (m Line, _ error) {
	if !utf8.Valid(text) {
		return m, errors.New("it is not UTF-8")
	}
	var e exported
	// Unlike encoding/json's, this decoder reads a bytes.Buffer in place.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsonv1.DefaultOptionsV1())
	if err := jsonv2.UnmarshalDecode(decoder, &e, jsonv1.DefaultOptionsV1(), jsonv2.RejectUnknownMembers(true)); err != nil {
		return m, fmt.Errorf("it is not a letter as dead export writes it, one on each line: %w", err)
	}
	switch {
	case decoder.InputOffset() < int64(len(text)):
		return m, errors.New("something follows the letter; put each on a line of its own")
	case (e.Body == nil) == (e.BodyBase64 == nil):
		return m, errors.New("it needs either body or body_base64")
	case e.Body != nil:
		m.Body = *e.Body
	default:
		m.Body = *e.BodyBase64
	}
	m.Exchange = string(e.Exchange)
	m.RoutingKey = string(e.RoutingKey)
	m.MadeUpID = string(e.MadeUpID)
	m.Headers = message.Headers(e.Headers)
	m.Priority = e.Properties.Priority
	m.Timestamp = e.Properties.Timestamp.Time
	m.ID = e.ID
	m.Attempts = e.Attempts
	m.Failure = message.Failure{Status: e.Status, Error: e.Error, At: e.FailedAt}
	for from, to := range e.Properties.pair(&m.Properties) {
		*to = string(*from)
	}
	return m, nil
}

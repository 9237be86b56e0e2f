package deadletter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/rabbit/stored"
	"amqp-supervisor/test/expect"
)

func drawText(r *rand.Rand) string {
	parts := []string{"a", "base64:", "\xff", "\x00", "é", "\u2028", `"\`, "\r\n", "<&>", "\U0001F600", "table"}
	var text strings.Builder
	for range r.IntN(4) {
		text.WriteString(parts[r.IntN(len(parts))])
	}
	return text.String()
}

func drawTable(r *rand.Rand, depth int) message.Headers {
	fields := message.Headers{}
	for range r.IntN(5 - depth) {
		fields[drawText(r)] = drawValue(r, depth)
	}
	return fields
}

func drawValue(r *rand.Rand, depth int) any {
	n := r.Int64() - r.Int64()
	values := []any{
		nil, n < 0, drawText(r), []byte(drawText(r)), int8(n), uint8(n), int16(n), uint16(n), int32(n), uint32(n), n,
		float32(r.NormFloat64()), math.Float64frombits(r.Uint64()), math.Inf(-1), math.NaN(),
		message.Decimal{Scale: uint8(n), Value: int32(n >> 8)}, time.Unix(n>>r.IntN(64), 0),
	}
	switch choice := r.IntN(len(values) + 4); {
	case choice < len(values) || depth == 3:
		return values[choice%len(values)]
	case choice%2 == 0:
		return drawTable(r, depth+1)
	default:
		return []any{drawValue(r, depth+1), drawValue(r, depth+1)}[:r.IntN(3)]
	}
}

// describe shows every type, and a time as what AMQP holds of it.
func describe(value any) string {
	switch value := value.(type) {
	case time.Time:
		return fmt.Sprint("time ", value.Unix())
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = describe(item)
		}
		return fmt.Sprint(items)
	case message.Headers:
		fields := map[string]string{}
		for name, item := range value {
			fields[name] = describe(item)
		}
		return fmt.Sprintf("%q", fields)
	default:
		return fmt.Sprintf("%T %[1]v", value)
	}
}

func lineOf(t *testing.T, m message.Message) []byte {
	var line bytes.Buffer
	out := bufio.NewWriter(&line)
	expect.Equal(t, errors.Join(writeLine(out, &stored.Letter{Message: m}), out.Flush()), nil)
	return line.Bytes()
}

func TestBodyIsWholeAndFoundAcrossItsParts(t *testing.T) {
	for shift := range 12 {
		for _, word := range []string{"\U0001F600\u212aÉ\"x", "\xff\u212aÉ\"x"} {
			body := []byte(strings.Repeat("a", bodyPartSize-shift) + word + strings.Repeat("b", bodyPartSize))
			got, err := parseLine(trimLine(lineOf(t, message.Message{Body: body})))
			expect.Equal(t, err, nil)
			expect.Equal(t, bytes.Equal(got.Body, body), true)
			expect.Equal(t, bodyContainsLower(body, `ké"x`), true)
			expect.Equal(t, bodyContainsLower(body, "ab"), false)
		}
	}
}

func TestAnyMessageComesBackFromItsLine(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		want := message.Message{
			Exchange: drawText(r), RoutingKey: drawText(r), MadeUpID: drawText(r), Body: []byte(drawText(r)), Headers: drawTable(r, 0),
			Properties: message.Properties{
				ContentType: drawText(r), ContentEncoding: drawText(r), MessageID: drawText(r), CorrelationID: drawText(r), ReplyTo: drawText(r), Type: drawText(r),
				AppID: drawText(r), UserID: drawText(r), Expiration: drawText(r), Priority: uint8(r.Uint32()), Timestamp: time.Unix(r.Int64()>>r.IntN(64), 0),
			},
		}
		line := lineOf(t, want)
		expect.Equal(t, strings.Index(string(line), "\n"), len(line)-1)
		got, err := parseLine(line[:len(line)-1])
		expect.Equal(t, err, nil)
		expect.Equal(t, describe(got.Headers), describe(want.Headers))
		expect.Equal(t, got.Timestamp.Unix(), want.Timestamp.Unix())
		got.Headers, got.Timestamp, want.Headers = nil, want.Timestamp, nil
		expect.Equal(t, got.Message, want)
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, words := range map[string]string{
		`{"body": "a"`:                         "not a letter",
		`[]`:                                   "not a letter",
		`{"body": {"order": 1}}`:               "body",
		`{"body": "a", "routingkey": "k"}`:     "routingkey",
		`{"body": "a"} {"body": "b"}`:          "a line of its own",
		`{}`:                                   "either body or body_base64",
		`{"body": "a", "body_base64": "YQ=="}`: "either body or body_base64",
		`{"body_base64": "*"}`:                 "base64",
		"{\"body\": \"\xff\"}":                 "not UTF-8",
		`{"body": "", "headers": {"n": {"int8": "300"}}}`:                                           `header "n": "300" is no int8`,
		`{"body": "", "headers": {"n": {"a": 1}}}`:                                                  "must name one type",
		`{"body": "", "headers": {"n": {"decimal": "1.5"}}}`:                                        "is no decimal",
		`{"body": "", "headers": []}`:                                                               "must be an object",
		`{"body": "", "properties": {"priority": 256}}`:                                             "priority",
		`{"body": "", "properties": {"timestamp": "today"}}`:                                        "today",
		`{"body": "", "routing_key": "` + strings.Repeat("k", 256) + `"}`:                           "AMQP allows 255",
		`{"body": "", "headers": {"n": ` + strings.Repeat("[", 40) + strings.Repeat("]", 40) + `}}`: "nested",
	} {
		err := ReadLines(strings.NewReader("{\"body\": \"\"}\n\n"+line), func(Line, []byte) error { return nil })
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "line 3: ") || !strings.Contains(text, words) {
			t.Errorf("%.60s gives %q, want line 3 and %q", line, text, words)
		}
	}
}

func TestNumbersThatAreWrittenByHandAreTaken(t *testing.T) {
	m, err := parseLine([]byte(`{"body": "", "headers": {"whole": 9007199254740993, "part": 0.5, "typed": {"int32": 5}}}`))
	expect.Equal(t, err, nil)
	expect.Equal(t, m.Headers, message.Headers{"whole": int64(9007199254740993), "part": 0.5, "typed": int32(5)})
}

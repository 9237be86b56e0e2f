package deadletter

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/message"
)

// AMQP's values in JSON, with nothing lost. Text, booleans, null and arrays are JSON's own. Any other
// value names its type, as in {"int32": "5"}, and is a string, which no JSON tool rounds.

const (
	binaryPrefix = "base64:"
	// The client library cannot read a table that is nested deeper.
	maxDepth = 32
)

// shortText is a name or a property. Bytes that are not UTF-8 are written after binaryPrefix.
type shortText string

func (t shortText) encode() string {
	if !utf8.ValidString(string(t)) || strings.HasPrefix(string(t), binaryPrefix) {
		return binaryPrefix + base64.StdEncoding.EncodeToString([]byte(t))
	}
	return string(t)
}

func (t shortText) MarshalText() ([]byte, error) { return []byte(t.encode()), nil }

func (t *shortText) UnmarshalText(text []byte) (err error) {
	if encoded, is := bytes.CutPrefix(text, []byte(binaryPrefix)); is {
		text, err = base64.StdEncoding.AppendDecode(nil, encoded)
	}
	*t = shortText(text)
	if len(text) > config.MaxNameLength {
		return fmt.Errorf("%.20q… has %d bytes, and AMQP allows %d", text, len(text), config.MaxNameLength)
	}
	return err
}

// timestamp is in RFC 3339, or in Unix seconds where that has no way to say it.
type timestamp struct{ Time time.Time }

func (t timestamp) IsZero() bool { return t.Time.IsZero() }

func (t timestamp) String() string {
	if at := presentable(t.Time); !at.IsZero() {
		return at.Format(time.RFC3339)
	}
	return strconv.FormatInt(t.Time.Unix(), 10)
}

func (t timestamp) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t *timestamp) UnmarshalText(text []byte) (err error) {
	if seconds, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		t.Time = time.Unix(seconds, 0)
		return nil
	}
	t.Time, err = time.Parse(time.RFC3339, string(text))
	return err
}

type table map[string]any

func (t table) MarshalJSON() ([]byte, error) { return json.Marshal(tagTable(t)) }

func (t *table) UnmarshalJSON(text []byte) error {
	var tagged map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&tagged); err != nil {
		return errors.New("headers must be an object")
	}
	fields, err := untagTable(tagged, 0)
	*t = table(fields)
	return err
}

func tagTable(fields map[string]any) map[string]any {
	tagged := make(map[string]any, len(fields))
	for name, value := range fields {
		tagged[shortText(name).encode()] = tag(value)
	}
	return tagged
}

func tag(value any) any {
	typed := func(kind, text string) any { return map[string]any{kind: text} }
	switch value := value.(type) {
	case nil, bool:
		return value
	case string:
		if utf8.ValidString(value) {
			return value
		}
		return typed("string_base64", base64.StdEncoding.EncodeToString([]byte(value)))
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = tag(item)
		}
		return items
	case message.Headers:
		return map[string]any{"table": tagTable(value)}
	case []byte:
		return typed("bytes", base64.StdEncoding.EncodeToString(value))
	case time.Time:
		return typed("timestamp", timestamp{value}.String())
	case message.Decimal:
		return typed("decimal", fmt.Sprintf(decimalFormat, value.Value, value.Scale))
	default: // a number
		return typed(fmt.Sprintf("%T", value), fmt.Sprint(value))
	}
}

const decimalFormat = "%de-%d"

// parsers has every tag but table.
var parsers = map[string]func(text string) (any, error){
	"int8": signed[int8](8), "int16": signed[int16](16), "int32": signed[int32](32), "int64": signed[int64](64),
	"uint8": unsigned[uint8](8), "uint16": unsigned[uint16](16), "uint32": unsigned[uint32](32),
	"float32": floating[float32](32), "float64": floating[float64](64),
	"bytes": decoded[[]byte], "string_base64": decoded[string],
	"timestamp": func(text string) (any, error) {
		var t timestamp
		err := t.UnmarshalText([]byte(text))
		return t.Time, err
	},
	"decimal": func(text string) (any, error) {
		var d message.Decimal
		_, err := fmt.Sscanf(text+"\n", decimalFormat+"\n", &d.Value, &d.Scale)
		return d, err
	},
}

func signed[T int8 | int16 | int32 | int64](bits int) func(string) (any, error) {
	return func(text string) (any, error) {
		n, err := strconv.ParseInt(text, 10, bits)
		return T(n), err
	}
}

func unsigned[T uint8 | uint16 | uint32](bits int) func(string) (any, error) {
	return func(text string) (any, error) {
		n, err := strconv.ParseUint(text, 10, bits)
		return T(n), err
	}
}

func floating[T float32 | float64](bits int) func(string) (any, error) {
	return func(text string) (any, error) {
		n, err := strconv.ParseFloat(text, bits)
		return T(n), err
	}
}

func decoded[T string | []byte](text string) (any, error) {
	raw, err := base64.StdEncoding.DecodeString(text)
	return T(raw), err
}

func untagTable(tagged map[string]any, depth int) (message.Headers, error) {
	fields := make(message.Headers, len(tagged))
	for written, value := range tagged {
		var name shortText
		err := name.UnmarshalText([]byte(written))
		if err == nil {
			fields[string(name)], err = untag(value, depth)
		}
		if err != nil && depth == 0 {
			err = fmt.Errorf("header %.40q: %w", written, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func untag(value any, depth int) (_ any, err error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	switch value := value.(type) {
	case json.Number: // as someone would add it by hand
		if n, err := value.Int64(); err == nil {
			return n, nil
		}
		return value.Float64()
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = untag(value[i], depth+1)
		}
		return value, err
	case map[string]any:
		for kind, inner := range value {
			fields, isObject := inner.(map[string]any)
			switch parse := parsers[kind]; {
			case len(value) > 1:
			case kind == "table" && isObject:
				return untagTable(fields, depth+1)
			case parse != nil:
				parsed, err := parse(fmt.Sprint(inner))
				if err != nil {
					return nil, fmt.Errorf("%.40q is no %s", fmt.Sprint(inner), kind)
				}
				return parsed, nil
			}
		}
		return nil, errors.New(`an object must name one type, as in {"int32": "5"} or {"table": {}}`)
	default:
		return value, nil
	}
}

package publish

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/message"
	"amqp-supervisor/internal/pool/frame"
	"amqp-supervisor/internal/rabbit/stored"
)

// parseTable reads a message's headers from a JSON object.
func parseTable(text string) (amqp.Table, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("is not UTF-8")
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	object, isObject := decoded.(map[string]any)
	if _, err := decoder.Token(); !isObject || !errors.Is(err, io.EOF) {
		return nil, errors.New(`is not one JSON object, such as {"tenant":"acme"}`)
	}
	for name := range object {
		if stored.IsReserved(name) {
			return nil, fmt.Errorf("%.60q steers the broker or the supervisor, and may not be set; leave it out", name)
		}
	}
	// They tell of another message's past, and the broker would act on them.
	maps.DeleteFunc(object, func(name string, _ any) bool { return stored.IsBrokersNote(name) })
	return toTable(object, 1)
}

// toTable and toArray convert in place.
func toTable(object map[string]any, depth int) (_ amqp.Table, err error) {
	if err := checkShape(len(object), depth); err != nil {
		return nil, err
	}
	for name, value := range object {
		if len(name) > message.MaxShortString {
			return nil, fmt.Errorf("has a name of %d bytes; AMQP allows %d", len(name), message.MaxShortString)
		}
		if object[name], err = toField(value, depth); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func toArray(items []any, depth int) (_ []any, err error) {
	if err := checkShape(len(items), depth); err != nil {
		return nil, err
	}
	for i, item := range items {
		if items[i], err = toField(item, depth); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// checkShape refuses what the AMQP library could not decode, which would make the message a dead letter.
func checkShape(values, depth int) error {
	if depth > frame.MaxTableDepth {
		return fmt.Errorf("is nested more than %d deep", frame.MaxTableDepth)
	}
	if values > frame.MaxTableElements {
		return fmt.Errorf("has more than %d values in one object or array", frame.MaxTableElements)
	}
	return nil
}

func toField(value any, depth int) (any, error) {
	switch value := value.(type) {
	case map[string]any:
		return toTable(value, depth+1)
	case []any:
		return toArray(value, depth+1)
	case json.Number:
		return toNumber(value)
	default:
		return value, nil
	}
}

func toNumber(text json.Number) (number any, err error) {
	if strings.ContainsAny(text.String(), ".eE") {
		number, err = text.Float64()
	} else {
		number, err = text.Int64()
	}
	if err != nil {
		return nil, fmt.Errorf("has the number %.30s, which does not fit in 64 bits; write it as a string", text)
	}
	return number, nil
}

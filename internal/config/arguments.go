package config

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// Arguments is an AMQP argument table. Its values are string, int64, float64, bool, nil,
// Arguments, and lists of those.
type Arguments map[string]any

// The broker refuses these with another type, which quotes, ${VAR} or a name made of digits give them.
var (
	integerArguments = []string{
		"x-consumer-timeout", "x-delivery-limit", "x-expires", "x-max-in-memory-bytes", "x-max-in-memory-length",
		"x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl", "x-queue-version",
		"x-quorum-initial-group-size", "x-quorum-target-group-size",
	}
	textArguments        = []string{"alternate-exchange", "x-dead-letter-exchange", "x-dead-letter-routing-key"}
	singleActiveArgument = "x-single-active-consumer"
)

// arguments returns base with mapping laid over it.
func (d *decoder) arguments(path string, mapping document, base Arguments) Arguments {
	table := make(Arguments, len(base)+len(mapping))
	maps.Copy(table, base)
	for _, key := range slices.Sorted(maps.Keys(mapping)) {
		d.checkLength(join(path, key), key)
		table[key] = d.argument(join(path, key), key, mapping[key])
	}
	return table
}

func (d *decoder) argument(path, key string, node any) any {
	switch node := node.(type) {
	case document:
		return d.arguments(path, node, nil)
	case []any:
		list := make([]any, len(node))
		for i, item := range node {
			list[i] = d.argument(index(path, i), "", item)
		}
		return list
	}
	leaf := node.(scalar)
	text, ok := d.text(path, leaf, argumentsType)
	if !ok {
		return nil
	}
	var value any
	var err error
	switch {
	case slices.Contains(textArguments, key) && leaf.Tag == "!!null":
		err = errors.New(`has no value; write a name, or "" for the empty one`)
	case slices.Contains(textArguments, key):
		value = text
	case leaf.Tag == "!!int" || slices.Contains(integerArguments, key):
		value, err = parseInteger(strings.TrimSpace(text))
	case leaf.Tag == "!!bool" || key == singleActiveArgument:
		value, err = parseBool(strings.TrimSpace(text))
	case leaf.Tag == "!!float":
		value, err = parseNumber(text)
	case leaf.Tag != "!!null":
		value = text
	}
	if err != nil {
		d.addFrom(leaf.Source, path, err.Error())
	}
	return value
}

// wireSize is the most bytes that an argument takes in an AMQP frame.
func wireSize(value any) int {
	size := 9 // a type, and a number or a length
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		for _, item := range value {
			size += wireSize(item)
		}
	case Arguments:
		for key, item := range value {
			size += 1 + len(key) + wireSize(item)
		}
	}
	return size
}

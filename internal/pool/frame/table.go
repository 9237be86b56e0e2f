package frame

import (
	"encoding/binary"
	"fmt"
)

// What amqp091-go refuses to decode.
const (
	MaxTableDepth    = 32
	MaxTableElements = 8192
)

const malformedTable = "its header table is malformed"

// checkTable says why the client library could not decode an encoded table, or nothing.
func checkTable(fields []byte, depth int) string { return checkContainer(fields, depth, true) }

func checkContainer(rest []byte, depth int, named bool) string {
	if depth > MaxTableDepth {
		return fmt.Sprintf("its headers are nested more than %d deep", MaxTableDepth)
	}
	for count := 1; len(rest) > 0; count++ {
		if count > MaxTableElements {
			return fmt.Sprintf("its headers hold a table or array of more than %d values", MaxTableElements)
		}
		if named {
			rest = rest[min(len(rest), 1+int(rest[0])):]
		}
		var problem string
		rest, problem = skipValue(rest, depth)
		if problem != "" {
			return problem
		}
	}
	return ""
}

// findField returns an encoded table's last number of that name, with its name and type, or nil.
func findField(table []byte, name string) (field []byte) {
	for len(table) > 0 {
		valueAt := min(len(table), 1+int(table[0]))
		rest, _ := skipValue(table[valueAt:], MaxTableDepth)
		if rest != nil && string(table[1:valueAt]) == name && table[valueAt] == 'l' {
			field = table[:len(table)-len(rest)]
		}
		table = rest
	}
	return field
}

func skipValue(field []byte, depth int) (rest []byte, problem string) {
	if len(field) == 0 {
		return nil, malformedTable
	}
	kind, rest := field[0], field[1:]
	size := 0
	switch kind {
	case 'V':
	case 't', 'b', 'B':
		size = 1
	case 's', 'u':
		size = 2
	case 'I', 'i', 'f':
		size = 4
	case 'D':
		size = 5
	case 'l', 'd', 'T':
		size = 8
	case 'S', 'x', 'A', 'F':
		value, rest, ok := cutSized(rest)
		if !ok {
			return nil, malformedTable
		}
		if kind == 'A' || kind == 'F' {
			problem = checkContainer(value, depth+1, kind == 'F')
		}
		return rest, problem
	default:
		return nil, fmt.Sprintf("a header has the unknown field type %q", kind)
	}
	if len(rest) < size {
		return nil, malformedTable
	}
	return rest[size:], ""
}

func cutSized(in []byte) (value, rest []byte, ok bool) {
	if len(in) < 4 || uint64(binary.BigEndian.Uint32(in)) > uint64(len(in)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(in))
	return in[4:end], in[end:], true
}

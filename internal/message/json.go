package message

import (
	"bytes"
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// AppendJSON appends the table as a JSON object of printable ASCII, which is safe as an HTTP
// header value. encoding/json is no help here: it leaves non-ASCII text as it is, garbles
// bytes sent as strings, and fails on NaN and far-off times.
func (h Headers) AppendJSON(out []byte) []byte {
	names := make([]string, 0, 16)
	for name := range h {
		names = append(names, name)
	}
	slices.Sort(names)
	out = append(out, '{')
	for i, name := range names {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendValue(append(AppendJSONString(out, name), ':'), h[name])
	}
	return append(out, '}')
}

func appendValue(out []byte, value any) []byte {
	if n, ok := AsInt64(value); ok {
		return strconv.AppendInt(out, n, 10)
	}
	switch value := value.(type) {
	case string:
		if !utf8.ValidString(value) {
			return AppendJSONBase64(out, []byte(value))
		}
		return AppendJSONString(out, value)
	case []byte:
		return AppendJSONBase64(out, value)
	case bool:
		return strconv.AppendBool(out, value)
	case float32:
		return appendFloat(out, float64(value), 32)
	case float64:
		return appendFloat(out, value, 64)
	case Decimal:
		out = append(strconv.AppendInt(out, int64(value.Value), 10), "e-"...)
		return strconv.AppendInt(out, int64(value.Scale), 10)
	case time.Time:
		return AppendJSONString(out, value.UTC().Format(time.RFC3339))
	case Headers:
		return value.AppendJSON(out)
	case []any:
		out = append(out, '[')
		for i, item := range value {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendValue(out, item)
		}
		return append(out, ']')
	default:
		return append(out, "null"...)
	}
}

func appendFloat(out []byte, value float64, bits int) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return AppendJSONString(out, strconv.FormatFloat(value, 'g', -1, bits))
	}
	return strconv.AppendFloat(out, value, 'g', -1, bits)
}

// AppendJSONBase64 appends bytes as a JSON string in base64.
func AppendJSONBase64(out, value []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(out, '"'), value), '"')
}

// AppendJSONString appends text as a JSON string of printable ASCII.
func AppendJSONString(out []byte, text string) []byte {
	plain := 0
	for plain < len(text) && text[plain] >= ' ' && text[plain] <= '~' && text[plain] != '"' && text[plain] != '\\' {
		plain++
	}
	out = append(append(out, '"'), text[:plain]...)
	for _, r := range text[plain:] {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r >= ' ' && r <= '~':
			out = append(out, byte(r))
		case r > 0xFFFF:
			high, low := utf16.EncodeRune(r)
			out = appendEscape(appendEscape(out, high), low)
		default:
			out = appendEscape(out, r)
		}
	}
	return append(out, '"')
}

func appendEscape(out []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	return append(out, '\\', 'u', hex[r>>12&0xF], hex[r>>8&0xF], hex[r>>4&0xF], hex[r&0xF])
}

// AppendProperties appends the properties that are set as a JSON object.
func (p *Properties) AppendProperties(out []byte) []byte {
	out = append(out, '{')
	for name, value := range p.Named {
		out = append(AppendJSONString(append(AppendJSONString(out, name), ':'), value), ',')
	}
	if p.Priority != 0 {
		out = strconv.AppendInt(append(out, `"priority":`...), int64(p.Priority), 10)
	}
	return append(bytes.TrimSuffix(out, []byte(",")), '}')
}

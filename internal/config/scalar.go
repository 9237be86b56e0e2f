package config

import (
	"errors"
	"fmt"
	"math"
	"net/textproto"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// ByteSize is a number of bytes, written as 65536, 64KiB or 1MB.
type ByteSize int64

var (
	durationType    = reflect.TypeFor[time.Duration]()
	byteSizeType    = reflect.TypeFor[ByteSize]()
	concurrencyType = reflect.TypeFor[Concurrency]()
	secretType      = reflect.TypeFor[Secret]()
	urlType         = reflect.TypeFor[URL]()
)

// setScalar parses text by the type of target and checks it against the bounds in tag.
func setScalar(target reflect.Value, text string, tag reflect.StructTag) error {
	if target.Kind() == reflect.String {
		if enum := tag.Get("enum"); enum != "" {
			text = strings.ToLower(strings.TrimSpace(text))
			if !slices.Contains(strings.Split(enum, ","), text) {
				return fmt.Errorf("%q is not a choice; write one of %s", text, strings.ReplaceAll(enum, ",", ", "))
			}
		}
		target.SetString(text)
		return nil
	}
	text = strings.TrimSpace(text)
	switch {
	case target.Type() == urlType && text == "":
		target.SetZero()
		return nil
	case target.Type() == urlType:
		return set(target, text, ParseURL)
	case target.Type() == byteSizeType:
		return set(target, text, bounded(parseByteSize, tag))
	case target.Type() == concurrencyType:
		return setConcurrency(target, text, tag)
	case target.Type() == durationType:
		return set(target, text, bounded(parseDuration, tag))
	case target.Kind() == reflect.Bool:
		return set(target, text, parseBool)
	case target.Kind() == reflect.Float64:
		return set(target, text, bounded(parseNumber, tag))
	default:
		return set(target, text, bounded(parseInteger, tag))
	}
}

// setMapKey parses a key of on_status, headers or params. Header names are made canonical so
// that a queue's own replaces the one in defaults, whatever their case.
func setMapKey(key reflect.Value, text string, tag reflect.StructTag) error {
	if tag.Get("names") == "header" {
		text = textproto.CanonicalMIMEHeaderKey(text)
	}
	if key.Kind() == reflect.String {
		key.SetString(text)
		return nil
	}
	if setScalar(key, text, `min:"200" max:"599"`) != nil {
		return errors.New("is not a status; write a number from 200 to 599")
	}
	return nil
}

func set[T any](target reflect.Value, text string, parse func(string) (T, error)) error {
	value, err := parse(text)
	if err == nil {
		target.Set(reflect.ValueOf(value).Convert(target.Type()))
	}
	return err
}

func bounded[T ~int64 | float64](parse func(string) (T, error), tag reflect.StructTag) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err != nil {
			return value, err
		}
		if least, err := parse(tag.Get("min")); err == nil && value < least {
			return value, fmt.Errorf("%s is too small; write at least %s", text, tag.Get("min"))
		}
		if most, err := parse(tag.Get("max")); err == nil && value > most {
			return value, fmt.Errorf("%s is too large; write at most %s", text, tag.Get("max"))
		}
		return value, nil
	}
}

func parseDuration(text string) (time.Duration, error) {
	if _, err := parseNumber(text); err == nil {
		return 0, fmt.Errorf("%s has no unit; write %[1]ss for seconds, or use ms, m or h", text)
	}
	value, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration; write 500ms, 30s, 5m or 24h", text)
	}
	return value, nil
}

func parseNumber(text string) (float64, error) {
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return 0, fmt.Errorf("%q is not a number; write one such as 10 or 0.5", text)
	}
	return value, nil
}

// parseInteger also takes 8.0 and 1e+06, which is how Helm and JSON tools write integers.
func parseInteger(text string) (int64, error) {
	if value, err := strconv.ParseInt(text, 10, 64); err == nil {
		return value, nil
	}
	if value, err := parseNumber(text); err == nil && value == math.Trunc(value) && math.Abs(value) < 1<<53 {
		return int64(value), nil
	}
	return 0, fmt.Errorf("%q is not a whole number; write digits only, such as 10", text)
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false; write one of those", text)
}

func parseByteSize(text string) (ByteSize, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size; write one such as 512KiB or 1GiB", text)
	}
	return ByteSize(size), nil
}

// Milliseconds converts one of the broker's times, which can be too long for a Duration.
func Milliseconds(ms int64) time.Duration {
	return time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

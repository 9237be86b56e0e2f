package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestMeterEndsALoadThatWouldTakeTooMuch(t *testing.T) {
	const small = "queues: [{name: q, handler: {url: 'http://h'}}]\n"
	tooMuch := errors.New("too much")
	for text, want := range map[string]error{
		small: nil,
		small + "x-long: [" + strings.Repeat("a,", 10_000) + "]":                                                   tooMuch,
		small + "x-a: &a [" + strings.Repeat("a,", 100) + "]\nx-b: [" + strings.Repeat("*a,", 100) + "]":           tooMuch,
		"defaults: {bindings: [" + strings.Repeat("{},", 200) + "]}\nqueues: [" + strings.Repeat("{},", 200) + "]": tooMuch,
	} {
		folder := t.TempDir()
		file := filepath.Join(folder, "a.yaml")
		expect.Equal(t, os.WriteFile(file, []byte(text), 0o600), nil)
		for _, path := range []string{file, folder} {
			cost := 0
			_, err := LoadMetered(path, nil, func(more int) error {
				if cost += more; cost > 1<<20 {
					return tooMuch
				}
				return nil
			})
			if !errors.Is(err, want) {
				t.Errorf("%.70q gives %.100v", text, err)
			}
		}
	}
}

func TestDefaultsThatMultiplyPastTheLimitAreRefused(t *testing.T) {
	_, err := Parse([]byte("defaults: {bindings: ["+strings.Repeat("{exchange: e},", 3000)+"]}\nqueues: ["+strings.Repeat("{name: q},", 3000)+"]"), nil)
	expect.Equal(t, strings.Contains(err.Error(), "for each of 3000 queues"), true)
}

func TestOnlyTheFirstProblemsAreListed(t *testing.T) {
	_, err := Parse([]byte("queues: ["+strings.Repeat("{},", 1000)+"]"), nil)
	lines := strings.Split(err.Error(), "\n")
	expect.Equal(t, len(lines), maxProblems+1)
	expect.Equal(t, strings.HasSuffix(lines[maxProblems], "more problems are left out"), true)
}

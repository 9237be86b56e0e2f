package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amqp-supervisor/test/expect"
)

func TestBadPublishTargetsAreNamed(t *testing.T) {
	for entries, want := range map[string]string{
		"{name: a, token: t}":                                          "publish[0].exchange: is required, or queue",
		"{name: a, token: t, exchange: x, queue: q}":                   "publish[0].queue: is set together with exchange",
		"{name: a, token: t, exchange: amq.default}":                   "choose any queue",
		"{name: a, queue: q}":                                          "publish[0].token: is required",
		"{name: a, queue: q, token: 't '}":                             "no request could carry it",
		"{name: a, queue: q, token_file: /nowhere}":                    "publish[0].token_file: cannot be read",
		"{name: a/b, queue: q, token: t}":                              "has a slash",
		"{name: a, queue: q, token: t}, {name: a, queue: r, token: u}": `publish[1].name: "a" is also the name of publish[0]`,
	} {
		_, err := Parse([]byte("publish: ["+entries+"]"), nil)
		expect.Contains(t, fmt.Sprint(err), want)
	}
}

func TestTeamsListTargetsInTheirOwnFilesAndASharedTokenIsAWarning(t *testing.T) {
	folder := t.TempDir()
	for _, team := range []string{"a", "b"} {
		expect.Equal(t, os.WriteFile(filepath.Join(folder, team+".yaml"), []byte("publish: [{name: "+team+", queue: q, token: same}]"), 0o600), nil)
	}
	cfg, err := Load(folder, nil)
	expect.Equal(t, err, nil)
	expect.Equal(t, cfg.AllVHosts(), []string{"/"})
	expect.Equal(t, strings.Join(cfg.Warnings, "\n"), `publish target "b": its token also opens the target "a"; give it its own`)
}

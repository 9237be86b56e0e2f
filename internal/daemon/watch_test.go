package daemon

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/test/expect"
)

func TestWatchOfAFolder(t *testing.T) {
	write := func(name, text string) error { return os.WriteFile(name, []byte(text), 0o600) }
	nothing := func() error { return nil }
	for name, c := range map[string]struct {
		change, twoSecondsLater func() error
		soon, inAll             int // reloads
	}{
		"added":   {func() error { return write("c.yml", "c") }, nothing, 1, 1},
		"changed": {func() error { return write("a.yaml", "longer") }, nothing, 1, 1},
		"chmod":   {func() error { return os.Chmod("a.yaml", 0o644) }, nothing, 1, 1},
		"broken":  {func() error { return os.Symlink("nowhere", "c.yaml") }, func() error { return write("nowhere", "c") }, 1, 2},
		"removed": {func() error { return os.Remove("a.yaml") }, nothing, 0, 1},
		"away":    {func() error { return os.Rename("a.yaml", "a.yaml~") }, func() error { return os.Rename("a.yaml~", "a.yaml") }, 0, 0},
		"cut":     {func() error { return write("a.yaml", "") }, func() error { return write("a.yaml", "whole") }, 0, 1},
		"litter":  {func() error { return errors.Join(write(".a.yaml.swp", "x"), os.Symlink("me@host", ".#a.yaml")) }, nothing, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			expect.Equal(t, errors.Join(write("a.yaml", "aaa"), write("b.yaml", "bbb")), nil)
			synctest.Test(t, func(t *testing.T) {
				reloads := make(chan struct{}, 100)
				go watchConfig(t.Context(), ".", Stat("."), nil, func() { reloads <- struct{}{} })
				expect.Equal(t, c.change(), nil)
				time.Sleep(2*time.Second + time.Millisecond)
				expect.Equal(t, len(reloads), c.soon)
				expect.Equal(t, c.twoSecondsLater(), nil)
				time.Sleep(10 * time.Second)
				expect.Equal(t, len(reloads), c.inAll)
			})
		})
	}
}

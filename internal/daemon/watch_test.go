package daemon

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/test/expect"
)

func write(name, text string) error { return os.WriteFile(name, []byte(text), 0o600) }

func writing(name, text string) func() error { return func() error { return write(name, text) } }

func renaming(from, to string) func() error { return func() error { return os.Rename(from, to) } }

func nothing() error { return nil }

// inFolder runs a test on a fake clock, in a folder with a.yaml and b.yaml.
func inFolder(t *testing.T, test func(*testing.T)) {
	t.Chdir(t.TempDir())
	expect.Equal(t, errors.Join(write("a.yaml", "aaa"), write("b.yaml", "bbb")), nil)
	synctest.Test(t, test)
}

// startWatch counts the reloads. One fails if a.yaml is empty.
func startWatch(t *testing.T, path string, signals <-chan os.Signal) (reloads *atomic.Int64) {
	reloads = new(atomic.Int64)
	go watchConfig(t.Context(), path, Stat(path), signals, func() bool {
		reloads.Add(1)
		text, _ := os.ReadFile("a.yaml")
		return len(text) > 0
	})
	return reloads
}

type watchCase struct {
	change, twoSecondsLater func() error
	soon, inAll             int64 // reloads
}

func (c watchCase) run(t *testing.T, path string) {
	inFolder(t, func(t *testing.T) {
		reloads := startWatch(t, path, nil)
		expect.Equal(t, c.change(), nil)
		time.Sleep(2*time.Second + time.Millisecond)
		expect.Equal(t, reloads.Load(), c.soon)
		expect.Equal(t, c.twoSecondsLater(), nil)
		time.Sleep(10 * time.Second)
		expect.Equal(t, reloads.Load(), c.inAll)
	})
}

func TestWatchOfAFileAloneOrInAFolder(t *testing.T) {
	for name, c := range map[string]watchCase{
		"changed": {writing("a.yaml", "longer"), nothing, 1, 1},
		"shorter": {writing("a.yaml", "a"), nothing, 0, 1},
		"removed": {func() error { return os.Remove("a.yaml") }, nothing, 0, 1},
		"away":    {renaming("a.yaml", "a.yaml~"), renaming("a.yaml~", "a.yaml"), 0, 0},
		"cut":     {writing("a.yaml", ""), writing("a.yaml", "whole"), 0, 1},
		"half":    {writing("a.yaml", "wh"), writing("a.yaml", "whole"), 0, 1},
	} {
		t.Run(name+" alone", func(t *testing.T) { c.run(t, "a.yaml") })
		t.Run(name+" in a folder", func(t *testing.T) { c.run(t, ".") })
	}
}

func TestWatchOfAFolder(t *testing.T) {
	for name, c := range map[string]watchCase{
		"added":  {writing("c.yml", "c"), nothing, 1, 1},
		"chmod":  {func() error { return os.Chmod("a.yaml", 0o644) }, nothing, 1, 1},
		"broken": {func() error { return os.Symlink("nowhere", "c.yaml") }, writing("nowhere", "c"), 1, 2},
		"litter": {func() error { return errors.Join(write(".a.yaml.swp", "x"), os.Symlink("me@host", ".#a.yaml")) }, nothing, 0, 0},
	} {
		t.Run(name, func(t *testing.T) { c.run(t, ".") })
	}
}

func TestGraceIsMeasuredAgainstTheRunningConfigAndNotARefusedOne(t *testing.T) {
	inFolder(t, func(t *testing.T) {
		reloads := startWatch(t, "a.yaml", nil)
		expect.Equal(t, write("a.yaml", ""), nil)
		time.Sleep(10*time.Second + time.Millisecond)
		expect.Equal(t, reloads.Load(), 1)

		expect.Equal(t, write("a.yaml", "a"), nil)
		time.Sleep(shrinkGrace)
		expect.Equal(t, reloads.Load(), 1)
		time.Sleep(watchInterval)
		expect.Equal(t, reloads.Load(), 2)
	})
}

func TestSignalReloadsAShorterFileAtOnceAndOnlyOnce(t *testing.T) {
	inFolder(t, func(t *testing.T) {
		signals := make(chan os.Signal)
		reloads := startWatch(t, "a.yaml", signals)
		expect.Equal(t, write("a.yaml", "a"), nil)
		signals <- syscall.SIGHUP
		synctest.Wait()
		expect.Equal(t, reloads.Load(), 1)
		time.Sleep(10 * time.Second)
		expect.Equal(t, reloads.Load(), 1)
	})
}

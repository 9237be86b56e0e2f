package daemon

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"time"

	"amqp-supervisor/internal/config"
)

const (
	watchInterval = 500 * time.Millisecond
	// Half a file, or a folder without one of its files, can be a valid config with fewer queues. So
	// a file that has gone or shrunk gets this long to come back before its queues are stopped.
	shrinkGrace = 3 * time.Second
)

// FileState tells whether a file or folder has changed. Unlike a watch by inotify, it follows the
// symlink swap of a mounted ConfigMap, an editor's rename and a file that is briefly gone.
type FileState struct {
	info    os.FileInfo
	members map[string]os.FileInfo // of a folder; nil for one that cannot be reached
}

// Stat takes the state of the file or folder at path, which may be missing.
func Stat(path string) FileState {
	info, _ := os.Stat(path)
	state := FileState{info: info}
	if state.isFolder() {
		names, _ := config.FilesIn(path) // the reload names the cause
		state.members = make(map[string]os.FileInfo, len(names))
		for _, name := range names {
			state.members[name], _ = os.Stat(filepath.Join(path, name))
		}
	}
	return state
}

func (a FileState) isFolder() bool { return a.info != nil && a.info.IsDir() }

func (a FileState) equal(b FileState) bool {
	switch {
	case a.isFolder() || b.isFolder():
		return a.isFolder() == b.isFolder() && maps.EqualFunc(a.members, b.members, func(x, y os.FileInfo) bool {
			return unchanged(x, y) && (x == nil || x.Mode() == y.Mode()) // chmod may have mended it
		})
	case a.info != nil && b.info != nil && !a.info.Mode().IsRegular():
		return true // a pipe cannot be read twice
	default:
		return unchanged(a.info, b.info)
	}
}

func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// quietTime is how long this state must stay the same before it replaces the running config.
func (a FileState) quietTime(running FileState) time.Duration {
	if a.hasShrunkFrom(running) {
		return shrinkGrace
	}
	return watchInterval
}

// hasShrunkFrom reports whether any file of the earlier state is gone or shorter.
func (a FileState) hasShrunkFrom(earlier FileState) bool {
	if !earlier.isFolder() {
		return a.isFolder() || isGoneOrShorter(earlier.info, a.info)
	}
	for name, was := range earlier.members {
		if isGoneOrShorter(was, a.members[name]) {
			return true
		}
	}
	return false
}

func isGoneOrShorter(was, is os.FileInfo) bool {
	return was != nil && (is == nil || is.Size() < was.Size())
}

func (d *daemon) watch(ctx context.Context, loaded FileState) {
	watchConfig(ctx, d.Path, loaded, d.Reload, func() bool {
		d.reload()
		return d.status.Load().Error == ""
	})
}

// watchConfig reloads on a signal, and when the config has changed and then stayed the same for a
// while. reload reports whether the config was applied.
func watchConfig(ctx context.Context, path string, running FileState, signals <-chan os.Signal, reload func() bool) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	lastTried := running
	current := running
	var unchangedFor time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			current = Stat(path)
		case <-ticker.C:
			previous := current
			current = Stat(path)
			unchangedFor += watchInterval
			if !current.equal(previous) {
				unchangedFor = 0
			}
			if current.equal(lastTried) || unchangedFor < current.quietTime(running) {
				continue
			}
		}
		lastTried = current
		if reload() {
			running = current
		}
	}
}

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
	// A folder is still a valid config while one of its files is being replaced or written, so a
	// file that has gone or shrunk gets this long to come back before its queues are stopped.
	lossGrace = 3 * time.Second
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

// quietTime is how long this state must have stood still before it replaces the loaded one: half
// a file may be a valid config with half the queues.
func (a FileState) quietTime(loaded FileState) time.Duration {
	for name, was := range loaded.members {
		if is := a.members[name]; was != nil && (is == nil || is.Size() < was.Size()) {
			return lossGrace
		}
	}
	return watchInterval
}

func (d *daemon) watch(ctx context.Context, loaded FileState) {
	watchConfig(ctx, d.Path, loaded, d.Reload, d.reload)
}

// watchConfig reloads on a signal, and when the config has changed and then stood still.
func watchConfig(ctx context.Context, path string, loaded FileState, signals <-chan os.Signal, reload func()) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for seen, quiet := loaded, time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			seen = Stat(path)
		case <-ticker.C:
			before := seen
			seen, quiet = Stat(path), quiet+watchInterval
			if !seen.equal(before) {
				quiet = 0
			}
			if seen.equal(loaded) || quiet < seen.quietTime(loaded) {
				continue
			}
		}
		loaded = seen
		reload()
	}
}

package daemon

import (
	"context"
	"os"
	"time"
)

const watchInterval = 500 * time.Millisecond

// FileState tells whether a file has changed. Unlike a watch by inotify, it follows the
// symlink swap of a mounted ConfigMap, an editor's rename and a file that is briefly gone.
type FileState struct{ info os.FileInfo }

// Stat takes the state of the file at path, which may be missing.
func Stat(path string) FileState {
	info, _ := os.Stat(path)
	return FileState{info}
}

func (a FileState) equal(b FileState) bool {
	if a.info == nil || b.info == nil {
		return a.info == b.info
	}
	if !a.info.Mode().IsRegular() {
		return true // a pipe cannot be read twice
	}
	return os.SameFile(a.info, b.info) && a.info.Size() == b.info.Size() && a.info.ModTime().Equal(b.info.ModTime())
}

// watch reloads on a signal, and when the file has changed and then stood still: half a
// file may be a valid config with half the queues.
func (d *daemon) watch(ctx context.Context, loaded FileState) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for seen := loaded; ; {
		select {
		case <-ctx.Done():
			return
		case <-d.Reload:
			seen = Stat(d.Path)
		case <-ticker.C:
			before := seen
			if seen = Stat(d.Path); seen.equal(loaded) || !seen.equal(before) {
				continue
			}
		}
		loaded = seen
		d.reload()
	}
}

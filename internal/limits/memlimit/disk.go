package memlimit

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

const (
	// Linux's numbers for the file systems that keep their files in memory.
	tmpfs = 0x01021994
	ramfs = 0x858458f6
	// Parking leaves a tenth of a disk free, or this much of a large one.
	maxLeftFree = 2 << 30
)

// parkingFolder is TMPDIR. Without that it is /tmp, or /var/tmp on a system that keeps /tmp in memory.
func parkingFolder() string {
	var disk syscall.Statfs_t
	if os.Getenv("TMPDIR") == "" && syscall.Statfs(os.TempDir(), &disk) == nil && isInMemory(&disk) {
		return "/var/tmp"
	}
	return os.TempDir()
}

func isInMemory(disk *syscall.Statfs_t) bool {
	kind := uint32(disk.Type)
	return kind == tmpfs || kind == ramfs
}

// newTempFile is for size bytes. It has no name, so nothing is left of it however the process ends.
func newTempFile(folder string, size int) (*os.File, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(folder, &disk); err != nil {
		return nil, fmt.Errorf("%s: %w", folder, err)
	}
	if isInMemory(&disk) {
		return nil, fmt.Errorf("%s is a tmpfs, whose files take memory too", folder)
	}
	free := int(disk.Bavail) * int(disk.Bsize)
	total := int(disk.Blocks) * int(disk.Bsize)
	if leftFree := min(total/10, maxLeftFree); free-size < leftFree {
		return nil, fmt.Errorf("the disk of %s is nearly full: it has %s free, and parking leaves %s", folder, formatBytes(free), formatBytes(leftFree))
	}
	file, err := os.CreateTemp(folder, "supervisor-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

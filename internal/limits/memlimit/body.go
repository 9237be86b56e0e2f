package memlimit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

var (
	errFreed     = errors.New("the body has been given up")
	errNotStored = errors.New("the body is too large for memory_limit, and could not be parked in a file")
)

// Body is a message's body, in memory or parked. It is safe for concurrent use.
type Body struct {
	share *Share
	size  int

	mu      sync.Mutex
	data    []byte   // if it is in memory
	file    *os.File // if it is parked
	view    []byte   // of the file, once View has mapped it
	written int
	err     error // if it is neither
}

// newBody runs on a connection's reader, which serves many queues. So it parks a body rather than wait for memory.
func (s *Share) newBody(size int) *Body {
	body := &Body{share: s, size: size}
	if s.tryCharge(size) {
		body.data = make([]byte, 0, size)
	} else if err := body.park(); err != nil {
		body.keepAnyway(err)
	}
	return body
}

func (b *Body) park() (err error) {
	budget := b.share.budget
	if !budget.counts.TakeFile() {
		return errors.New("too few file descriptors are left")
	}
	if b.file, err = newTempFile(budget.folder, b.size); err != nil {
		budget.counts.ReleaseFile()
		return err
	}
	budget.parked.Add(int64(b.size))
	return nil
}

// keepAnyway puts a body that cannot be parked in memory, although there is no room for it. The exception is
// a body too large for any request: keeping it only protects it from a delivery limit, which is not worth running out of memory.
func (b *Body) keepAnyway(cause error) {
	budget := b.share.budget
	budget.parkLogs.Do(func() { budget.warnCannotPark(cause) })
	defer b.closeFile()
	if b.size > budget.Largest() && b.size+budget.counts.Buffered() > budget.counts.Memory() {
		b.err = errNotStored
		return
	}
	data := make([]byte, b.written, b.size)
	if b.written > 0 {
		if _, err := b.file.ReadAt(data, 0); err != nil {
			b.err = err
			return
		}
	}
	b.share.Charge(b.size)
	b.data = data
}

func (b *Budget) warnCannotPark(cause error) {
	b.log.Warn("cannot park messages in a temporary file, so a burst of large ones may pass memory_limit; "+
		"set TMPDIR to a folder on disk that may be written and has room", "error", cause)
}

func (b *Body) closeFile() {
	if b.view != nil {
		_ = syscall.Munmap(b.view) // fails only for what is not mapped
		b.view = nil
	}
	if b.file != nil {
		b.file.Close()
		b.file = nil
		b.share.budget.counts.ReleaseFile()
		b.share.budget.parked.Add(int64(-b.size))
	}
}

// Write takes the next part. It never fails, since the connection has to be read on.
func (b *Body) Write(part []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.file != nil {
		if _, err := b.file.Write(part); err != nil {
			b.keepAnyway(err)
		}
	}
	if b.data != nil {
		b.data = append(b.data, part...)
	}
	b.written += len(part)
	return len(part), nil
}

// Size is in bytes.
func (b *Body) Size() int { return b.size }

// InMemory returns the body, or nil if it has to be loaded.
func (b *Body) InMemory() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data
}

// Reader reads the body without loading it. It is empty if the body is not stored.
func (b *Body) Reader() io.Reader {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.file == nil {
		return bytes.NewReader(b.data)
	}
	return io.NewSectionReader(b.file, 0, int64(b.size))
}

// Load returns the body. The caller has a permit for the memory of one that is parked.
func (b *Body) Load() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.file == nil {
		return b.data, b.err
	}
	data := make([]byte, b.size)
	if _, err := b.file.ReadAt(data, 0); err != nil {
		return nil, fmt.Errorf("reading a parked body: %w", err)
	}
	return data, nil
}

// Map calls use with the body, which is valid until use returns. A parked body is mapped, and the kernel can take
// its pages back at any time. So this needs no permit, and works for a body that is too large to get one.
func (b *Body) Map(use func([]byte) error) error {
	data, mapped, err := b.mapFile()
	if err != nil {
		return err
	}
	if mapped {
		defer syscall.Munmap(data) //nolint:errcheck // fails only for what is not mapped
	}
	return use(data)
}

func (b *Body) mapFile() (data []byte, mapped bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.file == nil {
		return b.data, false, b.err
	}
	data, err = syscall.Mmap(int(b.file.Fd()), 0, b.size, syscall.PROT_READ, syscall.MAP_SHARED)
	return data, err == nil, err
}

// View is Map for one goroutine that uses the body for longer. It must not touch the result after Free.
func (b *Body) View() ([]byte, error) {
	data, mapped, err := b.mapFile()
	if mapped {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.view = data
	}
	return data, err
}

// Evict takes the pages of a view out of the process's memory. They come back when they are read.
func (b *Body) Evict() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.view != nil {
		_ = unix.Madvise(b.view, unix.MADV_DONTNEED) // the kernel can take them back anyway
	}
}

// IsStored is false for a body that was too large to keep, and could not be parked.
func (b *Body) IsStored() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err == nil
}

// Free gives the memory or the file up, and may be called again.
func (b *Body) Free() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data != nil {
		b.share.discard(b.size)
	}
	b.closeFile()
	b.data = nil
	b.err = errFreed
}

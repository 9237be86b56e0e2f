package pool

import (
	"io"
	"sync"
)

// Past this many bytes, gathering more would save little.
const mostGathered = 64 << 10

// gatherer can join several writes into one. The client library writes each message by itself,
// which costs a system call here, and a read at the broker.
type gatherer struct {
	to io.WriteCloser

	mu       sync.Mutex
	holders  int
	gathered []byte
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holders > 0 && len(g.gathered)+len(p) <= mostGathered {
		g.gathered = append(g.gathered, p...)
		return len(p), nil
	}
	if err := g.flush(); err != nil {
		return 0, err
	}
	return g.to.Write(p)
}

// during gathers what is written until write returns.
func (g *gatherer) during(write func()) {
	g.mu.Lock()
	g.holders++
	g.mu.Unlock()

	write()

	g.mu.Lock()
	defer g.mu.Unlock()
	g.holders--
	if g.flush() != nil {
		g.to.Close() // the library has been told that these writes went well
	}
}

func (g *gatherer) flush() error {
	if len(g.gathered) == 0 {
		return nil
	}
	_, err := g.to.Write(g.gathered)
	g.gathered = g.gathered[:0]
	return err
}

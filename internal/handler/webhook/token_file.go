package webhook

import (
	"sync"
	"time"

	"amqp-supervisor/internal/config"
)

// A file's size and time do not show every change, so it is simply read again, but no more often than this.
const rereadAfter = 10 * time.Millisecond

// tokenFile is handler.bearer_token_file.
type tokenFile struct {
	path string

	mu     sync.Mutex
	readAt time.Time
	token  config.Secret
	err    error
}

func (f *tokenFile) get() (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) >= rereadAfter {
		f.token, f.err = config.ReadBearerToken(f.path)
		f.readAt = time.Now()
	}
	return f.token.Reveal(), f.err
}

package memlimit

import (
	"log/slog"
	"math"
	"runtime/debug"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"

	"amqp-supervisor/internal/descriptors"
)

// The program's own code is resident too, and Go does not count it.
const codeSize = 16 << 20

// OfProcess takes the configured limit or, if that is 0, the container's, and sets Go's soft limit
// below it. It returns nil where there is neither.
func OfProcess(limit int, files *descriptors.Budget, log *slog.Logger) *Budget {
	if limit == 0 {
		container, err := cgroup.FromCgroup()
		if err != nil {
			log.Debug("no memory limit is known", "error", err)
			return nil
		}
		limit = int(min(container, math.MaxInt))
	}
	// A lower GOMEMLIMIT stands.
	soft := max(limit-codeSize, baseCost) / 8 * 7
	debug.SetMemoryLimit(min(int64(soft), debug.SetMemoryLimit(-1)))
	b := New(limit, files, log)
	if file, err := newTempFile(); err != nil {
		b.warnCannotPark(err)
	} else {
		file.Close()
	}
	return b
}

package memlimit

import (
	"log/slog"
	"math"
	"runtime/debug"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"

	"amqp-supervisor/internal/limits"
)

// The program's own code is resident too, and Go does not count it.
const codeSize = 16 << 20

// InForce is the configured limit or, if that is 0, the container's. It is 0 where there is neither.
func InForce(limit int) int {
	if limit != 0 {
		return limit
	}
	container, err := cgroup.FromCgroup()
	if err != nil {
		return 0
	}
	return int(min(container, math.MaxInt))
}

// OfProcess returns the budget for the limit in force, or nil, and sets Go's soft limit below it.
func OfProcess(configured int, counts *limits.Budget, log *slog.Logger) *Budget {
	limit := InForce(configured)
	if limit == 0 {
		return nil
	}
	// A lower GOMEMLIMIT stands.
	soft := max(limit-codeSize, baseCost) / 8 * 7
	debug.SetMemoryLimit(min(int64(soft), debug.SetMemoryLimit(-1)))
	b := New(limit, counts, log)
	if file, err := newTempFile(b.folder, 0); err != nil {
		b.warnCannotPark(err)
	} else {
		file.Close()
	}
	return b
}

package adopt

import (
	"fmt"
	"hash/crc32"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"amqp-supervisor/internal/config"
)

var waitQueueName = regexp.MustCompile(`^(.+)\.retry\.\d+(ms|s|m|h)(\.high)?$`)

// longestPrefix leaves room for any delay that the config may be given later.
const longestPrefix = config.MaxNameLength - len(".retry.31535999999ms.high")

func (q *queue) isOurWaitQueue() bool {
	return waitQueueName.MatchString(q.Name) && q.Arguments["x-message-ttl"] != nil &&
		string(q.Arguments["x-dead-letter-exchange"]) == `""` && q.Arguments["x-dead-letter-routing-key"] != nil
}

// isOurDeadQueue goes by arguments that nobody else would choose. A classic one of format 1 has
// none, but always has wait queues beside it.
func (q *queue) isOurDeadQueue() bool {
	prefix, isNamedSo := strings.CutSuffix(q.Name, ".dead")
	if !isNamedSo || q.deadLettersOf != nil {
		return false
	}
	limit, _ := q.Arguments["x-delivery-limit"].Int()
	isOurQuorum := limit == math.MaxInt32
	isOurClassic := q.Type == config.TypeClassic && !q.IsBounded() && q.Arguments["x-overflow"].Text() == "reject-publish"
	return isOurQuorum || isOurClassic || slices.ContainsFunc(q.vhost.sides[prefix], (*queue).isOurWaitQueue)
}

func (q *queue) isOurRoster() bool { return strings.HasSuffix(q.Name, config.RosterSuffix) }

// isOurGroupQueue goes by a pair of names, of which one has arguments that nobody else would choose.
func (q *queue) isOurGroupQueue() bool {
	prefix := strings.TrimSuffix(strings.TrimSuffix(q.Name, config.WorkSuffix), config.PositionSuffix)
	position := q.vhost.byName[prefix+config.PositionSuffix]
	if prefix == q.Name || position == nil || q.vhost.byName[prefix+config.WorkSuffix] == nil {
		return false
	}
	limit, _ := position.Arguments["x-delivery-limit"].Int()
	return limit == math.MaxInt32
}

// isOurDueQueue goes by its name, and by arguments that nobody else would choose.
func (q *queue) isOurDueQueue() bool {
	limit, _ := q.Arguments["x-delivery-limit"].Int()
	return strings.HasPrefix(q.Name, config.DuePrefix) && limit == math.MaxInt32 && q.Arguments["x-overflow"].Text() == "reject-publish"
}

// noteAsSide files a queue that has the name of a wait or dead queue under its prefix.
func (q *queue) noteAsSide() {
	v := q.vhost
	prefix, isSide := strings.CutSuffix(q.Name, ".dead")
	if named := waitQueueName.FindStringSubmatch(q.Name); named != nil {
		prefix = named[1]
		isSide = true
	}
	if isSide {
		v.sides[prefix] = append(v.sides[prefix], q)
	}
	if q.isOurWaitQueue() {
		v.prefixInUse[q.Arguments["x-dead-letter-routing-key"].Text()] = prefix
	}
}

// claimSidePrefix finds a prefix whose wait and dead queues have room in a name and are nobody else's.
func (q *queue) claimSidePrefix(needsDeadQueue bool) string {
	v := q.vhost
	isForeign := func(side *queue) bool {
		if strings.HasSuffix(side.Name, ".dead") {
			return needsDeadQueue && !side.isOurDeadQueue()
		}
		return !side.isOurWaitQueue() || side.Arguments["x-dead-letter-routing-key"].Text() != q.Name
	}
	isFree := func(prefix string) bool {
		return fitsConfig(prefix) && len(prefix) <= longestPrefix && !strings.HasPrefix(prefix+".", "amq.") &&
			!v.claimed[prefix] && !slices.ContainsFunc(v.sides[prefix], isForeign)
	}
	prefix := v.prefixInUse[q.Name]
	for try := 0; !isFree(prefix); try++ {
		prefix = q.sidePrefixChoice(try)
	}
	v.claimed[prefix] = true
	return prefix
}

func (q *queue) sidePrefixChoice(try int) string {
	switch try {
	case 0:
		return q.Name
	case 1:
		return q.Name + "-supervisor"
	default:
		suffix := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(q.Name+strconv.Itoa(try))))
		return strings.ToValidUTF8(q.Name[:min(len(q.Name), longestPrefix-len(suffix))], "") + suffix
	}
}

package pool

import (
	"log/slog"
	"strings"
	"testing"
	"unicode/utf8"

	"amqp-supervisor/internal/config"
)

func TestTagsAreUniqueAndFitWhateverTheirNames(t *testing.T) {
	seen := map[string]bool{}
	for _, prefix := range []string{"p", "p", strings.Repeat("é", 127)} {
		p := newPool(new(Group), config.Broker{TagPrefix: prefix}, slog.New(slog.DiscardHandler))
		for length := range 128 {
			tag := p.NewTag(strings.Repeat("é", length))
			if seen[tag] || len(tag) > 255 || !utf8.ValidString(tag) || tag[0] != prefix[0] {
				t.Fatalf("bad tag %q", tag)
			}
			seen[tag] = true
		}
		p.close()
	}
}

package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBearerTokenFileMustHoldOneTokenAndBeTheOnlyLogin(t *testing.T) {
	for _, c := range []struct{ text, keys, problem string }{
		{text: "\uFEFFs3cret\r\n"},
		{text: "\n", problem: "is empty"},
		{text: "Bearer s3cret", problem: "has a space"},
		{text: "s3cret\nX-Other:1", problem: "a second line"},
		{text: strings.Repeat("s3cret", 3000), problem: "larger than 16 KiB"},
		{text: "s3cret", keys: "headers: {authorization: x}", problem: "keep one"},
		{text: "s3cret", keys: "oauth2: {token_url: 'http://t', client_id: a, client_secret: b}", problem: "keep one"},
	} {
		file := filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(file, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Parse([]byte("queues: [{name: q, handler: {url: 'http://h', bearer_token_file: "+file+", "+c.keys+"}}]"), nil)
		if (err == nil) != (c.problem == "") || err != nil && (!strings.Contains(err.Error(), c.problem) || strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%.20q with %s: got %v, want %q", c.text, c.keys, err, c.problem)
		}
	}
}

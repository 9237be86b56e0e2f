package main

import "testing"

func TestCheckShowsNestedArguments(t *testing.T) {
	inTempDir(t)
	writeFile(t, "app.yaml", sharedHandler+"queues: [{name: q, arguments: {a: {b: [{c: d}]}}}]")
	supervisor("check -c app.yaml").expectSuccess(t, `queue q {"a":{"b":[{"c":"d"}]}`)
}

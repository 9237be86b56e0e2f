package config

import (
	"bytes"
	"fmt"
)

// Meter is told of the memory that loading is about to take, in bytes. Its error ends the load.
type Meter func(bytes int) error

func unmetered(int) error { return nil }

// The most memory that loading takes, in bytes. Each was measured with the text that is worst for it.
const (
	costPerByte      = 4
	costPerNode      = 200 // of the YAML library's tree
	costPerValue     = 150 // with aliases resolved
	costPerMapping   = 400
	costPerOrigin    = 150 // of a value in a folder
	costPerQueue     = 2 << 10
	costPerInherited = 48 // a value of defaults, for each queue
)

// costOfParsing is an estimate in advance, since the YAML library cannot be stopped halfway. Each node
// needs one of the marks, so their count bounds the nodes.
func costOfParsing(text []byte) int {
	nodes := 0
	for _, mark := range []string{"\n", "\r", ",", ":", "[", "{", "- ", "?"} {
		nodes += bytes.Count(text, []byte(mark))
	}
	return costPerByte*len(text) + costPerNode*nodes
}

// meterQueues counts what the queues take from defaults, which multiplies a file as aliases do.
func meterQueues(file document, meter Meter) error {
	queues, _ := file["queues"].([]any)
	each := countValues(file["defaults"])
	if len(queues)*each > maxValues {
		return fmt.Errorf("defaults: its %d values, for each of %d queues, are more than %d in all; "+
			"keep in defaults only what all queues need", each, len(queues), maxValues)
	}
	return meter(len(queues) * (costPerQueue + each*costPerInherited))
}

func countValues(node any) int {
	count := 1
	switch node := node.(type) {
	case document:
		for _, value := range node {
			count += countValues(value)
		}
	case []any:
		for _, item := range node {
			count += countValues(item)
		}
	}
	return count
}

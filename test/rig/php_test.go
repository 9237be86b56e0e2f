package rig

import (
	"net"
	"testing"
)

func TestPHPLeavesNoWorkerBehindAKilledMaster(t *testing.T) {
	var php *PHP
	listening := func() bool {
		conn, err := net.Dial("tcp", php.Addr)
		if err == nil {
			conn.Close()
		}
		return err == nil
	}
	started := t.Run("pool", func(t *testing.T) {
		php = StartPHP(t, PHPOptions{})
		php.Kill()
		if !listening() {
			t.Fatal("the workers do not hold the port")
		}
	})
	if started {
		Await(t, "the workers to end", func() bool { return !listening() })
	}
}

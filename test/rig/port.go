package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"
)

var usedPorts sync.Map

// FreePort is below the ephemeral range, so no outgoing connection takes it during a restart.
func FreePort() int {
	for {
		port := 10000 + rand.IntN(22000)
		if _, used := usedPorts.LoadOrStore(port, true); !used && bindable(port) {
			return port
		}
	}
}

// bindable does not listen: a child forked meanwhile would keep the port taken until its exec.
func bindable(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		panic(err)
	}
	defer func() { _ = syscall.Close(socket) }()
	syscall.CloseOnExec(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// Listen waits for the address, since a forked child may still hold the listener that had it before.
func Listen(t testing.TB, addr string) (listener net.Listener) {
	t.Helper()
	var err error
	Poll(Patience, func() bool {
		listener, err = net.Listen("tcp", addr)
		return err == nil
	})
	Check(t, err)
	return listener
}

// Loopback is the address of a local port.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

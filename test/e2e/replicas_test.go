package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"amqp-supervisor/internal/httpapi"
	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

var withToken = []string{"SUPERVISOR_ADMIN_TOKEN=" + rig.AdminToken, "NO_PROXY=*"}

func TestCommandsReachEveryAddressOfAName(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	dns := rig.Must(rig.StartDNS())(t)
	defer dns.Close()
	cli := dns.Build(t)

	t.Run("of daemons", func(t *testing.T) {
		port := strconv.Itoa(rig.FreePort())
		var replicas []*rig.Daemon
		for _, ip := range []string{"127.0.0.2", "127.0.0.3"} {
			replicas = append(replicas, suite.Binary.StartAt(t, net.JoinHostPort(ip, port), rig.WriteConfig(t, s.config(""))).AwaitOK())
		}
		dns.Set("replicas.test", "127.0.0.3", "127.0.0.2")
		out, status := cli.Run(t, withToken, "pause", s.q, "--local", "--all", "--addr", "replicas.test:"+port)
		equal(t, out, status, 0)
		for _, d := range replicas {
			contains(t, out, d.URL+": "+s.q+" is paused in this one process")
			d.AwaitState(s.q, health.Paused)
		}

		dns.Set("replicas.test", "127.0.0.1", "127.0.0.2", "127.0.0.3")
		out, status = cli.Run(t, withToken, "resume", s.q, "--all", "--addr", "unknown.test", "--addr", "replicas.test:"+port)
		equal(t, out, status, 1)
		contains(t, out, "2 of 4 replicas failed", "http://unknown.test: lookup", "http://127.0.0.1:"+port+": cannot reach")
		for _, d := range replicas {
			d.AwaitState(s.q, health.Idle)
		}
	})

	t.Run("behind TLS", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			t.Skip("SSL_CERT_FILE is heeded only on Linux")
		}
		authority := rig.NewCertificate(t, "authority", nil)
		settings := &tls.Config{Certificates: []tls.Certificate{rig.NewCertificate(t, "tls.test", authority).Certificate}}
		dns.Set("tls.test", "127.0.0.2", "127.0.0.3")
		pods, port := rig.NewPods(t, settings, "127.0.0.2", "127.0.0.3")
		for _, pod := range pods {
			pod.Answer(func(r *rig.Request) int {
				fmt.Fprint(r.Writer, `{"status": "ok"}`)
				return 0
			})
		}
		out, status := cli.Run(t, []string{"SSL_CERT_FILE=" + authority.CertFile}, "status", "--all", "--addr", "https://tls.test:"+port)
		equal(t, out, status, 0)
		for _, pod := range pods {
			contains(t, out, "replica https://"+pod.Addr+"\nstatus: ok")
			request := pod.AwaitRequests(1)[0]
			equal(t, "Host and server name", request.Host+" "+request.TLS.ServerName, "tls.test:"+port+" tls.test")
		}
	})
}

func TestReplicaThatHangsHoldsUpNoOther(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	d, hung := s.start(""), rig.NewHandler(t)
	hung.Stall()
	command := rig.Must(rig.Spawn(suite.Binary.Command(withToken, "pause", s.q, "--addr", hung.URL(), "--addr", d.URL)))(t)
	d.AwaitState(s.q, health.Paused)
	equal(t, "the end of the request that hangs", hung.AwaitRequests(1)[0].Context().Err(), nil)
	equal(t, "exit status", command.Wait(), 1)
	contains(t, command.Output.String(), d.URL+": "+s.q+" is paused", "1 of 2 replicas failed", hung.URL()+": cannot reach", "deadline exceeded")
}

func TestStatusOfSeveralReplicasIsOneJSONValue(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	d, stranger := s.start(""), rig.NewHandler(t)
	stranger.Answer(func(r *rig.Request) int {
		http.Error(r.Writer, "<html>", http.StatusOK)
		return 0
	})
	var printed strings.Builder
	cmd := suite.Binary.Command(nil, "status", "--json", "--addr", d.URL, "--addr", "user:secret@"+stranger.Addr, "--addr", d.URL)
	cmd.Stdout = &printed
	command := rig.Must(rig.Spawn(cmd))(t)
	equal(t, "exit status", command.Wait(), 1)
	var replicas []struct {
		Replica, Error string
		Answer         *httpapi.Overview
	}
	rig.Check(t, json.Unmarshal([]byte(printed.String()), &replicas))
	equal(t, "replicas", len(replicas), 2)
	equal(t, "the first", replicas[0].Replica+" "+replicas[0].Answer.Queues[0].Name, d.URL+" "+s.q)
	contains(t, replicas[1].Error, "not the daemon's")
	contains(t, command.Output.String(), stranger.Addr)
	lacks(t, printed.String()+command.Output.String(), "secret")
}

package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/rig"
)

// atStandardPort gives a host on whose port 5672 the broker answers.
func (s *scene) atStandardPort() (host string) {
	host = rig.OwnLoopback()
	rig.Forward(s.T, rig.Listen(s.T, host+":5672"), s.proxy.Addr)
	return host
}

// countRequests serves a host's port 15672.
func (s *scene) countRequests(host string, handler http.Handler) *atomic.Int64 {
	var requests atomic.Int64
	rig.Serve(s.T, rig.Listen(s.T, host+":15672"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler.ServeHTTP(w, r)
	}))
	return &requests
}

func TestManagementAPIIsReadByDefault(t *testing.T) {
	t.Parallel()
	for name, brokerKeys := range map[string]func(*scene) string{
		"on the second node": func(s *scene) string {
			without, with := s.atStandardPort(), s.atStandardPort()
			s.countRequests(with, suite.Broker.ManagementProxy())
			return fmt.Sprintf("urls: ['amqp://%s', 'amqp://%s:5672']", without, with)
		},
		"with the broker's TLS": func(s *scene) string {
			host, ca := rig.OwnLoopback(), rig.NewCertificate(s.T, "ca", nil)
			server := &tls.Config{Certificates: []tls.Certificate{rig.NewCertificate(s.T, "rabbit.test", ca).Certificate}}
			rig.Forward(s.T, tls.NewListener(rig.Listen(s.T, host+":5671"), server), s.proxy.Addr)
			rig.Serve(s.T, tls.NewListener(rig.Listen(s.T, host+":15671"), server), suite.Broker.ManagementProxy())
			return fmt.Sprintf("urls: ['amqps://%s'], tls: {ca_file: %s, server_name: rabbit.test}", host, ca.CertFile)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(readsNoMessage)
			s.setPolicy(`{"message-ttl": 60000}`)
			config := "broker: {" + brokerKeys(s) + "}"
			out, status := s.check(config, "--connect")
			equal(t, out, status, 1)
			contains(t, out, "message-ttl: 60000")
			d := s.start(config)
			s.awaitRisk(d, s.q+".dead", "dead letters are dropped")
			equal(t, "policies_checked", d.Metric("supervisor_policies_checked"), 1)
		})
	}
}

func TestDefaultManagementAPIThatGivesNothingIsAsIfNone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys  string
		api   http.Handler
		asked bool
	}{
		"closed":   {"{}", nil, false},
		"refusing": {"{password: not-this-one}", suite.Broker.ManagementProxy(), true},
		"off":      {"{url: off}", suite.Broker.ManagementProxy(), false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.needsAQueue(readsNoMessage)
			host, requests := s.atStandardPort(), new(atomic.Int64)
			if c.api != nil {
				requests = s.countRequests(host, c.api)
			}
			config := fmt.Sprintf("broker: {urls: ['amqp://%s'], management: %s}", host, c.keys)
			out, status := s.check(config, "--connect")
			equal(t, out, status, 0)
			contains(t, out, "Policies were not checked")
			equal(t, "asked", requests.Load() > 0, c.asked)

			// Only a search by name finds this wait queue.
			s.Declare(s.q+".retry.1h", amqp.Table{"x-message-ttl": 3600000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.workQueue()})
			s.Send(s.q+".retry.1h", "waiting")
			d := s.start(config + "\n" + queue("retry: {delays: [1h], queue_type: classic}"))
			rig.Await(t, "the retry to be counted", func() bool { return d.Queue(s.q).Waiting != nil && *d.Queue(s.q).Waiting == 1 })
			_, metrics := d.Get("/metrics")
			lacks(t, metrics, "supervisor_policies_checked")
			lacks(t, d.Output.String(), "cannot read the management API", "not-this-one")
			equal(t, "the check", fmt.Sprint(d.Overview().Broker.Policies.Configured, d.Overview().Broker.Policies.Error), "false")
		})
	}
}

func TestDefaultManagementAPIIsFoundOnceTheBrokerIsUp(t *testing.T) {
	s := newScene(t)
	s.needsAQueue(readsNoMessage)
	host := s.atStandardPort()
	s.proxy.Refuse(true)
	d := s.launch("broker: {urls: ['amqp://" + host + "']}")
	d.AwaitLog("policies are not checked")
	s.countRequests(host, suite.Broker.ManagementProxy())
	s.proxy.Refuse(false)
	d.AwaitLog("policies are checked through")
}

// decodingNginx has a proxy_pass with a path, so nginx decodes %2F and merges slashes.
func decodingNginx(t *testing.T) (address string) {
	dir, addr := t.TempDir(), rig.Loopback(rig.FreePort())
	config := fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
		http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
		server { listen %s; location /rabbit/ { proxy_pass %s/; } } }`, addr, suite.Broker.ManagementURL())
	rig.Check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	nginx := rig.Must(rig.Spawn(exec.Command(rig.Must(rig.Tool("nginx"))(t), "-p", dir, "-c", "nginx.conf", "-e", "stderr")))(t)
	t.Cleanup(nginx.Kill)
	rig.Await(t, "nginx's port", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return "http://" + addr + "/rabbit"
}

func TestOnlyOurVirtualHostCountsBehindNginx(t *testing.T) {
	s := newScene(t).inOwnVHost()
	s.needsAQueue(readsNoMessage)
	api := decodingNginx(t)
	// The other virtual host has queues of the same names, a route, a limit and a policy that outranks ours.
	s.declareSource(nil)
	s.Declare(s.q+".kept", nil)
	s.Do(func(ch *amqp.Channel) error { return ch.QueueBind(s.q+".kept", "", "amq.fanout", false, nil) })
	suite.Broker.Manage(t, "PUT", "vhost-limits/"+s.vhost+"/max-queues", `{"value": 2}`)
	suite.Broker.Manage(t, "PUT", "policies/"+s.vhost+"/theirs", `{"pattern": "^`+s.q+`$", "priority": 9, "definition": {"overflow": "reject-publish"}}`)
	// Decoded, the second names the other virtual host, and the third an entry in it.
	for _, vhost := range []string{"/", "/" + s.vhost, s.vhost + "/theirs"} {
		if vhost != "/" {
			suite.Broker.Manage(t, "PUT", "vhosts/"+url.PathEscape(vhost), "{}")
		}
		suite.Broker.SetPolicy(t, vhost, "ours-"+s.q, "^"+s.q+"$", `{"message-ttl": 60000, "dead-letter-exchange": "amq.fanout"}`)
		config := fmt.Sprintf("broker: {urls: ['%s'], management: {url: '%s'}}\n", s.proxy.URL(), api) + queue("vhost: '"+vhost+"'")
		out, status := s.check(config, "--connect")
		equal(t, out, status, 1)
		contains(t, out, `policy "ours-`+s.q+`": with message-ttl: 60000`, "has no binding", "Policies were checked")
		lacks(t, out, "max-queues")
	}
}

func TestATokenIsABearerLoginForTheManagementAPI(t *testing.T) {
	t.Parallel()
	options := tokenBroker
	options.Management = true
	options.Config += "\nmanagement.disable_basic_auth = true"
	broker := rig.Must(rig.StartBroker(options))(t)
	t.Cleanup(broker.Close)
	s := newLoneScene(t)
	s.needsAQueue(readsNoMessage)
	password := token("app", time.Hour)
	out, status := s.check(fmt.Sprintf("broker: {urls: ['amqp://app@%s'], password: %s, management: {url: '%s'}}", broker.Addr, password, broker.ManagementURL()), "--connect")
	equal(t, out, status, 0)
	contains(t, out, "Policies were checked")
	lacks(t, out, strings.Split(password, ".")[2])
}

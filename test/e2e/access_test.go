package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/observe/health"
	"amqp-supervisor/test/rig"
)

func (s *scene) addUser(password, configure, write, read string) string {
	s.Helper()
	user := "user-of-" + s.q
	suite.Broker.AddUser(s.T, s.vhost, user, password, configure, write, read)
	return user
}

// as is the config's broker section for a user from addUser, whose password is "secret".
func as(user string) string {
	return "broker: {urls: ['<BROKER>'], username: " + user + ", password: secret}\n"
}

func TestLeastPermissionsAreEnough(t *testing.T) {
	s := newScene(t)
	config := boundQueue + "\ndefaults: {retry: {delays: [50ms], max_attempts: 2}, handler: {url: '<HANDLER>'}}"
	out, status := suite.Binary.Run(t, nil, "check", "--config", rig.WriteConfig(t, s.config(config)))
	equal(t, "check", status, 0)
	least := regexp.MustCompile(`configure +'(.*)'\n +write +'(.*)'\n +read +'(.*)'`).FindStringSubmatch(out)
	user := s.addUser("secret", least[1], least[2], least[3])
	s.handler.Always(500)
	d := s.start(strings.Replace(config, "50ms", "60ms", 1) + "\n" + as(user)) // they hold for another delay too

	// The broker would refuse a copy with another user's id.
	s.Route(s.q+".x", "order.1", amqp.Publishing{Body: []byte("m"), UserId: "guest"})
	s.AwaitDepth(s.q+".dead", 1)
	s.handler.Always(200)
	out, _ = d.CLI("dead", "replay", s.q)
	contains(t, out, "replayed 1 of 1")
	s.handler.AwaitAccepted("m")
	equal(t, "attempts", s.attempts("m"), "1 2 1")
	for _, r := range s.handler.Requests() {
		equal(t, "X-Amqp-User-Id", r.Header.Get("X-Amqp-User-Id"), "guest")
	}
}

func TestUserWhoMayNotDeclareIsToldWhatToDo(t *testing.T) {
	s := newScene(t)
	s.declareSource(nil)
	user := s.addUser("secret", "^$", "^$", "^"+s.q+"$")
	d := s.launch(queue("declare: false") + "broker: {urls: ['amqp://" + user + ":secret@" + s.proxy.Addr + "']}")
	lacks(t, d.AwaitState(s.q, health.Refused, "grant the permissions").Reason, user)
}

func TestPasswordFileIsReadAtEachDialAndShownNowhere(t *testing.T) {
	s := newScene(t)
	const password, wrong = `p#@/%$w0rd`, `wr#@/%$ong`
	user := s.addUser(password, ".*", ".*", ".*")
	file := filepath.Join(t.TempDir(), "password")
	rig.Check(t, os.WriteFile(file, []byte(wrong+"\n"), 0o600))
	d := s.launch("broker: {urls: ['amqp://nobody:in-url@" + s.proxy.Addr + "/?x=in-query'], username: " + user + ", password_file: " + file + "}\n" +
		queue("handler: {url: 'http://hook:in-hook@"+s.handler.Addr+"/?key=in-hook-query', headers: {X-Key: in-header}}") + "log: {level: debug}")
	d.AwaitState(s.q, health.Connecting, "username or password")
	_, refused := d.Get("/api/v1/queues")

	rig.Check(t, os.WriteFile(file, []byte(password+"\r\n"), 0o600))
	d.AwaitOK()
	s.handler.Answer(func(r *rig.Request) int {
		r.Writer.WriteHeader(400)
		fmt.Fprint(r.Writer, "cannot POST ", r.RequestURI, " with ", r.Header.Get("X-Key"))
		return 0
	})
	s.Send(s.q, "m")
	s.AwaitDepth(s.q+".dead", 1)
	letters, _ := d.CLI("dead", "list", s.q, "--json")
	contains(t, letters, "cannot POST")
	_, api := d.Get("/api/v1/queues")
	_, metrics := d.Get("/metrics")
	check, _ := suite.Binary.Run(t, nil, "check", "--connect", "--config", d.Path)
	lacks(t, refused+api+metrics+letters+check+d.Output.String(), "w0rd", "ong\"", wrong, "in-url", "in-query", "in-hook", "in-header", rig.AdminToken)
}

func TestTLSWithAClientCertificateThatIsRotated(t *testing.T) {
	t.Parallel()
	ca := rig.NewCertificate(t, "ca", nil)
	server, client := rig.NewCertificate(t, "rabbit.test", ca), rig.NewCertificate(t, "app", rig.NewCertificate(t, "stranger", nil))
	addr := rig.Loopback(rig.FreePort())
	broker := rig.Must(rig.StartBroker(rig.BrokerOptions{Management: true, Plugins: "rabbitmq_auth_mechanism_ssl", Config: strings.Join([]string{
		"listeners.ssl.1 = " + addr, "ssl_options.cacertfile = " + ca.CertFile, "ssl_options.certfile = " + server.CertFile,
		"ssl_options.keyfile = " + server.KeyFile, "ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert = true",
		"auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name",
	}, "\n")}))(t)
	t.Cleanup(broker.Close)
	broker.AddUser(t, "/", "app", "never-sent", ".*", ".*", ".*")
	s := newLoneScene(t)
	s.Client = rig.NewClient(t, broker.URL())
	section := func(name string) string {
		return fmt.Sprintf("broker: {urls: ['amqps://%s'], auth: external, tls: {ca_file: %s, cert_file: %s, key_file: %s, server_name: %s}}",
			addr, ca.CertFile, client.CertFile, client.KeyFile, name)
	}
	for url, cause := range map[string]string{
		"amqp://" + addr: "this port speaks TLS; write amqps://", "amqps://" + broker.Addr: "this port speaks AMQP without TLS",
	} {
		out, status := s.check("broker: {urls: ['"+url+"']}", "--connect")
		equal(t, "exit status", status, 1)
		contains(t, out, cause)
	}
	s.launch(section("impostor.test")).AwaitState(s.q, health.Connecting, "impostor.test")

	d := s.launch(section("rabbit.test"))
	d.AwaitState(s.q, health.Connecting, "cannot connect")
	client.RotateTo(t, rig.NewCertificate(t, "app", ca))
	d.AwaitOK()
	s.handler.Answer(failingOnce)
	s.requireAllDeliver([]string{s.q}, "")
	contains(t, rig.Must(broker.Run("rabbitmqctl", "list_connections", "user", "auth_mechanism"))(t), "app\tEXTERNAL")
}

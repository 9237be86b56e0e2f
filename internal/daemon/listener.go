package daemon

import (
	"net"

	"amqp-supervisor/internal/handler/transport/nonblock"
)

// quickListener gives the server connections that cost less CPU for each request, for the sake of publishing.
type quickListener struct{ net.Listener }

func (l quickListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	tcp, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		return conn, err
	}
	return quickConn{nonblock.Wrap(tcp), tcp}, nil
}

type quickConn struct {
	net.Conn
	tcp *net.TCPConn
}

// CloseWrite is how net/http lets a client read an answer before the connection is reset.
func (c quickConn) CloseWrite() error { return c.tcp.CloseWrite() }

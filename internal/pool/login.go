package pool

import (
	"time"

	"amqp-supervisor/internal/config"
)

const passwordPollInterval = 500 * time.Millisecond

// renewLogins hands a new password_file to the open connections. Where the password is a token,
// the broker refuses their calls once the old one has expired.
func (p *Pool) renewLogins() {
	ticker := time.NewTicker(passwordPollInterval)
	defer ticker.Stop()
	var previous config.Secret
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-ticker.C:
		}
		password, _ := config.ReadSecret(p.cfg.PasswordFile) // empty while the file cannot be read
		// Half a token would cost the connections, so the file must read the same twice.
		isSteady := password != "" && password == previous
		previous = password
		if !isSteady {
			continue
		}
		for _, conn := range p.openConns() {
			if conn.password == password || conn.renewing.Load() {
				continue
			}
			conn.renewing.Store(true)
			conn.password = password
			go conn.renewLogin(password)
		}
	}
}

// renewLogin falls back on a new connection, which logs in with the new password.
func (c *Conn) renewLogin(password config.Secret) {
	defer c.renewing.Store(false)
	err := c.call(nil, "connection.update-secret", callTimeout, func() error {
		return c.client.UpdateSecret(password.Reveal(), "password_file has changed")
	})
	if err != nil {
		if c.pool.connectionLogs.Allow() {
			c.pool.log.Warn("the broker did not take the new password on an open connection; connecting anew", "error", Describe(err))
		}
		c.Close()
	}
}

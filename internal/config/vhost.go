package config

import "slices"

// ID is the queue's name in commands, routes, health, logs and metrics: NAME, or NAME@VHOST
// outside the URLs' virtual host.
func (q *Queue) ID() string { return q.Qualify(q.Name) }

// Qualify writes the name of any queue in q's virtual host as ID would.
func (q *Queue) Qualify(name string) string {
	if q.Elsewhere {
		return name + "@" + q.VHost
	}
	return name
}

// VHosts lists the virtual hosts that have queues, in the order of their first ones.
func (c *Config) VHosts() []string {
	var all []string
	for i := range c.Queues {
		if !slices.Contains(all, c.Queues[i].VHost) {
			all = append(all, c.Queues[i].VHost)
		}
	}
	return all
}

// In is the config with only the queues of one virtual host.
func (c *Config) In(vhost string) *Config {
	part := *c
	part.Queues = nil
	for i := range c.Queues {
		if c.Queues[i].VHost == vhost {
			part.Queues = append(part.Queues, c.Queues[i])
		}
	}
	return &part
}

// Rehome places the queues as if the URLs named home. A reload needs it, since new URLs take
// effect only at a restart.
func (c *Config) Rehome(home string) error {
	r := &report{origins: c.origins}
	if r.placeQueues(c.Queues, home); len(r.problems) > 0 {
		return r.problems
	}
	return nil
}

// placeQueues gives each queue its virtual host, and checks the names within each.
func (r *report) placeQueues(queues []Queue, home string) {
	for i := range queues {
		q := &queues[i]
		if q.VHostIsDerived = q.VHostIsDerived || q.VHost == ""; q.VHostIsDerived {
			q.VHost = home
		} else {
			r.checkName(index("queues", i)+".vhost", q.VHost)
		}
		q.Elsewhere = q.VHost != home
	}
	r.validateQueueNames(queues)
}

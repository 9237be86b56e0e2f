package config

// ID is the queue's name in commands, routes, health, logs and metrics: NAME, or NAME@VHOST
// outside the URLs' virtual host. A stream that is listed for several groups has NAME:GROUP for its name.
func (q *Queue) ID() string {
	if q.Stream.IsShared {
		return q.Qualify(q.Name + ":" + q.Stream.Group)
	}
	return q.Qualify(q.Name)
}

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
	listed := map[string]bool{}
	for i := range c.Queues {
		vhost := c.Queues[i].VHost
		if !listed[vhost] {
			listed[vhost] = true
			all = append(all, vhost)
		}
	}
	return all
}

// QueuesByVHost groups the queues, in the config's order.
func (c *Config) QueuesByVHost() map[string][]*Queue {
	byVHost := map[string][]*Queue{}
	for i := range c.Queues {
		q := &c.Queues[i]
		byVHost[q.VHost] = append(byVHost[q.VHost], q)
	}
	return byVHost
}

// Rehome places the queues as if the URLs named home. A reload needs it, since new URLs take
// effect only at a restart.
func (c *Config) Rehome(home string) error {
	r := &report{origins: c.origins}
	r.placeQueues(c.Queues, home)
	r.placeTargets(c.Publish, home)
	r.validateDelayQueues(c)
	if len(r.problems) > 0 {
		return r.problems
	}
	return nil
}

// place gives the virtual host of a queue or target. One that the file does not name follows home.
func (r *report) place(path, vhost string, wasDerived bool, home string) (_ string, isDerived, isElsewhere bool) {
	if vhost == "" || wasDerived {
		return home, true, false
	}
	r.checkName(path+".vhost", vhost)
	return vhost, false, vhost != home
}

// placeQueues gives each queue its virtual host, and checks the names within each.
func (r *report) placeQueues(queues []Queue, home string) {
	for i := range queues {
		q := &queues[i]
		q.VHost, q.VHostIsDerived, q.Elsewhere = r.place(index("queues", i), q.VHost, q.VHostIsDerived, home)
	}
	markSharedStreams(queues)
	r.validateSharedStreams(queues)
	r.validateQueueNames(queues)
}

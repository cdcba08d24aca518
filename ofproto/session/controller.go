package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

const (
	defaultProbe     = 5 * time.Second
	defaultQueueSize = 100
)

// controller is a configured target, or the management socket.
type controller struct {
	bridge *Bridge
	target stream.Target
	remote *stream.Remote

	config   ControllerConfig
	retired  bool // the remote is about to be closed
	admitted int  // connections that have sent more than greetings

	// These follow from the others, and are read without the lock.
	isPrimary atomic.Bool
	probe     atomic.Int64
}

func (c *controller) set(config ControllerConfig, retired bool) {
	c.config, c.retired = config, retired
	c.isPrimary.Store(!retired && (config.Type == Primary || config.Type == ByTarget && !c.target.Passive))
	c.probe.Store(int64(cmp.Or(config.InactivityProbe, defaultProbe)))
}

func (c *controller) primary() bool { return c.isPrimary.Load() }

// probeInterval is negative if there are no probes.
func (c *controller) probeInterval() time.Duration { return time.Duration(c.probe.Load()) }

func (b *Bridge) hasPrimary() bool {
	for _, c := range b.controllers {
		if c.primary() {
			return true
		}
	}
	return false
}

// setControllers records the wanted controllers, for startControllers to act on.
func (b *Bridge) setControllers(configs []ControllerConfig) (err error) {
	for target, c := range b.controllers {
		if !slices.ContainsFunc(configs, func(config ControllerConfig) bool { return config.Target == target }) {
			c.set(c.config, true)
		}
	}
	for _, config := range configs {
		c := b.controllers[config.Target]
		if c == nil {
			target, parseErr := stream.Parse(config.Target, stream.OpenFlowPort, b.Switch.Options.RunDir)
			if parseErr != nil {
				err = errors.Join(err, fmt.Errorf("controller %q: %w", config.Target, parseErr))
				continue
			}
			c = &controller{bridge: b, target: target}
			b.controllers[config.Target] = c
		}
		old := c.config
		c.set(config, false)
		for conn := range b.conns {
			if conn.controller == c && old != config {
				conn.reconfigure(old)
			}
		}
	}
	return err
}

// startControllers opens and closes remotes. Closing lets go of the lock, which their handlers take.
func (b *Bridge) startControllers() {
	for name, c := range b.controllers {
		if c.retired {
			delete(b.controllers, name)
			b.Switch.Unlocked(c.remote.Close)
		}
	}
	for _, c := range b.controllers {
		if c.remote == nil {
			options := stream.Options{TLS: c.config.TLS, MaxBackoff: c.config.MaxBackoff, DSCP: c.config.DSCP, Log: b.Log}
			c.remote = stream.Start(c.target, options, c.serve)
		} else {
			c.remote.Tune(c.config.MaxBackoff, c.config.DSCP)
		}
	}
}

var roleNames = map[openflow.Role]string{
	openflow.RoleEqual: "other", openflow.RolePrimary: "master", openflow.RoleSecondary: "slave",
}

// ControllerStatus returns the state of each controller, by its target.
func (b *Bridge) ControllerStatus() map[string]ControllerStatus {
	all := map[string]ControllerStatus{}
	for name, c := range b.controllers {
		if c.remote != nil {
			all[name] = ControllerStatus{Role: roleNames[openflow.RoleEqual], Status: c.remote.Status().Map(time.Now())}
		}
	}
	for c := range b.conns {
		name := c.controller.config.Target
		if status, ok := all[name]; ok {
			status.Connected, status.Role = true, roleNames[c.role]
			if c.probing.Load() {
				status.Status["state"] = "IDLE"
			}
			c.missLimiter.report("miss", status.Status)
			c.actionLimiter.report("action", status.Status)
			all[name] = status
		}
	}
	return all
}

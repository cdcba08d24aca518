package link

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// tree is a bridge that runs spanning tree, in the engine.
type tree struct {
	name   string
	bridge *stp.Bridge
	ports  map[*port]struct{}
	noted  stp.Status
	dueAt  time.Time
}

func (e *Engine) setTree(name string, config stp.Config) {
	t := e.trees[name]
	if t == nil {
		t = &tree{name: name, bridge: stp.New(config, e.now), ports: map[*port]struct{}{}}
		e.trees[name] = t
	}
	t.bridge.Configure(config)
	e.unreported.trees[t] = struct{}{}
}

func (e *Engine) removeTree(name string) {
	if t := e.trees[name]; t != nil {
		for p := range t.ports {
			p.leaveTree()
			e.unreported.ports[p] = struct{}{}
		}
		delete(e.trees, name)
		delete(e.unreported.trees, t)
	}
}

// joinTree brings a port's place in line with its settings.
func (e *Engine) joinTree(p *port, saved stp.SavedPort) {
	t := e.trees[p.config.Tree]
	if t != p.tree {
		p.leaveTree()
	}
	if t != nil && p.stp == nil {
		p.tree, p.stp, t.ports[p] = t, t.bridge.AddPort(p.config.Name, p.config.TreePort, saved, p.send), struct{}{}
	} else if t != nil {
		p.stp.Configure(p.config.TreePort)
	}
}

func (p *port) leaveTree() {
	if p.tree != nil {
		p.stp.Remove()
		delete(p.tree.ports, p)
		p.tree, p.stp = nil, nil
	}
}

func (e *Engine) runTree(t *tree) {
	for p := range t.ports {
		p.stp.SetLink(p.config.MAC, p.up())
	}
	t.dueAt = e.schedule(t.bridge.Run(e.now))
	for p := range t.ports {
		e.review(p)
	}
	e.publishNews() // a port must be blocked before a neighbour hears so
	t.bridge.Transmit()
	if status := t.bridge.Status(); status != t.noted {
		t.noted, e.unreported.trees[t] = status, struct{}{}
		e.signal()
	}
}

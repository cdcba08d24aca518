package link

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// aggregate is a bond, or a port that runs LACP, in the engine.
type aggregate struct {
	name    string
	config  AggregateConfig
	members []*port
	lacp    *lacp.Group
	send    func(*lacp.Member, []byte)
	dueAt   time.Time
}

func (e *Engine) setAggregate(name string, config AggregateConfig, saved *lacp.Saved) {
	a := e.aggregates[name]
	if a == nil {
		a = &aggregate{name: name}
		a.send = func(m *lacp.Member, frame []byte) {
			a.members[slices.IndexFunc(a.members, func(p *port) bool { return p.lacp == m })].send(frame)
		}
		e.aggregates[name] = a
	}
	e.disband(a)
	a.config = config
	for _, m := range config.Members {
		if p := e.ports[m.ID]; p != nil {
			if p.aggregate != nil {
				p.aggregate.remove(p)
			}
			p.aggregate, a.members = a, append(a.members, p)
			e.unreported.ports[p] = struct{}{}
		}
	}
	isNew := a.lacp == nil
	if config.LACP == nil {
		a.lacp = nil
	} else if isNew {
		a.lacp = new(lacp.Group)
	}
	if a.configureLACP(); isNew && a.lacp != nil && saved != nil {
		a.setLinks(e.now)
		a.lacp.Restore(*saved, e.now)
	}
	e.unreported.aggregates[a], e.staleNews = struct{}{}, e.staleNews || len(e.news) > 0
}

func (e *Engine) removeAggregate(name string) {
	if a := e.aggregates[name]; a != nil {
		e.disband(a)
		delete(e.aggregates, name)
		delete(e.unreported.aggregates, a)
		e.staleNews = e.staleNews || len(e.news) > 0
	}
}

func (e *Engine) disband(a *aggregate) {
	for _, p := range a.members {
		p.aggregate, p.lacp, e.unreported.ports[p] = nil, nil, struct{}{}
	}
	a.members = nil
}

func (a *aggregate) remove(p *port) {
	a.members = slices.DeleteFunc(a.members, func(member *port) bool { return member == p })
	p.aggregate, p.lacp = nil, nil
	a.configureLACP()
}

func (a *aggregate) configureLACP() {
	if a.lacp == nil {
		return
	}
	var configs []lacp.MemberConfig
	for _, p := range a.members {
		configs = append(configs, a.config.Members[slices.IndexFunc(a.config.Members, func(m Member) bool { return m.ID == p.id })].MemberConfig)
	}
	a.lacp.Configure(*a.config.LACP, configs)
	for i, p := range a.members {
		p.lacp = a.lacp.Member(configs[i].Number)
	}
}

func (a *aggregate) setLinks(now time.Time) {
	for _, p := range a.members {
		a.lacp.SetLink(p.lacp, p.config.MAC, p.up(), now)
	}
}

// runAggregate is for one that has LACP.
func (e *Engine) runAggregate(a *aggregate) {
	a.setLinks(e.now)
	a.lacp.Run(e.now, a.send)
	a.dueAt = e.schedule(e.now.Add(lacpGap))
	if a.lacp.TakeChanged() {
		e.unreported.aggregates[a] = struct{}{}
		e.signal()
	}
	for _, p := range a.members {
		e.review(p)
	}
}

func (a *aggregate) report() (r AggregateReport) {
	if r.Status = a.lacp.Status(); a.lacp != nil {
		r.Saved.State = a.lacp.Save()
	}
	return r
}

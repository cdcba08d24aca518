package link

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// patience is how long control has to follow a change of a link, beyond any delay that it means to make.
const patience = 20 * time.Millisecond

// standing is what a link is good for, and how far control has followed that.
type standing struct {
	state             datapath.LinkState
	change, confirmed uint64
	newsAt            time.Time // when an unconfirmed change becomes news
	fresh             bool      // it has had no state yet, so no megaflow counts on one
}

// stand takes a port's state, and reports whether it has changed.
func (e *Engine) stand(p *port, state datapath.LinkState) (changed bool) {
	_, isNews := e.news[p]
	if changed = state != p.state && !p.fresh; changed {
		p.change++
		switch lost := p.state &^ state; {
		case lost&datapath.LinkOpen != 0:
			p.newsAt = e.now
		case lost != 0:
			p.newsAt = e.now.Add(patience + p.config.DownDelay)
		default:
			p.newsAt = e.now.Add(patience + p.config.UpDelay)
		}
		e.staleNews = e.staleNews || isNews
	}
	p.state, p.fresh = state, false
	switch {
	case p.change == p.confirmed:
		e.withdrawNews(p)
	case isNews:
	case e.now.Before(p.newsAt):
		e.wakePort(p, p.newsAt)
	default:
		e.news[p], e.staleNews = struct{}{}, true
	}
	return changed
}

func (e *Engine) withdrawNews(p *port) {
	if _, isNews := e.news[p]; isNews {
		delete(e.news, p)
		e.staleNews = true
	}
}

func (e *Engine) publishNews() {
	if !e.staleNews {
		return
	}
	if e.staleNews = false; len(e.news) == 0 {
		e.host.Publish(nil)
		return
	}
	news := &datapath.LinkNews{States: map[ID]datapath.LinkState{}, StandIns: map[datapath.PortID]datapath.PortID{}}
	for p := range e.news {
		if news.States[p.id] = p.state; p.aggregate != nil && p.state&datapath.LinkLive == 0 {
			p.aggregate.standInFor(p, news.StandIns)
		}
	}
	e.host.Publish(news)
}

// standInFor names the members on which the traffic of a dead one now arrives. Without
// LACP that is the first live one, which is also the one that the bond turns to.
func (a *aggregate) standInFor(dead *port, standIns map[datapath.PortID]datapath.PortID) {
	negotiated := a.lacp.Status() == lacp.Negotiated
	if !negotiated && !a.config.Spread && a.config.Active != dead.id || dead.config.Device == datapath.NoPort {
		return
	}
	for _, p := range a.members {
		if p.state&datapath.LinkLive == 0 {
			continue
		}
		if p.config.Device != datapath.NoPort {
			standIns[p.config.Device] = dead.config.Device
		}
		if !negotiated {
			return
		}
	}
}

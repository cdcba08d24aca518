package link

import (
	"context"
	"maps"
	"reflect"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// Caller calls the methods of the Service, in whichever forwarder runs now.
type Caller interface {
	CallLinks(method string, argument, reply any) error
	AwaitLinks(ctx context.Context, method string) error
}

// Remote is control's side of the engine. It remembers what was asked for and what was
// last heard, so that the engine of a new forwarder goes on with the same sessions.
// It takes no locks. Only Watch may be called at the same time as other methods.
type Remote struct {
	Ports      Wanted[ID, PortConfig]
	Aggregates Wanted[string, AggregateConfig]
	Trees      Wanted[string, stp.Config]
	// Orders go with the next exchange.
	Orders Orders

	call            Caller
	engine          uint64 // zero until one has had a whole update
	savedPorts      map[ID]Carried[SavedPort]
	savedAggregates map[string]Carried[lacp.Saved]
	confirmed       map[ID]uint64
}

// NewRemote returns a remote that wants nothing. Its first exchange ends all else that the engine runs.
func NewRemote(call Caller) *Remote {
	return &Remote{call: call, savedPorts: map[ID]Carried[SavedPort]{}, savedAggregates: map[string]Carried[lacp.Saved]{}}
}

// Wanted holds the settings of things of one kind.
type Wanted[K comparable, V any] struct {
	all    map[K]V
	untold map[K]struct{}
}

// Set adds or changes a thing.
func (w *Wanted[K, V]) Set(key K, value V) {
	if w.all == nil {
		w.all, w.untold = map[K]V{}, map[K]struct{}{}
	}
	if old, found := w.all[key]; !found || !reflect.DeepEqual(old, value) {
		w.all[key], w.untold[key] = value, struct{}{}
	}
}

// Remove removes a thing, if it is there.
func (w *Wanted[K, V]) Remove(key K) {
	if _, found := w.all[key]; found {
		delete(w.all, key)
		w.untold[key] = struct{}{}
	}
}

func (w *Wanted[K, V]) take(whole bool) (c Changes[K, V]) {
	defer clear(w.untold)
	if whole {
		return Changes[K, V]{Set: w.all}
	}
	c.Set = map[K]V{}
	for key := range w.untold {
		if value, found := w.all[key]; found {
			c.Set[key] = value
		} else {
			c.Removed = append(c.Removed, key)
		}
	}
	return c
}

// InheritPort takes what an earlier control process last heard of a link. It must come before the first exchange.
func (r *Remote) InheritPort(id ID, saved SavedPort) { r.savedPorts[id] = Carried[SavedPort]{saved} }

// InheritAggregate is InheritPort for an aggregate.
func (r *Remote) InheritAggregate(name string, saved lacp.Saved) {
	r.savedAggregates[name] = Carried[lacp.Saved]{saved}
}

// SavedPort returns what was last heard of a link.
func (r *Remote) SavedPort(id ID) SavedPort { return r.savedPorts[id].State }

// SavedAggregate returns what was last heard of an aggregate.
func (r *Remote) SavedAggregate(name string) lacp.Saved { return r.savedAggregates[name].State }

// Confirm says that packets see what follows from some changes, which the same engine has reported.
func (r *Remote) Confirm(engine uint64, changes map[ID]uint64) {
	if engine == r.engine {
		r.confirmed = changes
	}
}

// Engine names the engine that was last heard from, or is zero.
func (r *Remote) Engine() uint64 { return r.engine }

// Untold reports whether an exchange is due.
func (r *Remote) Untold() bool {
	return r.engine == 0 || len(r.Ports.untold)+len(r.Aggregates.untold)+len(r.Trees.untold)+len(r.confirmed)+len(r.Orders.SawData) > 0
}

// Exchange tells the engine what is new, and returns what it has to report. After an error, all is told again.
func (r *Remote) Exchange() (reports Reports, err error) {
	whole := r.engine == 0
	u := Update{
		Engine: r.engine, Whole: whole, Confirmed: r.confirmed, Orders: r.Orders,
		Ports: r.Ports.take(whole), Aggregates: r.Aggregates.take(whole), Trees: r.Trees.take(whole),
	}
	if whole {
		u.SavedPorts, u.SavedAggregates, u.Confirmed = r.savedPorts, r.savedAggregates, nil
	}
	r.engine, r.confirmed, r.Orders = 0, nil, Orders{Stopped: u.Stopped}
	if err := r.call.CallLinks("Exchange", u, &reports); err != nil {
		return Reports{}, err
	}
	if !whole && reports.Engine != u.Engine {
		return r.Exchange()
	}
	r.engine = reports.Engine
	r.keep(&u, &reports)
	return reports, nil
}

func (r *Remote) keep(u *Update, reports *Reports) {
	if u.Whole {
		clear(r.savedPorts) // all that is wanted was reported
	}
	for _, id := range u.Ports.Removed {
		delete(r.savedPorts, id)
	}
	for id, report := range reports.Ports {
		if delete(r.savedPorts, id); report.Saved.State != (SavedPort{}) {
			r.savedPorts[id] = report.Saved
		}
	}
	maps.DeleteFunc(r.savedAggregates, func(name string, _ Carried[lacp.Saved]) bool { return r.Aggregates.all[name].LACP == nil })
	for name, report := range reports.Aggregates {
		if report.Status != lacp.Off {
			r.savedAggregates[name] = report.Saved
		}
	}
}

// Watch waits until the engine has something to report. It fails when the forwarder ends.
func (r *Remote) Watch(ctx context.Context) error { return r.call.AwaitLinks(ctx, "Watch") }

// Ask asks the engine about something that it was told of.
func (r *Remote) Ask(q Question) (answer Answer, err error) {
	err = r.call.CallLinks("Ask", q, &answer)
	return answer, err
}

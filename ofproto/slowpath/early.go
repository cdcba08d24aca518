package slowpath

import (
	"bytes"
	"math"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// maxEarlyUpcalls bounds those that wait for Open. Further ones are lost, as they are behind a full ring.
const maxEarlyUpcalls = 4096

// early takes what the forwarder sends up while a restart is still loading large tables.
// It answers the misses of the other bridges, one by one, and keeps all else for Open.
type early struct {
	path    *Path
	waiting map[*xlate.Bridge]bool
	unknown map[uint32]bool // recirculation IDs whose packets wait, so that later ones pass none
	kept    []func()
	upcalls int
}

// ServeEarly makes Pause, until Open, answer the misses that meet none of the waiting bridges.
func (p *Path) ServeEarly(waiting map[*xlate.Bridge]bool) {
	p.early = &early{path: p, waiting: waiting, unknown: map[uint32]bool{}}
}

func (e *early) serve() {
	e.path.readClock()
	e.path.Flows.Poll(e, math.MaxInt)
	e.path.Flows.Flush()
}

func (e *early) finish() {
	for _, handle := range e.kept {
		handle()
	}
}

func (e *early) Miss(ticket datapath.Ticket, key *flow.Key, length int) {
	p, id := e.path, key.RecircID.Get()
	if id != 0 && p.Pipeline.State(id) == nil {
		e.unknown[id] = true
	}
	if !e.unknown[id] && !p.Restoring {
		result := p.Pipeline.Translate(key, p.now)
		if !slices.ContainsFunc(result.Lookups, func(l xlate.Lookup) bool { return e.waiting[p.Pipeline.BridgeOf(l.Table)] }) {
			p.Cache.AnswerOnce(ticket, length, result, p.now)
			return
		}
	}
	kept := *key
	e.kept = append(e.kept, func() { inbox{p}.Miss(ticket, &kept, length) })
}

func (e *early) Upcall(cookie uint64, key *flow.Key, frame []byte) {
	if e.upcalls++; e.upcalls <= maxEarlyUpcalls {
		keptKey, keptFrame := *key, bytes.Clone(frame)
		e.kept = append(e.kept, func() { e.path.Upcall(cookie, &keptKey, keptFrame) })
	}
}

func (e *early) Reset() {
	e.kept = nil
	inbox{e.path}.Reset()
}

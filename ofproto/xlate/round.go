package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Transactions reach packets in rounds. While the megaflows catch up with those of
// one round, translations do not see those that are committed for the next.

// Round numbers the rounds, from one.
type Round uint64

type rounds struct {
	latest   Round // that has begun
	running  bool
	delicate bool     // see BeginRound
	renewed  []*State // held until they have megaflows

	waiting     bool      // some commit is for the next round
	tags        []Tag     // that the next round invalidates
	remembering []*Bridge // those whose sets may keep earlier versions
	pins        []pin     // the oldest first
}

// pin keeps the versions from before a round, for the packets that began by them.
type pin struct {
	round Round
	until uint64 // a sweep of the state table
}

// turnover is what one round does to the tables of a bridge.
type turnover struct {
	round   Round
	before  table.Version
	highest int // of the tables that it changes; everyTable for a group or meter
}

const everyTable = int(openflow.TableAll)

// Committed notes the latest transaction on the bridge's set, and reports whether it
// waits for the next round. One that a packet caused does so only behind another.
func (b *Bridge) Committed(diff *table.Diff, byPacket bool) (waits bool) {
	r := &b.dp.rounds
	if !b.remembered {
		b.remembered, r.remembering = true, append(r.remembering, b)
	}
	next := b.turnoverIn(r.latest + 1)
	if next == nil && (byPacket || diff.Tables == table.TableSet{} && len(diff.Groups)+len(diff.Meters) == 0) {
		return false
	}
	if r.waiting = true; next == nil {
		b.turnovers = append(b.turnovers, turnover{r.latest + 1, b.Set.Version() - 1, -1})
		next = &b.turnovers[len(b.turnovers)-1]
	}
	for id := range diff.Tables.All {
		next.highest = max(next.highest, int(id))
	}
	if b.writesActions != b.Set.WritesActions() {
		b.writesActions, r.tags = true, append(r.tags, b.tag(tagWritesActions, 0))
	}
	for id := range diff.Groups {
		delete(b.groups, id)
		next.highest, r.tags = everyTable, append(r.tags, b.tag(tagGroup, id))
	}
	for id, old := range diff.Meters {
		if m := b.Set.Meters[id]; m == nil || old == nil || m.Datapath != old.Datapath {
			next.highest, r.tags = everyTable, append(r.tags, b.tag(tagMeter, id))
		}
	}
	return true
}

func (b *Bridge) turnoverIn(round Round) *turnover {
	for i := len(b.turnovers) - 1; i >= 0 && b.turnovers[i].round >= round; i-- {
		if b.turnovers[i].round == round {
			return &b.turnovers[i]
		}
	}
	return nil
}

// versionBefore returns the version of the bridge's tables that packets went by until a round.
func (b *Bridge) versionBefore(round Round) table.Version {
	version := b.Set.Version()
	for i := len(b.turnovers) - 1; i >= 0 && b.turnovers[i].round >= round; i-- {
		version = b.turnovers[i].before
	}
	return version
}

// version returns that of the present bridge's tables which the translation goes by.
func (x *translation) version() table.Version {
	switch r := &x.dp.rounds; {
	case x.bridge == x.draft.bridge:
		return x.draft.version
	case x.past != 0:
		return x.bridge.versionBefore(x.past)
	case r.running:
		return x.bridge.versionBefore(r.latest + 1)
	}
	return x.bridge.Set.Version()
}

// RoundDue reports whether a transaction waits for the next round, or anything was invalidated.
func (dp *Datapath) RoundDue() bool { return dp.rounds.waiting || len(dp.invalid) > 0 || dp.allInvalid }

// BeginRound lets translations see all transactions so far. The round is delicate if
// a packet could meet their changes both before and after it recirculates.
func (dp *Datapath) BeginRound() (delicate bool) {
	r := &dp.rounds
	dp.invalid = append(dp.invalid, r.tags...)
	r.latest, r.running, r.delicate = r.latest+1, true, r.waiting && dp.states.recirculating > 0
	r.waiting, r.tags = false, nil
	return r.delicate
}

// EndRound says that all megaflows agree with the round's versions.
func (dp *Datapath) EndRound() {
	r := &dp.rounds
	if last := len(r.pins) - 1; last >= 0 && r.pins[last].round == r.latest {
		dp.pin(r.latest) // the last of its packets have only just begun
	}
	dp.Release(r.renewed)
	r.running, r.delicate, r.renewed = false, false, nil
}

// pin keeps the versions from before a round for as long as a state lingers. An
// earlier round than the latest to be pinned needs no more time.
func (dp *Datapath) pin(round Round) {
	r, p := &dp.rounds, pin{round, dp.states.sweeps + lingerSweeps}
	if last := len(r.pins) - 1; last < 0 || r.pins[last].round < round {
		r.pins = append(r.pins, p)
	} else if r.pins[last].round == round {
		r.pins[last] = p
	}
}

func (dp *Datapath) expirePins() {
	r := &dp.rounds
	r.pins = slices.DeleteFunc(r.pins, func(p pin) bool { return p.until < dp.states.sweeps && (p.round != r.latest || !r.running) })
}

// Forget frees what no translation can ask for any more, for at most so many rules
// of each bridge. It reports whether it should be called again at once.
func (dp *Datapath) Forget(limit int) (more bool) {
	r := &dp.rounds
	needed := r.latest + 1
	if r.delicate {
		needed = r.latest
	}
	if len(r.pins) > 0 {
		needed = min(needed, r.pins[0].round)
	}
	r.remembering = slices.DeleteFunc(r.remembering, func(b *Bridge) bool {
		for len(b.turnovers) > 0 && b.turnovers[0].round < needed {
			b.turnovers = b.turnovers[1:]
		}
		if b.Set.Busy() {
			return false
		}
		oldest := b.Set.Version()
		if len(b.turnovers) > 0 {
			oldest = b.turnovers[0].before
		}
		b.Set.Forget(oldest, limit)
		left := b.Set.Remembers(oldest)
		more, b.remembered = more || left, left || len(b.turnovers) > 0
		return !b.remembered
	})
	return more
}

// Exposed reports whether the running round may change what follows a recirculation.
// If it does not for one state, it does not for any that this one leads to.
func (dp *Datapath) Exposed(s *State) bool {
	r := &dp.rounds
	if !r.delicate || s == nil || !s.Recirculates() {
		return false
	}
	if s.judged != r.latest {
		s.judged, s.exposed = r.latest, s.meetsChanges()
	}
	return s.exposed
}

func (s *State) meetsChanges() bool {
	b := s.bridge
	r := &b.dp.rounds
	leaves, returns := b.crossings()
	if leaves && slices.ContainsFunc(r.remembering, func(o *Bridge) bool { return (o != b || returns) && o.turnoverIn(r.latest) != nil }) {
		return true
	}
	own := b.turnoverIn(r.latest)
	return own != nil && int(b.Set.LowestReach(s.lowestJump())) <= own.highest
}

// crossings reports whether a packet can go on in another bridge, and whether it can enter this one anew.
func (b *Bridge) crossings() (leaves, returns bool) {
	if c := &b.crossed; c.judged != b.dp.rounds.latest {
		var patch, tunnel, underlay bool
		for _, p := range b.ports {
			patch, tunnel = patch || p.Peer != "", tunnel || p.Tunnel != nil
			underlay = underlay || p.Host && len(b.dp.Routes.Addresses(p.Name)) > 0
		}
		*c = crossed{b.dp.rounds.latest, patch || tunnel, patch || tunnel && underlay}
	}
	return b.crossed.leaves, b.crossed.returns
}

type crossed struct {
	judged          Round
	leaves, returns bool
}

// lowestJump returns the lowest table that the state itself names to go on in.
func (s *State) lowestJump() uint8 {
	lowest := table.LowestJump(s.actionSet, 0)
	for _, f := range s.frames {
		if lowest = min(lowest, table.LowestJump(f.actions, f.table)); f.step.searched {
			lowest = min(lowest, s.bridge.Set.Tables[f.table].JumpsTo(), f.table+1)
		} else if f.step.run != nil && !f.step.onlyChooses {
			lowest = min(lowest, f.table)
		}
	}
	return lowest
}

// Retire leaves a state with the versions from before the running round, for the
// packets that are under way. From now on translations lead to its next generation.
func (dp *Datapath) Retire(s *State) {
	t := &dp.states
	next := &State{stateKey: s.stateKey, name: s.name, frozen: s.frozen}
	t.file(next, uint32(spread.Mix(s.name, uint64(s.id))))
	if s.past, s.successor = dp.rounds.latest, next.id; t.byKey[s.stateKey] == nil {
		t.byKey[s.stateKey] = s
	}
	next.holders, dp.rounds.renewed = 1, append(dp.rounds.renewed, next)
	dp.pin(s.past)
}

// Past reports whether the state is for packets that began before some round.
func (s *State) Past() bool { return s != nil && s.past != 0 }

// Successor returns the ID of a retired state's next generation, and zero for any other state.
func (s *State) Successor() uint32 {
	if s == nil {
		return 0
	}
	return s.successor
}

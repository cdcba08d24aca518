package xlate

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// State is what the pipeline knows of a packet that the forwarder does not. Its
// ID is a recirculation ID, or the cookie of an upcall. Equal states are one, so
// translating again gives the same actions. The ID is a hash of the state, so that
// holds for the next control process too, unless the state is of a later generation.
type State struct {
	stateKey
	frozen
	name     uint64 // a hash of its key, the same in every process and generation
	id       uint32
	holders  int
	lastUsed uint64 // a sweep of stateTable
	listed   bool   // in stateTable.idle

	successor uint32 // see Retire
	judged    Round  // the one that exposed is about
	exposed   bool
}

// frozen is the rest of a pipeline.
type frozen struct {
	metadata  []flow.Term // the nonzero words from flow.WordTunID on that are not spilled
	stack     *stackEntry
	actionSet []openflow.Action
	frames    []frame
	packetIn  *packetIn
}

type stateKey struct {
	bridge  *Bridge
	inPort  flow.U32
	carried carried
	step    Tag    // of the first frame; no other has one
	past    Round  // see translation
	rest    string // see appendIdentity
}

// stateTable holds the states. One that nothing holds lingers for some sweeps,
// for the packets that are still on their way with its ID.
type stateTable struct {
	byKey         map[stateKey]*State
	byID          map[uint32]*State
	idle          []*State
	sweeps        uint64
	recirculating int // of them

	secret    [12]byte // tells our continuations from those of another process
	paused    []pause
	inherited map[uint64]uint32
}

const lingerSweeps = 4

func newStateTable() stateTable {
	t := stateTable{byKey: map[stateKey]*State{}, byID: map[uint32]*State{}}
	binary.NativeEndian.PutUint64(t.secret[:], rand.Uint64())
	return t
}

// save returns the state that goes on with frames, or that makes a packet-in.
func (x *translation) save(frames []frame, in *packetIn) *State {
	x.tellMembersApart() // the state has the input port
	var buffer [16]flow.Term
	metadata, carried := buffer[:0], x.carried
	if in != nil { // its packet carries nothing
		carried.spilled, carried.searches = 0, 0
	}
	for w := flow.WordTunID; w < wholeKey.end; w++ {
		if value := x.key.Words()[w]; value != 0 && !carried.spilled.has(w) {
			metadata = append(metadata, flow.Term{Word: w, Value: value})
		}
	}
	stack, actionSet := x.stack, x.actionSet
	if in != nil && !in.Pause {
		stack, actionSet = nil, nil
	}
	x.identity = appendIdentity(x.identity[:0], metadata, stack, actionSet, frames, in)
	var step Tag
	if len(frames) > 0 {
		step = frames[0].step.id
	}
	past := x.past
	if in != nil { // a packet that a controller resumes starts afresh
		past = 0
	}
	t := &x.dp.states
	x.dp.memo.Lock()
	defer x.dp.memo.Unlock()
	s := t.byKey[stateKey{x.bridge, x.key.InPort, carried, step, past, string(x.identity)}]
	if s == nil {
		s = &State{
			stateKey: stateKey{x.bridge, x.key.InPort, carried, step, past, string(x.identity)},
			frozen:   frozen{slices.Clone(metadata), stack, actionSet, frames, in},
		}
		if t.add(s); past != 0 {
			x.dp.pin(past)
		}
	}
	if in == nil {
		x.depend(tagLeadsToState.of(0, s.id))
	}
	s.lastUsed = t.sweeps
	x.result.States = append(x.result.States, s)
	return s
}

// appendIdentity appends bytes that only states with the same future share, in any process.
func appendIdentity(b []byte, metadata []flow.Term, stack *stackEntry, actionSet []openflow.Action, frames []frame, in *packetIn) []byte {
	number := func(values ...uint64) {
		for _, v := range values {
			b = binary.AppendUvarint(b, v)
		}
	}
	number(uint64(len(metadata)), uint64(len(frames)))
	for _, term := range metadata {
		number(uint64(term.Word-flow.WordTunID), term.Value) // so also in a version with more headers
	}
	for _, f := range frames {
		if f.found {
			number(0, 1<<8) // no table has that number
		}
		number(f.cookie, uint64(f.table), uint64(f.reason), f.step.name, uint64(len(f.actions)))
		if len(f.actions) > 0 {
			b = openflow.AppendActionsKey(b, f.actions)
		}
	}
	for ; stack != nil; stack = stack.below {
		if stack.hidden {
			number(MaxStackBytes) // no value is as long
		}
		number(uint64(1 + len(stack.value)))
		b = append(b, stack.value...)
	}
	number(0, uint64(len(actionSet)))
	if len(actionSet) > 0 {
		b = openflow.AppendActionsKey(b, actionSet)
	}
	if in != nil {
		b = in.appendIdentity(b)
	}
	return b
}

func (t *stateTable) add(s *State) {
	s.name = stableHash(s.bridge.Name, fmt.Sprint(s.inPort, s.carried), s.rest)
	if s.past != 0 {
		s.name = spread.Mix(s.name, uint64(s.past))
	}
	t.file(s, cmp.Or(t.inherited[s.name], uint32(s.name)))
}

// file enters a state under the first free ID from the given one on.
func (t *stateTable) file(s *State, id uint32) {
	for s.id = id; s.id == 0 || t.byID[s.id] != nil; {
		s.id++
	}
	if s.Recirculates() {
		t.recirculating++
	}
	t.byKey[s.stateKey], t.byID[s.id] = s, s
	t.linger(s)
}

func (t *stateTable) remove(s *State) {
	if delete(t.byID, s.id); t.byKey[s.stateKey] == s {
		delete(t.byKey, s.stateKey)
	}
	if s.Recirculates() {
		t.recirculating--
	}
}

func (t *stateTable) linger(s *State) {
	if s.lastUsed = t.sweeps; !s.listed {
		s.listed, t.idle = true, append(t.idle, s)
	}
}

// restore puts the pipeline in a saved state, but for what the forwarder keeps.
func (x *translation) restore(s *State) {
	x.bridge, x.carried, x.stack, x.actionSet = s.bridge, s.carried, s.stack, s.actionSet
	x.sizing.extra, x.extra = x.extra, 0
	if s.overlay(&x.key); x.spilled != 0 {
		x.unspill()
	}
}

func (s *State) overlay(key *flow.Key) {
	key.InPort = s.inPort
	clear(key.Words()[flow.WordTunID:])
	for _, term := range s.metadata {
		key.Words()[term.Word] = term.Value
	}
}

// ID returns the recirculation ID, or the cookie of the upcall.
func (s *State) ID() uint32 { return s.id }

// Name is a hash of what the state stands for. Its low half is the ID, unless that was taken or renewed.
func (s *State) Name() uint64 { return s.name }

// Tags returns those of the translations that lead to a recirculation, and that go on from it.
func (s *State) Tags() (leading, following Tag) {
	return tagLeadsToState.of(0, s.id), tagState.of(0, s.id)
}

// State returns the state that has an ID, or nil.
func (dp *Datapath) State(id uint32) *State { return dp.states.byID[id] }

// Recirculates reports whether the state is that of a packet that the forwarder looks up again.
func (s *State) Recirculates() bool { return s.packetIn == nil }

// Hold keeps states, and their IDs, until Release.
func (dp *Datapath) Hold(states []*State) {
	for _, s := range states {
		s.holders++
	}
}

// Release undoes Hold.
func (dp *Datapath) Release(states []*State) {
	for _, s := range states {
		if s.holders--; s.holders == 0 {
			dp.states.linger(s)
		}
	}
}

// ExpireStates frees the states that nothing has held for several calls. It
// should be called about twice a second.
func (dp *Datapath) ExpireStates() {
	t := &dp.states
	t.sweeps++
	dp.expirePauses()
	dp.expirePins()
	t.idle = slices.DeleteFunc(t.idle, func(s *State) bool {
		if s.holders == 0 && t.sweeps-s.lastUsed <= lingerSweeps {
			return false
		}
		if s.listed = false; s.holders == 0 {
			t.remove(s)
			dp.Invalidate(tagState.of(0, s.id))
		}
		return true
	})
}

// States counts the recirculation IDs and upcall cookies that are in use.
func (dp *Datapath) States() int { return len(dp.states.byID) }

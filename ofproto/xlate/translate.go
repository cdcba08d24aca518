package xlate

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Limits of one translation. A packet that passes one is dropped, whatever it
// had been sent to, and counted.
const (
	// MaxDepth bounds the nesting of groups, patch ports, and resubmits to the
	// same or an earlier table.
	MaxDepth = 64
	// MaxCopies bounds the nesting of all that works on a copy of the packet.
	MaxCopies = 256
	// MaxLookups bounds the resubmits and gotos.
	MaxLookups = 4096
	// MaxSteps bounds the OpenFlow actions and buckets that run.
	MaxSteps = 200_000
	// MaxActions bounds the datapath actions that result.
	MaxActions = 20_000
	// MaxStackBytes bounds what push actions hold at once.
	MaxStackBytes = 64 << 10
)

// translation is the walk of one packet.
type translation struct {
	dp     *Datapath
	now    time.Time
	result *Result
	trace  *Trace // usually nil
	past   Round  // unless zero, the packet goes by the tables from before it
	draft  draft
	cuts   cutting

	packetState
	writes
	contingency
	sending  *Port // that the switch itself sends a frame out of
	injected bool  // by a packet-out
	exited   bool
	freezing *freezer // set while the lists of actions that are running unwind

	ttlProof uint8 // bits of the TTL that arrived, for the mask; see evadesRules
	openCopy int   // the actions from here on must run on a copy if any follows

	depth, copies, lookups, steps, emitted int
	missedAt                               int // the step whose lookup last found no rule, or -1
	failed                                 bool
	failure                                datapath.DropReason

	// Scratch.
	reads     flow.Key // zero between accesses
	footprint classifier.Footprint
	sets      recentSets
	identity  []byte
	recipe    spread.Recipe
	narrows   bool // what hashNarrows said of it
	hasher    spread.Hasher
	looseRoom looseBits
	otherWay  Result
	ownKey    flow.Key // the forwarder's key for a packet of the control process
}

// packetState is all that a clone, a bucket or a patch port restores afterwards.
type packetState struct {
	bridge *Bridge
	position
	carried

	// key is the packet as the pipeline sees it. See access.go.
	key flow.Key
	// fixed marks the bits of key that do not come from the packet that arrived.
	// The words from flow.WordTunID on do so only as far as loose says.
	fixed [flow.WordTunID]uint64
	loose *looseBits // nil for none
	loans loans
	// lowered is by how much the key's TTL is less than the one that arrived, unless it is fixed.
	lowered uint8
	wire
	sizing   sizing
	rewrites int                       // by the flows, while the bridge has mirrors
	wrappers []wrapper                 // never appended to in place
	arrivals [3]*datapath.SamplePacket // that were taken as it entered this bridge

	stack     *stackEntry
	actionSet []openflow.Action // as written; never appended to in place

	// These say where the actions run, within the innermost copy or bridge.
	inBucket, inActionSet bool
}

// position says where the running actions come from.
type position struct {
	rule   *table.Rule // nil outside a rule, and after recirculation
	cookie uint64
	table  uint8
	reason openflow.PacketInReason // of an output to the controller
	found  bool                    // the rule is the one that the packet's last search found; see cookieAt
}

// carried is the state, besides the key, the stack and the action set, that
// recirculation preserves. It must be comparable.
type carried struct {
	tracked  bool             // the conntrack fields are those of the forwarder's key
	mirrored normal.MirrorSet // the outputs of this bridge's mirrors that have had their copy
	hashings uint8            // how often the forwarder has hashed the packet
	bare     bool             // the packet has no Ethernet header; see encap.go
	searches uint8            // how many resident tables the packet has searched
	spilled  spilledWords
	extra    int16 // the sizing's, across a search
}

// Translator has the scratch space for one translation at a time. Several may work
// at once, while nothing changes the datapath.
type Translator struct{ x translation }

// NewTranslator returns one.
func (dp *Datapath) NewTranslator() *Translator { return &Translator{translation{dp: dp}} }

// Translate translates a key of the forwarder. It keeps key in the result, whose memory it reuses.
func (t *Translator) Translate(key *flow.Key, now time.Time, result *Result) {
	t.x.translate(key, now, result, nil)
	t.x.standBy()
}

func (x *translation) translate(key *flow.Key, now time.Time, result *Result, supposed []datapath.Premise) *Result {
	for scope := allCuts; ; scope-- {
		x.begin(key, now, result)
		x.cuts.scope, x.supposed = scope, supposed
		if x.arrive(); x.cutsHold() {
			return x.end()
		}
	}
}

// Translate is that of the datapath's own translator.
func (dp *Datapath) Translate(key *flow.Key, now time.Time) *Result {
	dp.own.Translate(key, now, &dp.result)
	return &dp.result
}

// TranslateUncut is Translate as if no table were resident.
func (dp *Datapath) TranslateUncut(key *flow.Key, now time.Time) *Result {
	x := dp.begin(key, now, nil)
	x.arrive()
	return x.end()
}

// TranslatePast is Translate by the tables from before the running round, for one packet and all its later stages.
func (dp *Datapath) TranslatePast(key *flow.Key, now time.Time) *Result {
	x := dp.begin(key, now, nil)
	x.past, x.result.Uncacheable = dp.rounds.latest, true
	x.arrive()
	return x.end()
}

// draft is the version that an open transaction builds.
type draft struct {
	bridge  *Bridge
	version table.Version
}

// PacketOut translates a controller's actions for a packet. The key has the
// frame's headers, and the pipeline fields that the controller gave. Given an open
// transaction, the packet sees that one's changes so far.
func (b *Bridge) PacketOut(key *flow.Key, actions []openflow.Action, within *table.Txn, now time.Time) *Result {
	x := b.dp.beginOwn(b, key, now, nil)
	if within != nil {
		x.draft = draft{b, within.Version()}
	}
	x.reason, x.injected = openflow.ReasonPacketOut, true
	x.run(actions)
	x.finishPipeline()
	return x.end()
}

func (dp *Datapath) begin(key *flow.Key, now time.Time, trace *Trace) *translation {
	x := &dp.own.x
	x.begin(key, now, &dp.result)
	x.trace = trace
	return x
}

func (x *translation) begin(key *flow.Key, now time.Time, result *Result) {
	x.now, x.result, x.trace, x.past, x.draft = now, result, nil, 0, draft{}
	x.result.reset(key)
	x.cuts, x.ttlProof = cutting{}, 0
	x.packetState, x.contingency, x.sending = packetState{}, contingency{asked: x.asked[:0], open: x.open[:0]}, nil
	x.discardWrites()
	x.position = position{cookie: openflow.NoCookie, reason: openflow.ReasonAction}
	x.injected, x.exited, x.freezing, x.failed = false, false, nil, false
	x.depth, x.lookups, x.steps, x.emitted, x.openCopy, x.missedAt = 0, 0, 0, 0, noOpenCopy, -1
	copy(x.key.Words()[:flow.WordTunID], key.Words()[:])
	x.key.ActsetOutput.Set(uint32(openflow.PortUnset))
	x.fixed[flow.WordInPort] = allBits
}

// beginOwn starts on a packet of the control process, given as the pipeline sees it.
func (dp *Datapath) beginOwn(b *Bridge, key *flow.Key, now time.Time, trace *Trace) *translation {
	own := &dp.own.x.ownKey
	*own = flow.Key{}
	copy(own.Words()[:flow.WordTunID], key.Words()[:])
	own.Words()[flow.WordInPort] = 0
	x := dp.begin(own, now, trace)
	x.bridge, x.key = b, *key
	x.key.ConjID = flow.U32{}
	x.key.ActsetOutput.Set(uint32(openflow.PortUnset))
	x.tracked = key.CTState != flow.U16{}
	x.hasConntrack = x.tracked
	return x
}

// arrive takes a packet of the forwarder to where its pipeline starts or goes on.
func (x *translation) arrive() {
	if id := x.key.RecircID.Get(); id != 0 {
		x.recirculated(id)
		return
	}
	// These are zero in a fresh packet, so matching on them reads nothing.
	x.fixConntrack()
	x.fixed[flow.WordPriority] = allBits
	device := datapath.PortID(x.key.InPort.Get())
	if device == datapath.TunnelPort {
		x.leaveTunnel()
		return
	}
	if device == datapath.NoPort {
		x.leaveLinkPart()
		return
	}
	x.fixed[flow.WordPktMark] = allBits
	x.depend(deviceTag(device))
	if port := x.dp.devices[device]; port != nil {
		x.arriveOnBond(port)
		x.receive(port)
		return
	}
	x.depend(x.dp.Sockets.Tag())
	if endpoint, ok := x.dp.Sockets.At(device); ok {
		x.arriveBySocket(endpoint)
	} else {
		x.note("no bridge has datapath port %d", device)
	}
}

// receive runs the whole pipeline of a bridge, for a packet that comes in on a port.
func (x *translation) receive(port *Port) {
	x.bridge = port.bridge
	x.position = position{cookie: openflow.NoCookie, reason: openflow.ReasonAction}
	x.key.InPort.Set(uint32(port.Number))
	x.traceBridge()
	x.capture(port, datapath.Arrives)
	x.sampleArrival()
	switch {
	case port.shut():
		x.note("port %s is down", port.Name)
	case x.intercept(port):
		x.mirrorAt(port, true)
	case !x.mayReceive(port):
		x.note("port %s is configured not to receive", port.Name)
	case !x.forwards(port):
		x.note("spanning tree blocks port %s", port.Name)
		if port.Tree == TreeLearning {
			x.onlyLearn()
		}
	case x.isMirrorOutput(port):
		x.note("port %s is a mirror's output, and takes no input", port.Name)
	default:
		x.mirrorAt(port, true)
		x.run(fromFirstTable)
		x.finishPipeline()
	}
}

var fromFirstTable = []openflow.Action{&openflow.GotoTable{Table: 0}}

func (x *translation) mayReceive(port *Port) bool {
	const both = openflow.PortNoRecv | openflow.PortNoRecvSTP
	refused := port.Config & both
	if refused == 0 || refused == both {
		return refused == 0
	}
	return (read(x, &x.key.EthDst) == stp.Address) != (refused == openflow.PortNoRecvSTP)
}

// finishPipeline runs the action set, unless the rest of the pipeline is frozen.
func (x *translation) finishPipeline() {
	if x.freezing == nil && len(x.actionSet) > 0 {
		actions := openflow.ActionSet(x.actionSet)
		x.actionSet, x.exited, x.inActionSet = nil, false, true
		x.setReason(openflow.ReasonActionSet)
		x.note("running the action set")
		x.run(actions)
	}
	x.finishFreezing()
}

// fail ends the translation with a counted drop.
func (x *translation) fail(reason datapath.DropReason) {
	if !x.failed {
		x.failed, x.failure = true, reason
		x.note("dropped, as %s", reason.Meaning())
	}
}

// descend enters a nested level, unless that is one too many. The caller then
// calls ascend.
func (x *translation) descend() bool {
	if x.depth >= MaxDepth {
		x.fail(datapath.DropTooDeep)
		return false
	}
	x.depth++
	return true
}

func (x *translation) ascend() { x.depth-- }

// step charges one unit of work, and reports whether the translation goes on.
func (x *translation) step() bool {
	if x.steps++; x.steps > MaxSteps {
		x.fail(datapath.DropTooManyActions)
	}
	return !x.failed
}

func (x *translation) end() *Result {
	r := x.result
	if x.failed {
		r.Actions = append(r.Actions[:0], datapath.Drop{Reason: x.failure})
		r.Effects, r.Changes, r.States = r.Effects[:0], r.Changes[:0], r.States[:0]
	}
	if r.Actions = unwrapTail(trim(r.Actions)); len(r.Actions) == 0 && x.missedAt == x.steps {
		r.Actions = append(r.Actions, datapath.Drop{Reason: datapath.DropTableMiss})
	}
	x.blame()
	x.completeTTL()
	return r
}

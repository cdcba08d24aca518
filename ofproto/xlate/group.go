package xlate

import (
	"math"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// findGroup returns a group of the present bridge, or nil.
func (x *translation) findGroup(id uint32) *compiledGroup {
	x.depend(x.bridge.tag(tagGroup, id))
	g := x.bridge.Set.Group(id, x.version())
	if g == nil {
		return nil
	}
	x.dp.memo.Lock()
	defer x.dp.memo.Unlock()
	compiled := x.bridge.groups[id]
	if compiled == nil || compiled.Group != g {
		compiled = compileGroup(g)
		x.bridge.groups[id] = compiled
	}
	return compiled
}

func (x *translation) group(id uint32) {
	g := x.findGroup(id)
	if g == nil {
		x.note("there is no group %d", id)
		return
	}
	switch g.Type {
	case openflow.GroupTypeSelect:
		x.selectBucket(g, unhashed)
	case openflow.GroupTypeFastFailover:
		x.runBucket(g, x.firstLive(g, nil))
	default:
		x.effect(groupEffect{g.Group, 0, len(g.Buckets)})
		for i := range g.Buckets {
			x.bucket(g, i)
		}
	}
}

// runBucket runs the bucket that a group chose; a negative index is none.
func (x *translation) runBucket(g *compiledGroup, index int) {
	if index < 0 {
		x.note("group %d has no live bucket", g.ID)
		x.effect(groupEffect{group: g.Group})
		return
	}
	x.effect(g.effects[index])
	x.bucket(g, index)
}

func (x *translation) bucket(g *compiledGroup, index int) {
	if !x.step() || !x.descend() {
		return
	}
	defer x.ascend()
	if x.trace != nil { // the arguments would be allocated all the same
		x.note("group %d, bucket %d", g.ID, g.Buckets[index].ID)
	}
	// The stack and the action set outlast a bucket.
	stack, actionSet := x.stack, x.actionSet
	x.onCopy(func() {
		x.inBucket = true
		x.setReason(openflow.ReasonGroup)
		x.run(g.actions[index])
		// If the bucket froze, what is left of it must not run the action set too.
		stack, actionSet, x.actionSet = x.stack, x.actionSet, nil
	})
	x.stack, x.actionSet, x.exited = stack, actionSet, false
}

// groupEffect counts in a group, and in a range of its buckets.
type groupEffect struct {
	group      *table.Group
	begin, end int
}

func (e groupEffect) Credit(packets, bytes uint64, _ time.Time) {
	e.group.Credit(packets, bytes)
	for i := e.begin; i < e.end; i++ {
		e.group.CreditBucket(i, packets, bytes)
	}
}

// firstLive returns the index of a group's first live bucket, or -1. The groups
// in seen are being examined, or were found dead.
func (x *translation) firstLive(g *compiledGroup, seen map[uint32]bool) int {
	return slices.IndexFunc(g.Buckets, func(b openflow.Bucket) bool { return x.isLive(&b, seen) })
}

func (x *translation) isLive(b *openflow.Bucket, seen map[uint32]bool) bool {
	if b.WatchPort == openflow.PortAny && b.WatchGroup == openflow.GroupAny {
		return true
	}
	if b.WatchPort == openflow.PortController || b.WatchPort != openflow.PortAny && x.isPortLive(b.WatchPort) {
		return true
	}
	if b.WatchGroup == openflow.GroupAny || seen[b.WatchGroup] || !x.step() || !x.descend() {
		return false
	}
	defer x.ascend()
	if seen == nil {
		seen = map[uint32]bool{}
	}
	seen[b.WatchGroup] = true
	watched := x.findGroup(b.WatchGroup)
	return watched != nil && x.firstLive(watched, seen) >= 0
}

func (x *translation) isPortLive(number openflow.Port) bool {
	x.depend(x.bridge.tag(tagLive, uint32(number)))
	port := x.port(number)
	return port != nil && x.works(port, port.Live)
}

// hashing is what the forwarder has done for a select group.
type hashing uint8

const (
	unhashed hashing = iota
	hashed
	chosen // the low byte of the hash is the index of a bucket
)

// selectBucket spreads connections over the live buckets. Where the forwarder does the hashing,
// there is one megaflow for each bucket, or for each slot of a very large group, rather than for each connection.
func (x *translation) selectBucket(g *compiledGroup, done hashing) {
	live := make([]int, 0, 16)
	x.offRecord = true
	for _, i := range g.candidates {
		if x.isLive(&g.Buckets[i], nil) {
			live = append(live, i)
		}
	}
	x.offRecord = false
	switch {
	case len(live) == 0:
		x.runBucket(g, -1)
	case len(live) == 1:
		x.runBucket(g, x.orNextLive(g, live, live[0]))
	case done == unhashed && g.Selection.Method == "hash":
		x.selectByFields(g, live)
	case done == hashed:
		slots := g.slotsFor(live)
		x.runBucket(g, x.orNextLive(g, live, int(slots.buckets[x.hashBits(uint32(len(slots.buckets)-1))])))
	case done == chosen:
		x.runBucket(g, x.orNextLive(g, live, int(x.hashBits(math.MaxUint8))))
	default:
		x.selectAfterHash(g, g.slotsFor(live).choices)
	}
}

// orNextLive returns a bucket, or if that has died since it was chosen the next that lives, or -1.
func (x *translation) orNextLive(g *compiledGroup, live []int, bucket int) int {
	at, _ := slices.BinarySearch(live, bucket)
	for n := range live {
		if index := live[(at+n)%len(live)]; x.isLive(&g.Buckets[index], nil) {
			return index
		}
	}
	return -1
}

func (x *translation) selectAfterHash(g *compiledGroup, choices string) {
	// The parameter of dp_hash holds the algorithm above the basis.
	const symmetricL4 = 1
	hash := datapath.Hash{Symmetric: true, Choices: choices}
	if g.Selection.Method == "dp_hash" {
		hash.Basis, hash.Symmetric = uint32(g.Selection.Param), g.Selection.Param>>32 == symmetricL4
	}
	next := x.selection(g, choices)
	x.afterHash(hash, next.position, next.step)
}

func (x *translation) selectByFields(g *compiledGroup, live []int) {
	slots := g.slotsFor(live)
	rule := spread.Rule{Method: spread.Modulo, Links: uint32(len(slots.buckets))}
	switch x.hashSelection(&g.Selection); {
	case !x.leavesPick():
		x.runBucket(g, x.orNextLive(g, live, int(rule.Choose(x.hashHere(), slots.buckets))))
	case slots.choices == "":
		x.pick(rule, nil, x.selection(g, ""))
	default:
		x.pick(rule, slots.buckets, x.selection(g, slots.choices))
	}
}

// selection returns the frame that runs the bucket which the forwarder has picked, or without choices hashed for.
func (x *translation) selection(g *compiledGroup, choices string) frame {
	id, done := g.ID, hashed
	if choices != "" {
		done = chosen
	}
	at := x.position
	if !g.mayShowCookie { // so that all the rules which name the group lead to one state
		at.cookie, at.found = 0, false
	}
	return frame{position: at, step: step{id: x.bridge.tag(tagGroup, id), name: uint64(done-hashed)<<33 | (uint64(id) + 1), onlyChooses: true, run: func(x *translation) {
		if g := x.findGroup(id); g != nil && g.Type == openflow.GroupTypeSelect {
			x.selectBucket(g, done)
		} else {
			x.group(id)
		}
	}}}
}

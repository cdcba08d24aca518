package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Sometimes the pipeline cannot go on until the forwarder or a controller has done
// something to the packet. It then freezes: each list of actions that is running
// sets aside what is left of it, out to the nearest clone, bucket or bridge.

// frame is work that was set aside: a step, or else a list of actions.
type frame struct {
	position
	step    step
	actions []openflow.Action
}

// step is work that no OpenFlow action describes. Steps with equal ids must do the same.
type step struct {
	id   Tag
	name uint64 // like id, but the same in every process
	run  func(*translation)
	// onlyChooses says that it picks a bucket or a port, and looks up no table itself.
	onlyChooses bool
	// searched says that the forwarder has looked up its table for it.
	searched bool
}

type freezer struct {
	frames []frame // innermost first
	finish func([]frame)
}

// freeze stops the pipeline. Once it has unwound, finish gets the rest of it.
func (x *translation) freeze(finish func([]frame)) { x.freezing = &freezer{finish: finish} }

func (x *translation) postpone(f frame) {
	f.rule = nil
	x.freezing.frames = append(x.freezing.frames, f)
}

func (x *translation) finishFreezing() {
	if f := x.freezing; f != nil {
		x.freezing = nil
		if !x.failed {
			f.finish(f.frames)
		}
	}
}

// runFrames runs the rest of a pipeline.
func (x *translation) runFrames(frames []frame) {
	outer := x.position
	for _, f := range frames {
		x.position = f.position
		switch {
		case x.freezing != nil:
			x.postpone(f)
		case f.step.run != nil:
			f.step.run(x)
		default:
			x.run(f.actions)
		}
	}
	x.position = outer
	x.finishPipeline()
}

// recirculate has the forwarder look the packet up again, to go on with frames.
func (x *translation) recirculate(frames []frame) {
	x.flushConntrack()
	x.spillIfNeeded()
	x.recirculateSpilled(frames)
}

// recirculateSpilled is recirculate after spillIfNeeded.
func (x *translation) recirculateSpilled(frames []frame) {
	id := x.save(frames, nil).id
	x.noteGoesOn()
	x.emit(datapath.Recirculate{ID: id})
	x.note("recirculated with ID %#x", id)
}

func (x *translation) recirculated(id uint32) {
	x.depend(tagState.of(0, id))
	x.dp.memo.Lock()
	s := x.dp.states.byID[id]
	x.dp.memo.Unlock()
	if s == nil || s.bridge.removed {
		x.note("nothing is waiting for recirculation ID %#x", id)
		x.result.Uncacheable = true
		return
	}
	if x.restore(s); s.past != 0 {
		x.past, x.result.Uncacheable = s.past, true
	}
	x.hasConntrack = true
	if !x.tracked {
		x.fixConntrack()
	}
	x.traceBridge()
	x.runFrames(s.frames)
}

// afterHash freezes the pipeline until the forwarder has hashed the packet, and
// then runs a step, which may call hashBits, before the rest.
func (x *translation) afterHash(hash datapath.Hash, at position, next step) {
	x.freeze(func(frames []frame) { x.hashAndRecirculate(hash, frames) })
	x.postpone(frame{position: at, step: next})
}

// forkAfterHash runs a step on a hashed copy of the packet, while the pipeline goes on.
func (x *translation) forkAfterHash(hash datapath.Hash, next step) {
	stack, actionSet, hashings := x.stack, x.actionSet, x.hashings
	x.stack, x.actionSet = nil, nil
	x.hashAndRecirculate(hash, []frame{{step: next}})
	x.stack, x.actionSet, x.hashings = stack, actionSet, hashings
}

func (x *translation) hashAndRecirculate(hash datapath.Hash, frames []frame) {
	// Choices in a row must not all follow from the same few bits.
	hash.Basis += uint32(x.hashings) * 0x9e3779b9
	x.hashings++
	x.emit(hash)
	x.recirculate(frames)
}

// hashBits returns some bits of the hash that a step waited for.
func (x *translation) hashBits(bits uint32) uint32 {
	x.reads.DPHash.Set(bits)
	x.absorb(span{flow.WordPktMark, flow.WordPktMark + 1}, (*translation).readWord)
	return x.key.DPHash.Get() & bits
}

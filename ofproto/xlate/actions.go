package xlate

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// run carries out a list of actions. If the pipeline freezes on the way, what is
// left of the list joins the frozen state.
func (x *translation) run(actions []openflow.Action) {
	for i, action := range actions {
		if x.freezing == nil && x.unparsed && !x.exited && x.needsParse(action) {
			x.freeze(x.recirculate)
		}
		if x.freezing != nil {
			x.postpone(frame{position: x.position, actions: actions[i:]})
			return
		}
		if x.bare && !x.exited && !suitsBare(action) {
			x.fail(datapath.DropPacketType)
		}
		if x.exited || !x.step() {
			return
		}
		if x.traceAction(action); !x.do(action) {
			return
		}
	}
}

// do carries out an action, and reports whether its list goes on.
func (x *translation) do(action openflow.Action) bool {
	x.mirrorAnew(action)
	switch a := action.(type) {
	case *openflow.Output:
		x.outputTo(a.Port, a.MaxLen)
	case *openflow.OutputReg:
		if port := x.readUint(a.Src); port <= 0xffff {
			x.outputTo(openflow.Port16(uint16(port)), a.MaxLen)
		}
	case *openflow.OutputTrunc:
		x.outputTruncated(a.Port, a.MaxLen)
	case *openflow.Enqueue:
		x.enqueue(a.Port, a.Queue)
	case *openflow.Controller:
		x.controller(a)
	case *openflow.Group:
		x.group(a.ID)
	case *openflow.Bundle:
		x.bundle(a)

	case *openflow.SetField:
		x.writeMasked(a.Field, a.Value, a.Mask)
	case *openflow.Move:
		x.move(a)
	case *openflow.StackPush:
		x.push(a.Src)
	case *openflow.StackPop:
		x.pop(a.Dst)
	case *openflow.DeleteField:
		x.deleteTunnelOption(a.Field)
	case *openflow.WriteMetadata:
		x.overwrite(flow.WordMetadata, bits.ReverseBytes64(a.Mask))
		x.key.Metadata.Set(x.key.Metadata.Get()&^a.Mask | a.Value&a.Mask)
	case *openflow.Multipath:
		x.multipath(a)
	case *openflow.SetQueue:
		x.setQueue(a.Queue)
	case *openflow.PopQueue:
		x.setQueue(0)
	case *openflow.DecTTL:
		return !x.has(flow.NeedsIP) || x.decTTL(a.ControllerIDs)

	case *openflow.SetVLANVID:
		x.setTCI(a.VID, vidMask, a.PushIfNeeded)
	case *openflow.SetVLANPCP:
		x.setTCI(uint16(a.PCP)<<pcpShift, pcpMask, a.PushIfNeeded)
	case *openflow.PushVLAN:
		x.pushVLAN(vlanTag{a.EthType, flow.VLANPresent})
	case *openflow.PopVLAN:
		x.popVLAN()
	case *openflow.PushMPLS:
		x.pushMPLS(a.EthType)
	case *openflow.PopMPLS:
		x.popMPLS(a.EthType)
	case *openflow.Encap:
		x.encap(a)
	case *openflow.Decap:
		x.decap(a.PacketType)
	case *openflow.DecNSHTTL:
		return x.decNSHTTL()
	case *openflow.DecMPLSTTL:
		return x.decMPLSTTL()

	case *openflow.GotoTable:
		x.gotoTable(a.Table)
	case *openflow.Resubmit:
		x.resubmit(a)
	case *openflow.Clone:
		x.clone(a.Actions)
	case *openflow.CheckPktLarger:
		x.checkLength(a)
	case *openflow.Exit:
		x.exited = true
	case *openflow.ClearActions:
		x.actionSet = nil
		x.key.ActsetOutput.Set(uint32(openflow.PortUnset))
	case *openflow.WriteActions:
		x.writeActions(a.Actions)

	case *openflow.Meter:
		x.meter(a.ID)
	case *openflow.CT:
		x.conntrack(a)
	case *openflow.CTClear:
		x.clearConntrack()
	case *openflow.Sample:
		x.sample(a)
	case *openflow.Learn:
		x.learn(a)
	case *openflow.FinTimeout:
		x.finTimeout(a)
	case *openflow.Note, *openflow.Conjunction:
	default:
		panic(fmt.Sprintf("xlate: %T is not an action", action))
	}
	return true
}

func (x *translation) move(a *openflow.Move) {
	if x.hasField(a.Src.Field) && x.hasField(a.Dst.Field) && (isPort[a.Dst.Field] || !x.hides(a.Src.Field)) && !x.lend(a) {
		var buffer [flow.MaxFieldBytes]byte
		value := buffer[:a.Src.Size()]
		x.readField(a.Src, value)
		x.writeField(a.Dst, value)
	}
}

// stackEntry is the top of a stack. It never changes, so a stack is saved by its pointer.
type stackEntry struct {
	value  []byte
	below  *stackEntry
	bytes  int  // in the whole stack
	hidden bool // it is a fragment's port; see fragment.go
}

func (x *translation) push(src flow.Subfield) {
	top := &stackEntry{value: make([]byte, src.Size()), below: x.stack, bytes: src.Size(), hidden: x.hides(src.Field)}
	if x.stack != nil {
		top.bytes += x.stack.bytes
	}
	if top.bytes > MaxStackBytes {
		x.fail(datapath.DropTooManyActions)
		return
	}
	x.readField(src, top.value)
	x.stack = top
}

func (x *translation) pop(dst flow.Subfield) {
	if x.stack == nil {
		x.note("the stack is empty, so pop does nothing")
		return
	}
	if value := x.stack.value; x.stack.hidden && !isPort[dst.Field] {
		x.writeField(dst, make([]byte, len(value)))
	} else {
		x.writeField(dst, value)
	}
	x.stack = x.stack.below
}

func (x *translation) deleteTunnelOption(id flow.FieldID) {
	index := uint8(id - flow.FieldTunMetadata0)
	x.own(fieldSpans[id])
	clear(x.bridge.TLV.Data(&x.key, index))
	x.key.TunOptsPresent.Set(x.key.TunOptsPresent.Get() &^ (1 << index))
}

func (x *translation) setQueue(queue uint32) {
	var value flow.U32
	value.Set(queue)
	write(x, &x.key.Priority, value)
}

func (x *translation) clone(actions []openflow.Action) {
	x.onCopy(func() {
		x.actionSet = nil // the original runs what was written so far
		x.run(actions)
		exited := x.exited
		x.finishPipeline()
		x.exited = exited
	})
}

func (x *translation) writeActions(actions []openflow.Action) {
	x.actionSet = slices.Concat(x.actionSet, actions)
	port := openflow.PortUnset
	for _, action := range x.actionSet {
		switch a := action.(type) {
		case *openflow.Output:
			port = a.Port
		case *openflow.Enqueue:
			port = a.Port
		case *openflow.Group:
			x.key.ActsetOutput.Set(uint32(openflow.PortUnset))
			return
		}
	}
	x.key.ActsetOutput.Set(uint32(port))
}

func (x *translation) meter(id uint32) {
	x.depend(x.bridge.tag(tagMeter, id))
	if meter := x.bridge.Set.Meter(id, x.version()); meter != nil {
		x.emit(datapath.Meter{ID: meter.Datapath})
		x.rewritten = true
		x.estranged = x.estranged || slices.ContainsFunc(meter.Bands, func(b openflow.Band) bool { return b.Type != openflow.BandDrop })
	}
}

// checkLength leaves the choice to the forwarder. Each result has its own megaflows for the
// rest of the pipeline, so that a packet counts in, and teaches, only the way that it takes.
func (x *translation) checkLength(a *openflow.CheckPktLarger) {
	x.freeze(func(frames []frame) {
		branch := func(bit uint64) []datapath.Action {
			x.exited = false
			return x.apart(func() {
				x.note("if the result of check_pkt_larger is %d:", bit)
				x.writeUint(a.Dst, bit)
				x.recirculate(frames)
			})
		}
		x.emit(datapath.CheckLength{Length: uint32(a.Len), Larger: branch(1), NotLarger: branch(0)})
		x.exited = false
	})
}

package xlate

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// packetIn is the part of a state that says what to tell controllers.
type packetIn struct {
	openflow.Controller
	cookie uint64
	table  uint8

	pausedUntil uint64 // a sweep of the state table, while the state is in its list of pauses
}

func (in *packetIn) appendIdentity(b []byte) []byte {
	b = binary.NativeEndian.AppendUint64(b, in.cookie)
	b = binary.NativeEndian.AppendUint32(b, uint32(in.MaxLen)<<16|uint32(in.ID))
	b = append(b, in.table, uint8(in.Reason), 0)
	if in.Pause {
		b[len(b)-1] = 1
	}
	return append(b, in.Userdata...)
}

func (x *translation) controller(a *openflow.Controller) {
	in := &packetIn{Controller: *a, cookie: x.cookieAt(&x.position), table: x.table}
	if a.Reason == openflow.ReasonAction && x.reason == openflow.ReasonExplicitMiss {
		in.Reason = x.reason
	}
	if a.Pause {
		x.freeze(func(frames []frame) { x.upcall(frames, in) })
	} else {
		x.upcall(nil, in)
	}
}

func (x *translation) upcall(frames []frame, in *packetIn) {
	meter := in.MeterID
	if meter == 0 {
		meter = openflow.MeterController
	}
	x.own(spillableSpan)
	x.settleCookies(frames)
	cookie := uint64(x.save(frames, in).id)
	x.noteGoesOn()
	x.onCopy(func() {
		x.meter(meter)
		x.emit(datapath.Upcall{Cookie: cookie})
	})
}

// PacketIn is a packet on its way to controllers.
type PacketIn struct {
	Bridge *Bridge
	// The message holds the whole frame, which it borrows.
	openflow.PacketIn
	ControllerID uint16
	MaxLen       uint16
}

// PacketIn fills in out from an upcall. It reports false if the cookie is not
// that of a packet-in, or no longer.
func (dp *Datapath) PacketIn(cookie uint64, key *flow.Key, frame []byte, out *PacketIn) bool {
	s := dp.states.byID[uint32(cookie)]
	if cookie > math.MaxUint32 || s == nil || s.packetIn == nil || s.bridge.removed {
		return false
	}
	in, metadata := s.packetIn, *key
	s.overlay(&metadata)
	if !s.carried.tracked {
		metadata.ClearConntrack()
	}
	*out = PacketIn{Bridge: s.bridge, ControllerID: in.ID, MaxLen: in.MaxLen}
	out.Packet, out.Reason, out.Table, out.Cookie, out.Userdata = frame, in.Reason, in.table, in.cookie, in.Userdata
	out.Metadata.SetMetadata(&metadata, s.bridge.TLV)
	if in.Pause {
		dp.pause(s)
		out.Continuation = dp.states.continuation(s.id)
	}
	return true
}

// A paused packet can be resumed for ten minutes, or until this many other
// states have paused.
const (
	pauseSweeps = 1200
	maxPauses   = 1 << 17
)

// pause is a hold on the state of paused packets.
type pause struct {
	state *State
	until uint64
}

func (dp *Datapath) pause(s *State) {
	t := &dp.states
	held := s.packetIn.pausedUntil != 0
	s.packetIn.pausedUntil = t.sweeps + pauseSweeps
	if !held {
		s.holders++
		t.paused = append(t.paused, pause{s, s.packetIn.pausedUntil})
	}
}

func (dp *Datapath) expirePauses() {
	t := &dp.states
	for len(t.paused) > maxPauses || len(t.paused) > 0 && t.paused[0].until <= t.sweeps {
		first := t.paused[0]
		t.paused[0], t.paused = pause{}, t.paused[1:]
		if in := first.state.packetIn; in.pausedUntil > first.until {
			t.paused = append(t.paused, pause{first.state, in.pausedUntil})
		} else {
			in.pausedUntil = 0
			dp.Release([]*State{first.state})
		}
	}
}

// A continuation is private, but ovs-ofctl expects OpenFlow properties in it. So
// it has the form of the one that names a bridge by 16 bytes.
var continuationHeader = []byte{0x80, 0x00, 0, 20}

const continuationIDAt = 16

func (t *stateTable) continuation(id uint32) []byte {
	return slices.Concat(continuationHeader, t.secret[:], binary.BigEndian.AppendUint32(nil, id), make([]byte, 4))
}

// Resume translates the rest of a paused packet's pipeline. The key has the
// frame's headers, and the pipeline fields that the controller gave.
func (dp *Datapath) Resume(continuation []byte, key *flow.Key, now time.Time) (*Result, error) {
	const end = continuationIDAt + 4
	if len(continuation) < end {
		return nil, openflow.ErrResumeStale
	}
	s := dp.states.byID[binary.BigEndian.Uint32(continuation[continuationIDAt:])]
	if s == nil || s.packetIn == nil || !s.packetIn.Pause || s.bridge.removed ||
		!bytes.Equal(continuation[:end], dp.states.continuation(s.id)[:end]) {
		return nil, openflow.ErrResumeStale
	}
	x := dp.beginOwn(s.bridge, key, now, nil)
	tracked := x.tracked
	x.carried, x.stack = s.carried, s.stack
	x.tracked = tracked
	x.writeActions(s.actionSet)
	x.runFrames(s.frames)
	return x.end(), nil
}

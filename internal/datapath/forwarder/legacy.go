package forwarder

import (
	"iter"
	"maps"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Legacy returns what lets this control process follow another, and be followed.
func (f *Forwarder) Legacy() datapath.Legacy { return f.flows }

// Adopted reports whether the forwarder ran before this process did.
func (f *Forwarder) Adopted() bool { return f.adopted }

// Leave lets go of the forwarder, which goes on forwarding for the next control process.
func (f *Forwarder) Leave() {
	defer f.lock()()
	if !f.isStopped() {
		close(f.stopped)
		f.current.Load().client.Close()
	}
}

// takeOver learns the megaflows and programs that another control process left
// in the forwarder, and asks again for the packets that wait there.
func (f *flows) takeOver() error {
	f.reserve(datapath.KindGreet, 0)
	f.sync()
	var list []byte
	if err := f.session.call("Megaflows", false, &list); err != nil {
		return err
	}
	f.inherited = make([]uint64, len(list)/8)
	copy(datapath.AsBytes(f.inherited), list)

	byRef := map[datapath.ProgramRef]*program{}
	for message := range installMessages(f.inherited) {
		for id := len(f.megaflows); id < int(message.ID); id++ {
			f.megaflows, f.freeIDs = append(f.megaflows, megaflow{}), append(f.freeIDs, datapath.FlowID(id))
		}
		p := byRef[message.Program]
		if p == nil {
			code := f.programs.room[message.Program:][:f.session.memory.Program(message.Program).Words()]
			p = &program{code: string(datapath.AsBytes(code)), ref: message.Program}
			byRef[p.ref] = p
		}
		p.users++
		f.megaflows = append(f.megaflows, megaflow{program: p, serial: message.Serial})
	}
	for _, ref := range slices.Sorted(maps.Keys(byRef)) {
		f.programs.inherit(byRef[ref])
	}
	return nil
}

// installMessages yields the messages of a list, which are in the order of their IDs.
func installMessages(list []uint64) iter.Seq[*datapath.InstallMessage] {
	return func(yield func(*datapath.InstallMessage) bool) {
		for len(list) > 0 {
			message, _ := datapath.Split[datapath.InstallMessage](list)
			if list = list[len(message.Words()):]; !yield(message) {
				return
			}
		}
	}
}

// inherit enters a program that lies above all so far, and frees the room below it.
func (ps *programs) inherit(p *program) {
	for ps.top < p.ref {
		class := bits.Len32(uint32(p.ref-ps.top)) - 1
		ps.free[class], ps.top = append(ps.free[class], ps.top), ps.top+1<<class
	}
	ps.byCode[p.code], ps.top = p, p.ref+1<<classOf(len(p.code)/8)
}

func (f *flows) Inherit() iter.Seq[datapath.Megaflow] {
	list := f.inherited
	f.inherited = nil
	return func(yield func(datapath.Megaflow) bool) {
		var key, mask flow.Key
		for message := range installMessages(list) {
			key, mask = flow.Key{}, flow.Key{}
			copy(key.Words()[:], f.session.memory.Samples[message.ID][:])
			for _, term := range message.Match() {
				key.Words()[term.Word], mask.Words()[term.Word] = key.Words()[term.Word]|term.Value, term.Mask
			}
			if !yield(datapath.Megaflow{ID: message.ID, Key: &key, Mask: &mask}) {
				return
			}
		}
	}
}

func (f *flows) InheritMeter(id datapath.MeterID, config datapath.MeterConfig) error {
	if id >= datapath.MaxMeters {
		return f.SetMeter(id, config)
	}
	state := &f.session.memory.Meters[id]
	same := state.PerPacket == config.PerPacket && int(state.NumBands.Load()) == len(config.Bands)
	for place, band := range byFallingRate(config.Bands) {
		same = same && state.Bands[place].MeterBand == config.Bands[band]
	}
	if !same {
		return f.SetMeter(id, config)
	}
	f.meters[id] = config
	return nil
}

func (f *flows) BeforeFlush(hook func()) { f.beforeFlush = hook }

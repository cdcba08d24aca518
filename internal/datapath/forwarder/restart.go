package forwarder

import (
	"iter"
	"maps"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Restartable returns what lets this control process follow another, and be followed.
func (f *Forwarder) Restartable() datapath.Restartable { return f.flows }

// Adopted reports whether the forwarder ran before this process did.
func (f *Forwarder) Adopted() bool { return f.adopted }

// Leave lets go of the forwarder, which goes on forwarding for the next control process.
func (f *Forwarder) Leave() {
	defer f.lock()()
	if !f.isStopped() {
		close(f.stopped)
		f.abandonUpgrade()
		close(f.current.Load().left)
		f.current.Load().close()
	}
}

// takeOver asks again for the packets that wait in a forwarder that another control process has left.
func (f *flows) takeOver() {
	f.reserve(datapath.KindGreet, 0)
	f.sync()
}

// readCatalog learns the megaflows and programs that the forwarder has already. It must come before any command.
func (f *flows) readCatalog() {
	memory, published := f.session.memory, f.writer.Position()
	byRef := map[datapath.ProgramRef]*program{}
	use := func(ref datapath.ProgramRef, words func() int) *program {
		if byRef[ref] == nil {
			byRef[ref] = &program{code: string(datapath.AsBytes(f.programs.room[ref:][:words()])), ref: ref}
		}
		byRef[ref].users++
		return byRef[ref]
	}
	// A worker may still be on its way to the last command, and must be done with what that removed.
	f.sync()
	blocks := max(datapath.BlockID(memory.Catalog.Blocks.Load()), 1)
	f.megaflows.extend(blocks)
	for block := datapath.BlockID(1); block < blocks; block++ {
		var used []datapath.FlowID
		for id := block.First(); id < (block + 1).First(); id++ {
			entry := &memory.Catalog.Entries[id]
			if entry.Rewind(published); !entry.InForce(published) {
				continue
			}
			used = append(used, id)
			*f.megaflows.at(id) = megaflow{
				serial:  entry.Serial,
				program: use(entry.Program, memory.Program(entry.Program).Words),
				terms:   use(entry.Terms, func() int { return datapath.WordsOf[flow.Term](int(entry.NumTerms)) }),
			}
		}
		f.ids.inherit(datapath.PortID(memory.Catalog.Ports[block].Load()), used)
	}
	for _, ref := range slices.Sorted(maps.Keys(byRef)) {
		f.programs.inherit(byRef[ref])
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
	// The caller may install others as it goes.
	var inherited []datapath.FlowID
	for id := range f.megaflows.end() {
		if f.megaflows.at(id).program != nil {
			inherited = append(inherited, id)
		}
	}
	return func(yield func(datapath.Megaflow) bool) {
		var key, mask flow.Key
		for _, id := range inherited {
			f.session.memory.Describe(&f.session.memory.Catalog.Entries[id], &key, &mask)
			if !yield(datapath.Megaflow{ID: id, Key: &key, Mask: &mask}) {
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

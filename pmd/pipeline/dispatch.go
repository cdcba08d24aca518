package pipeline

import (
	"encoding/binary"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// execute runs each parsed packet's program, and takes the packets. Packets with
// the same program keep their order.
func (p *Pipeline) execute(group []*flow.Packet, programs []datapath.ProgramRef) {
	// Gathering pays only while it finds company, and would take quadratic time if it never did.
	patience := 2
	for len(group) > 0 {
		program := p.memory.Program(programs[0])
		done := 0
		if program.Shape != datapath.ShapeGeneral {
			p.queueWithRoom(program.Port)
			done = runSimple(unsafe.Pointer(&p.memory.Programs), unsafe.Pointer(&p.outputs.queues[0]), group, programs)
		}
		if done == 0 {
			if done = leadingRun(programs); done < len(group) && patience > 0 {
				if done = gather(group, programs, done); done <= 2 {
					patience--
				}
			}
			p.run(program.Ops(), group[:done], progress{parsed: true})
		}
		group, programs = group[done:], programs[done:]
	}
}

// executeAll counts and runs, as a whole, packets that all have one megaflow. A burst often does.
func (p *Pipeline) executeAll(value uint64, group []*flow.Packet, state progress) {
	record := p.record(value)
	record.Add(state.measure(group))
	p.shared.Counters.EMCHits += uint64(len(group))
	// Where a program has no edits to combine, an op at a time is the faster way.
	program := p.memory.Program(record.Program)
	if program.Shape == datapath.ShapeGeneral || program.KeepLow == ^uint64(0) && program.TTL == 0 {
		p.run(program.Ops(), group, state)
		return
	}
	if !state.parsed {
		flow.Parse(group, p.VLANs)
	}
	var programs [MaxBurst]datapath.ProgramRef
	for i := range programs {
		programs[i] = record.Program
	}
	p.execute(group, programs[:len(group)])
}

// Ethernet types as the machine loads them.
const (
	loadedIPv4 = packet.EthIPv4>>8 | packet.EthIPv4&0xff<<8
	loadedIPv6 = packet.EthIPv6>>8 | packet.EthIPv6&0xff<<8
)

// runSimple forwards packets whose programs need no interpreter. It returns the
// index of the first that does, or whose queue is not ready. It
// checks no bounds: Compile has vouched for each port.
func runSimple(code, queues unsafe.Pointer, group []*flow.Packet, programs []datapath.ProgramRef) int {
	programs = programs[:len(group)]
	for i, pkt := range group {
		program := (*datapath.Program)(unsafe.Add(code, uintptr(programs[i])*8))
		q := (*queue)(unsafe.Add(queues, uintptr(program.Port)*unsafe.Sizeof(queue{})))
		count, b, shape := q.count, pkt.Buf, program.Shape
		if count >= q.room || shape > datapath.ShapeRewrite && (shape == datapath.ShapeGeneral || b.Headroom() < packet.VLANLen) {
			return i
		}
		packet.Store((**packet.Buffer)(unsafe.Add(unsafe.Pointer(&q.frames), count*8)), b)
		q.count = count + 1
		if shape == datapath.ShapeOutput {
			continue
		}
		frame, l3 := b.Data(), b.Layers.L3
		low, high := (*[8]byte)(frame), (*[4]byte)(unsafe.Add(frame, 8))
		binary.LittleEndian.PutUint64(low[:], binary.LittleEndian.Uint64(low[:])&program.KeepLow|program.StoreLow)
		binary.LittleEndian.PutUint32(high[:], binary.LittleEndian.Uint32(high[:])&program.KeepHigh|program.StoreHigh)
		if ttl := program.TTL; ttl != 0 && l3 != 0 {
			if ethType := binary.LittleEndian.Uint16(pkt.EthType[:]); ethType == loadedIPv4 {
				(*packet.IPv4)(unsafe.Add(frame, l3)).SetTTL(ttl)
			} else if ethType == loadedIPv6 {
				(*packet.IPv6)(unsafe.Add(frame, l3)).SetHopLimit(ttl)
			}
		}
		if shape != datapath.ShapeRetag {
			continue
		}
		if program.Pop {
			b.PopVLAN()
		} else {
			b.PrependVLAN(program.Push.TPID, program.Push.TCI)
		}
	}
	return len(group)
}

// leadingRun counts the elements at the front that equal the first.
func leadingRun[T comparable](list []T) int {
	first := list[0]
	for i, element := range list {
		if element != first {
			return i
		}
	}
	return len(list)
}

// gather moves all packets that have the program of the leading run, which is
// same long, up behind it, and returns their number. No packet passes one with
// the same program.
func gather(group []*flow.Packet, programs []datapath.ProgramRef, same int) int {
	var others [MaxBurst]*flow.Packet
	var otherPrograms [MaxBurst]datapath.ProgramRef
	program, rest := programs[0], 0
	for i := same; i < len(group); i++ {
		if programs[i] == program {
			group[same] = group[i]
			same++
		} else {
			others[rest], otherPrograms[rest] = group[i], programs[i]
			rest++
		}
	}
	copy(group[same:], others[:rest])
	copy(programs[same:], otherPrograms[:rest])
	return same
}

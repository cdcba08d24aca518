package pipeline

import (
	"encoding/binary"
	"math/bits"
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
			done = p.runSimple(group, programs)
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

// runSimple forwards packets whose programs need no interpreter, moves the others
// behind them, and returns their number. It stops at one whose queue is not ready.
//
// Its loops load each packet's addresses during the packet before. A processor may hold
// a load back until it knows the addresses of all earlier stores, as many virtual machines' do.
func (p *Pipeline) runSimple(group []*flow.Packet, programs []datapath.ProgramRef) int {
	code := unsafe.Pointer(&p.memory.Programs)
	done, skipped, shapes := enqueue(code, unsafe.Pointer(&p.outputs.queues[0]), group, programs)
	if shapes != datapath.ShapeOutput {
		edit(code, group[:done], programs)
	}
	for skipped != 0 {
		i := bits.Len64(skipped) - 1
		done, skipped = done-1, skipped&^(1<<i)
		group[done], programs[done] = group[i], programs[i]
	}
	return done
}

func programAt(code unsafe.Pointer, ref datapath.ProgramRef) *datapath.Program {
	return (*datapath.Program)(unsafe.Add(code, uintptr(ref)*8))
}

// enqueue puts packets in their queues, and sets a bit in skipped for each that needs the
// interpreter. It checks no bounds: Compile has vouched for each port.
func enqueue(code, queues unsafe.Pointer, group []*flow.Packet, programs []datapath.ProgramRef) (stop int, skipped uint64, shapes datapath.Shape) {
	queueOf := func(ref datapath.ProgramRef) *queue {
		return (*queue)(unsafe.Add(queues, uintptr(programAt(code, ref).Port)*unsafe.Sizeof(queue{})))
	}
	programs = programs[:len(group)]
	next := queueOf(programs[0])
	for i, pkt := range group {
		q, b, shape := next, pkt.Buf, programAt(code, programs[i]).Shape
		if i+1 < len(programs) {
			next = queueOf(programs[i+1])
		}
		count := q.count
		if count >= q.room || shape > datapath.ShapeRewrite {
			if shape == datapath.ShapeGeneral {
				skipped |= 1 << (i & 63)
				continue
			}
			if count >= q.room || b.Headroom() < packet.VLANLen {
				return i, skipped, shapes
			}
		}
		packet.Store((**packet.Buffer)(unsafe.Add(unsafe.Pointer(&q.frames), count*8)), b)
		q.count, shapes = count+1, shapes|shape
	}
	return len(group), skipped, shapes
}

// edit does to each frame what its program's header says.
func edit(code unsafe.Pointer, group []*flow.Packet, programs []datapath.ProgramRef) {
	programs = programs[:len(group)]
	next, nextL3 := group[0].Buf.Data(), group[0].Buf.Layers.L3
	for i, pkt := range group {
		frame, l3, program := next, nextL3, programAt(code, programs[i])
		if i+1 < len(group) {
			b := group[i+1].Buf
			next, nextL3 = b.Data(), b.Layers.L3
		}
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
		if program.Shape != datapath.ShapeRetag {
			continue
		}
		if program.Pop {
			pkt.Buf.PopVLAN()
		} else {
			pkt.Buf.PrependVLAN(program.Push.TPID, program.Push.TCI)
		}
	}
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
